package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
	"github.com/gpudev-go/gpudev/internal/testkit/targets"
)

func TestLoginFilesMadeForAPersonDoNotBreakCommands(t *testing.T) {
	t.Parallel()
	const condaInit = `case $- in *i*) ;; *) return ;; esac
# >>> conda initialize >>>
    if [ -f "<home>/mini conda/etc/profile.d/conda.sh" ]; then
        . "<home>/mini conda/etc/profile.d/conda.sh"
    fi
# <<< conda initialize <<<
`
	const conda, condaFile = "conda() { echo ok; }", "mini conda/etc/profile.d/conda.sh"
	for name, c := range map[string]struct {
		files  map[string]string
		script string
	}{
		"another shell": {map[string]string{".bash_profile": "A=o; [ -t 9 ] || exec /bin/sh -l\nA=no", ".bashrc": "B=k"}, "echo $A$B"},
		"tmux, then exit": {map[string]string{
			".bash_profile": ". ~/attach; B=k",
			"attach":        `A=o; if [ -z "$TMUX" ]; then false attach || true new; exit; fi; A=no`,
		}, "echo $A$B"},
		"exec and exit that end no login": {map[string]string{
			".bash_profile": "exec 8>>~/lock; exec {fd}<~/lock; A=$(exec echo o); (exit 3); echo $? >&8; exit_code=k",
		}, `grep -qx 3 lock && echo $A$exit_code`},
		"set -e, then a file": {map[string]string{".bash_profile": "set -eu; . ~/.env", ".env": "A=ok"}, "false; echo $A$B"},
		"a daemon":            {map[string]string{".bash_profile": "sleep 600 &"}, "echo ok & wait"},
		"an agent's goodbye":  {map[string]string{".bash_profile": `trap 'echo "it'\''s killed" # the agent' EXIT`}, "echo ok"},
		"a .env, then a long file": {map[string]string{
			".bash_profile": "set -a; . ~/.env; set +a; . ~/nvm.sh", ".env": "A=o",
			"nvm.sh": strings.Repeat("# long\n", 20_000) + "B=$(env echo k)",
		}, "echo $A$B"},
		"conda init bash": {map[string]string{".bashrc": condaInit, condaFile: conda}, "conda activate"},
		"conda init zsh":  {map[string]string{".zshrc": condaInit, condaFile: conda}, "conda activate"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			target := targets.SSH(t, sshd.Config{})
			for file, text := range c.files {
				path := filepath.Join(target.Home, file)
				require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
				require.NoError(t, os.WriteFile(path, []byte(strings.ReplaceAll(text, "<home>", target.Home)+"\n"), 0o644))
			}
			require.NoError(t, target.Server.Own())
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			result, err := target.Exec(ctx, c.script)
			require.NoError(t, err)
			assert.Equal(t, gpudev.Result{Stdout: "ok\n"}, result)
		})
	}
}

func TestALoginsExitTrapStillCleansUp(t *testing.T) {
	t.Parallel()
	target := targets.Local(t)
	stdoutOf(t, target, `echo 'trap "touch ~/cleaned-\$ID" EXIT' >>~/.profile`)
	stdoutOf(t, target, "ID=1")
	assert.FileExists(t, filepath.Join(target.Home, "cleaned-1"))
}
