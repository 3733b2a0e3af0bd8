package runscript

import (
	"crypto/rand"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

func (r rig) succeed() (stdout string) {
	r.Helper()
	stdout, stderr, err := r.follow()
	require.NoError(r, err, stderr)
	assert.Empty(r, stderr)
	return stdout
}

func TestARunNeedsNothingFromTheUsersPath(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		r := newRig(t, server)
		project{"bin/train": "#!/bin/sh\necho \"$PYTHONPATH\"", "python3": "#!/bin/sh\necho \"$PATH\""}.write(t, r.work)
		r.start(Config{Command: "train", Checkpoint: "ckpt"}, "PATH=bin", "PYTHONPATH=lib")
		assert.Equal(t, "lib:"+r.runDir+"/run/python/library\n", r.succeed())
		assert.DirExists(t, filepath.Join(r.work, "ckpt"))

		// The login's Python serves an entry, and gets the user's PATH.
		project{".profile": "PATH=" + shell.Quote(r.work) + ":$PATH"}.write(t, server.Home)
		r = newRig(t, server)
		config := Config{Entry: "it's.py::run", Args: map[string]string{"text": "é'\"\\c\\0047 %s $(x)\n\x00" + strings.Repeat("'", 200_000)}}
		r.start(config, "PATH=bin")
		assert.Equal(t, "bin\n", r.succeed())
		files, _ := pythonFiles(config)
		for name, want := range files {
			assert.True(t, want == r.sh(Read(r.runDir, File("run/python/"+name), 0, NoLimit)), name)
		}
	})
}

// shellVariables mean something to bash, dash or busybox.
var shellVariables = strings.Fields(`_ UID EUID PPID GROUPS RANDOM SRANDOM SECONDS EPOCHSECONDS EPOCHREALTIME LINENO HISTCMD SHLVL PWD OLDPWD
	BASH BASHOPTS BASHPID SHELLOPTS BASH_ALIASES BASH_ARGC BASH_ARGV BASH_ARGV0 BASH_CMDS BASH_COMMAND BASH_COMPAT BASH_EXECUTION_STRING BASH_LINENO
	BASH_MONOSECONDS BASH_REMATCH BASH_SOURCE BASH_SUBSHELL BASH_VERSINFO BASH_VERSION BASH_XTRACEFD BASH_ENV ENV FUNCNAME FUNCNEST PIPESTATUS DIRSTACK
	IFS OPTIND OPTARG OPTERR REPLY PS1 PS2 PS4 CDPATH GLOBIGNORE EXECIGNORE TMOUT TIMEFORMAT MAILCHECK MAIL MAILPATH HISTSIZE HISTFILE HISTFILESIZE
	COMP_WORDBREAKS COLUMNS LINES HOSTNAME HOSTTYPE OSTYPE MACHTYPE IGNOREEOF POSIXLY_CORRECT HOME SHELL TERM TZ TMPDIR`)

func TestAVariableArrivesIntactOrIsRefusedBeforehand(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		for _, value := range []string{"1", "s/n 1+1"} {
			var allowed []string
			for _, name := range shellVariables {
				if (remote.Request{Env: []string{name + "=" + value}}).Validate() == nil {
					allowed = append(allowed, name+"="+value)
				}
			}
			for _, config := range []Config{{Command: "env; :"}, {Command: "exec env"}} {
				r := newRig(t, server)
				r.start(config, allowed...)
				got := strings.Split(r.succeed(), "\n")
				for _, variable := range allowed {
					assert.True(t, slices.Contains(got, variable), "%s with %v", variable, config)
				}
			}
		}
	})
}

func TestValuesReachAnEntryByNoCommandLine(t *testing.T) {
	t.Parallel()
	// Another Python may lie where the server's user cannot go.
	python := testkit.Program(t, "/usr/bin/python3")
	r := newRig(t, sshd.Start(t, sshd.Config{}))
	r.write("train.py", `
import glob, os
def run(arg, variable):
    for path in glob.glob("/proc/[0-9]*/cmdline"):
        try:
            print(open(path, "rb").read())
        except OSError:
            pass
    return [arg, variable, os.environ["SECRET"]]
`)
	secret := "é'\"\\ " + rand.Text()
	config := Config{Entry: "train.py::run", Args: map[string]string{"arg": secret}, Variables: map[string]string{"variable": secret}}
	r.start(config, "PATH="+filepath.Dir(python), "SECRET="+secret)
	lines := r.succeed()
	assert.True(t, strings.Contains(lines, "gpudev-keeper"))
	assert.False(t, strings.Contains(lines, secret[len(secret)-20:]))
	var result []string
	require.NoError(t, json.Unmarshal([]byte(r.sh(Read(r.runDir, Result, 0, NoLimit))), &result))
	assert.Equal(t, []string{secret, secret, secret}, result)
}
