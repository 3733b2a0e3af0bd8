package tensorboard

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestCopiesContinueWhatWasFollowed(t *testing.T) {
	since, path := time.Unix(0, started*1e9), filepath.Join(t.TempDir(), "scalars")
	copyOf := func(name string, records ...[]byte) Copy {
		data := slices.Concat(records...)
		return Copy{Path: name, Size: int64(len(data)), Changed: since.Add(time.Minute), Content: bytes.NewReader(data)}
	}
	require.NoError(t, NewFollower(path).ReadCopies(since, []Copy{copyOf("tb/tfevents.1", opening(1), loss(1)), copyOf("gone/tfevents", opening(1))}))

	large := bytes.Repeat(image(200<<10), 60)
	copies := []Copy{
		copyOf("tb/tfevents.2", opening(2), large, loss(3)),
		copyOf("tb/tfevents.1", opening(1), loss(1), large, loss(2)),
		copyOf("old/tfevents", opening(-9), loss(9)),
		copyOf("cut/tfevents", opening(1)[:5]),
	}
	for range 2 {
		require.NoError(t, NewFollower(path).ReadCopies(since, copies))
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, losses(1, 2, 3), string(text))
	}
}
