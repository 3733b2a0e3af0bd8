package tensorboard

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFoldersThatShareATagAreNotMixed(t *testing.T) {
	r := newRig(t)
	for i, test := range []struct{ folder, tag, name string }{
		{"keras/validation", "epoch_loss", "validation/epoch_loss"},
		{"keras/train", "epoch_loss", "train/epoch_loss"},
		{"runs/torch", "train/loss", "train/loss"},
		{"runs/torch/top_1_val", "top/1", "top/1/val"},
		{"runs/torch/top/1/train", "top/1", "top/1/train"},
		{"runs/lr_0.1", "lr", "lr"},
		{"a/version_0", "val_loss", "val_loss"},
		{"a/version_1", "val_loss", "version_1/val_loss"},
		{"b/version_1", "val_loss", "b/version_1/val_loss"},
		{"a/version_0", "version_1/val_loss", "version_0/version_1/val_loss"},
		{".", "val_loss", "./val_loss"},
		{".", "step", "step_"},
		{".", "\"\n\xff", `\"\n` + "\uFFFD"},
	} {
		for _, records := range [][]byte{opening(float64(i + 1)), nil} {
			r.add(test.folder+"/tfevents"+strings.Repeat("_", i), records, point(1, test.tag, 2))
			lines := strings.Fields(r.drain())
			assert.Equal(t, `{"step":1,"`+test.name+`":2}`, lines[len(lines)-1])
			r.follower = NewFollower(r.local)
		}
	}
}
