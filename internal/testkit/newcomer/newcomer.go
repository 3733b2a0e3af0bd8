//go:build linux || darwin

package newcomer

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/tree"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

const nobody = 65534

// User has a home folder, which is also where their programs start.
type User struct {
	Home string
	Env  []string

	t    testing.TB
	attr *syscall.SysProcAttr
}

// New returns the user who runs the test, with a new home folder.
func New(t testing.TB) *User {
	home := openDir(t)
	u := &User{t: t, Home: home, Env: []string{"HOME=" + home, "PATH=" + os.Getenv("PATH"), "CUDA_VISIBLE_DEVICES="}}
	t.Cleanup(func() { testkit.AwaitAttendants(t, u.StateDir()) }) // or one may write while the home is removed
	return u
}

// StateDir is the user's default state folder.
func (u *User) StateDir() string { return filepath.Join(u.Home, ".local/state/gpudev") }

// NonRoot is New, but for nobody if the test runs as root.
func NonRoot(t testing.TB) *User {
	u := New(t)
	if os.Geteuid() != 0 {
		return u
	}
	u.attr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	if err := os.Chown(u.Home, nobody, nobody); err != nil {
		testkit.Skip(t, "needs a second user: "+err.Error())
	}
	if err := u.Command("/bin/sh", "-c", `cd "$HOME" && python3 -V`).Run(); err != nil {
		testkit.Skip(t, "needs a python3 and a temporary folder that every user can reach")
	}
	return u
}

// openDir makes a folder that other users can enter, unlike t.TempDir's.
func openDir(t testing.TB) string {
	dir, err := os.MkdirTemp("", "gpudev-newcomer-")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, tree.Remove(dir)) })
	require.NoError(t, os.Chmod(dir, 0o755))
	return dir
}

// Build compiles the main package in dir, where any user can run it.
func Build(t testing.TB, dir string) (program string) {
	t.Helper()
	program = filepath.Join(openDir(t), "program")
	testkit.Program(t, "go")
	require.NoError(t, BuildTo(program, dir))
	return program
}

// BuildTo is Build for a program that several tests share.
func BuildTo(program, dir string) error {
	// Unlike go build, go run keeps what it has linked in the build cache.
	build := exec.Command("go", "run", "-buildvcs=false", "-exec=cp", ".", program)
	build.Dir = dir
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return os.Chmod(program, 0o755)
}

// Command prepares a program, which is killed if it outlasts the test.
func (u *User) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(u.t.Context(), program, args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = u.Home, u.Env, u.attr
	return cmd
}

// Run runs a program that must succeed.
func (u *User) Run(program string, args ...string) (stdout, stderr string) {
	u.t.Helper()
	var out, errs bytes.Buffer
	cmd := u.Command(program, args...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	require.NoError(u.t, cmd.Run(), "%s%s", &out, &errs)
	return out.String(), errs.String()
}

// Leftovers lists the user's local sandboxes and disks, and on Linux the
// processes that were started for them.
func (u *User) Leftovers() []string { return u.LeftoversIn(u.StateDir()) }

// LeftoversIn is Leftovers for a user who has chosen a state folder.
func (u *User) LeftoversIn(stateDir string) []string {
	left, _ := filepath.Glob(filepath.Join(stateDir, "local/*/*"))
	processes, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range processes {
		if env, _ := os.ReadFile(path); bytes.Contains(env, []byte(u.Home)) {
			left = append(left, filepath.Dir(path))
		}
	}
	return left
}
