//go:build linux

package osdc_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev/internal/provider/osdc/osdctest"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/newcomer"
)

func TestTheNotebookRunsUnchangedForAUserOfTheCLI(t *testing.T) {
	t.Parallel()
	testkit.Program(t, "python3")
	server := osdctest.Start(t, osdctest.Config{Warm: 1})
	user := newcomer.New(t)
	user.Env = append(user.Env, server.Env()...)
	output, events := user.Run(newcomer.Build(t, "../../../examples/notebook"), "-gpu", "h100", "-count", "4", "-finetune-count", "8", "-spot")

	assert.Contains(t, events, "4× H100 on osdc")
	assert.Contains(t, output, "exp-high-lr: epoch 40", "the clone had the checkpoint")
	assert.Contains(t, output, "exp-low-lr: epoch 40")
	assert.FileExists(t, filepath.Join(user.Home, "finetuned-model", "model.json"))
	assert.Empty(t, server.Billing())
}
