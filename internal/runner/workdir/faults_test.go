//go:build unix

package workdir

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

// Busybox's shell never looks on the PATH, so the tests that replace tools use dash.

var project = folders.Content{"train.py": "code", "data/big": large, "data/small": "s", "empty/": "", "link": "-> data"}

func (r rig) assertNoStage(dirs ...string) {
	r.Helper()
	for _, dir := range dirs {
		assert.False(r, slices.ContainsFunc(r.names(dir), func(name string) bool { return strings.HasPrefix(name, stagePrefix) }), dir)
	}
}

func TestCopiesWhereThereAreNoLinks(t *testing.T) {
	t.Parallel()
	r := newRig(t, "dash")
	r.write(r.base, project)
	r.sh(r.freeze())
	r.replace("cp", `[ "$1" != -al ] || exit 1; exec "$real" "$@"`)
	r.replace("ln", "exit 1")
	for _, template := range []string{r.template, r.root + "/second"} {
		r.template = template
		r.start()
		assert.Equal(t, project, folders.Read(t, r.dir))
		assert.Empty(t, r.linked())
		r.sh(Remove(r.dir))
	}
	r.sh(Place(r.base, r.dir))
	r.sh(Place(r.base+"/data/big", r.dir+"/data/big"))
	assert.Equal(t, project, folders.Read(t, r.dir))
	assert.Empty(t, r.linked())
}

func TestFailureLeavesNothingAndNamesItsCause(t *testing.T) {
	t.Parallel()
	const cause = "No space left on device"
	for tool, makeNeeds := range map[string]bool{"cp": true, "mv": true, "mktemp": true, "mkdir": false, "awk": false, "find": false, "touch": false} {
		t.Run(tool, func(t *testing.T) {
			r := newRig(t, "dash")
			r.write(r.base, project)
			r.start()
			r.replace(tool, "echo "+cause+" >&2; exit 1")
			r.fails(tiny.freeze(r.base, r.root+"/new", nil, nil), cause)
			switch {
			case makeNeeds:
				r.fails(Make(r.template, r.root+"/new"), cause)
				r.fails(Place(r.base, r.root+"/new"), cause)
			case tool == "find" || tool == "awk":
				r.fails(Check(r.template), cause)
			}
			assert.NoDirExists(t, r.root+"/new")
			r.assertNoStage(r.root)
			r.sh(Remove(r.dir))
			assert.NoDirExists(t, r.dir)
		})
	}
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	for name, busybox := range map[string]bool{"gnu": false, "busybox": true} {
		t.Run(name, func(t *testing.T) {
			server := sshd.Start(t, sshd.Config{SmallDisk: 1 << 20, Busybox: busybox})
			client, err := ssh.Dial("tcp", server.Addr, &ssh.ClientConfig{
				User: server.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(server.Key)}, HostKeyCallback: ssh.FixedHostKey(server.HostKey),
			})
			require.NoError(t, err)
			defer func() { _ = client.Close() }()
			run := func(script string) string {
				session, err := client.NewSession()
				require.NoError(t, err)
				out, err := session.CombinedOutput("cd small; (" + script + "\n) 2>&1; echo status $?")
				require.NoError(t, err)
				return string(out)
			}
			const ok, full = "status 0\n", "No space left on device\n(.*\n)*status 1\n$"
			at := server.SmallDir + "/"
			// The disk holds three copies.
			require.Equal(t, ok, run("mkdir base && head -c 300000 /dev/zero >base/small"))
			require.Equal(t, ok, run(Freeze(at+"base", at+"template", nil, nil)))
			require.Equal(t, ok, run(Make(at+"template", at+"1")))
			assert.Regexp(t, full, run(Make(at+"template", at+"2")))
			assert.Regexp(t, full, run(Freeze(at+"base", at+"second", nil, nil)))
			assert.Equal(t, "1\nbase\ntemplate\n"+ok, run("ls -A"))
			assert.Regexp(t, full, run("cat /dev/zero >1/log"))
			assert.Equal(t, ok, run(Remove(at+"1")))
			assert.Equal(t, ok, run(Make(at+"template", at+"2")))
		})
	}
}

func TestRepeatAfterBeingKilledAtEachStep(t *testing.T) {
	t.Parallel()
	r := newRig(t, "dash")
	r.write(r.base, project)
	r.write(r.root, folders.Content{"placed/old": "old"})
	fuse := r.bin + "/fuse"
	for _, tool := range []string{"cp", "mv", "rm"} {
		r.replace(tool, `fuse=`+shell.Quote(fuse)+`
			[ -e "$fuse" ] && read -r n <"$fuse" && echo $((n - 1)) >"$fuse" && [ "$n" = 0 ] && kill -9 0
			exec "$real" "$@"`)
	}
	// Each round kills the script's process group one step later, and then repeats it.
	cutEverywhere := func(prepare, script string, check func(finished bool)) {
		for steps, killed := 0, true; killed; steps++ {
			r.sh(prepare)
			r.sh(fmt.Sprint("echo ", steps, " >", shell.Quote(fuse)))
			_, _, err := r.try(script)
			killed = err != nil
			require.True(t, killed || steps > 0)
			require.NoError(t, os.Remove(fuse))
			check(false)
			r.sh(script)
			check(true)
			r.assertNoStage(r.root)
		}
	}
	wholeOrAbsent := func(wanted bool) func(bool) {
		return func(finished bool) {
			_, err := os.Stat(r.dir)
			if finished {
				require.Equal(t, wanted, err == nil)
			}
			if err == nil {
				require.Equal(t, project, folders.Read(t, r.dir))
			}
		}
	}
	r.dir = r.root + "/trial"
	cutEverywhere("rm -rf "+shell.Join(r.template, r.dir), r.freeze(), func(finished bool) {
		if _, err := os.Stat(r.template); finished || err == nil {
			r.sh(Make(r.template, r.dir))
			wholeOrAbsent(true)(true)
		}
	})
	cutEverywhere(Remove(r.dir), Make(r.template, r.dir), wholeOrAbsent(true))
	cutEverywhere(Make(r.template, r.dir), Remove(r.dir), wholeOrAbsent(false))
	cutEverywhere("rm -rf "+shell.Quote(r.dir)+"; cp -a "+shell.Join(r.base, r.dir), Place(r.base, r.dir), wholeOrAbsent(true))
}

func TestEachScriptRunsBesideItself(t *testing.T) {
	onEachShell(t, func(r rig) {
		r.write(r.base, project)
		together := func(script string) {
			var group errgroup.Group
			for range 4 {
				group.Go(func() error {
					if _, stderr, err := r.try(script); err != nil || stderr != "" {
						return fmt.Errorf("%q: %w", stderr, err)
					}
					return nil
				})
			}
			require.NoError(r, group.Wait())
		}
		together(r.freeze())
		together(Make(r.template, r.dir))
		assert.Equal(r, project, folders.Read(r, r.dir))
		together(Place(r.base, r.dir))
		assert.Equal(r, project, folders.Read(r, r.dir))
		r.assertNoStage(r.root, r.root+"/trials")
		together(Remove(r.dir))
		assert.Empty(r, r.names(r.root+"/trials"))
	})
}
