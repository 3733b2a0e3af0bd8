//go:build linux || darwin

package compat

import (
	"errors"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/newcomer"
)

// The checks leave out the library's own wording and layout, which may change.
func TestAReleasesExamplesRunUnchanged(t *testing.T) {
	testkit.Program(t, "python3")
	forEachRelease(t, func(t *testing.T, r release) {
		bin := r.buildExamples(t)
		example := func(name string, check func(t *testing.T, u *newcomer.User, program string)) {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				u := newcomer.New(t)
				check(t, u, filepath.Join(bin, name))
				assert.Empty(t, u.Leftovers())
			})
		}

		example("notebook", func(t *testing.T, u *newcomer.User, program string) {
			output, _ := u.Run(program)
			assert.Contains(t, output, "exp-high-lr: epoch 40", "a clone goes on from its source's checkpoint")
			assert.Contains(t, output, "exp-low-lr: epoch 40")
			assert.FileExists(t, filepath.Join(u.Home, "finetuned-model", "model.json"))
		})
		example("finetune", func(t *testing.T, u *newcomer.User, program string) {
			output, _ := u.Run(program)
			assert.Regexp(t, `epoch 20\nloss 0\.0\d*[1-9]\d*, attempts 1`, output)
			assert.FileExists(t, filepath.Join(u.Home, "finetuned-model", "model", "weights.json"))
			assert.FileExists(t, filepath.Join(u.Home, "finetuned-model", "checkpoints", "latest.json"))
		})
		example("sweep", func(t *testing.T, u *newcomer.User, program string) {
			table, _ := u.Run(program)
			assert.Regexp(t, `^[^=]*LR=0.3,MOMENTUM=0\s.*\n(.*LR=.*\n){4}.*LR=0.003,MOMENTUM=0\s`, table)
		})
		example("cells", func(t *testing.T, u *newcomer.User, program string) {
			u.Run(program, "-duration", "5m", "start")
			u.Run(program, "run", "echo 41 > answer")
			output, _ := u.Run(program, "run", "echo $(( $(cat answer) + 1 ))")
			assert.Equal(t, "42\n", output)
			exit, ok := errors.AsType[*exec.ExitError](u.Command(program, "run", "exit 3").Run())
			require.True(t, ok)
			assert.Equal(t, 3, exit.ExitCode())
			u.Run(program, "stop")
		})
	})
}
