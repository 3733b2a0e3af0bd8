//go:build linux || darwin

package local_test

import (
	"context"
	"errors"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider/local"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/machine"
)

var cpu = gpudev.Spec{GPU: "cpu"}

func TestCommandsHaveTheCallersPathAndCUDAAndNothingElseOfItsEnvironment(t *testing.T) {
	withAndWithoutNamespaces(t, func(t *testing.T) {
		putOnPath(t, "my-tool", "echo mine")
		t.Setenv("MY_TOKEN", "secret")
		t.Setenv("LD_LIBRARY_PATH", "/opt/my cuda/lib64::lib")
		t.Setenv("CUDA_HOME", "/opt/my cuda")
		t.Setenv("ROCM_PATH", "/opt/rocm")
		r := newRig(t)
		sb := r.reserve(cpu)
		require.Equal(t, "mine", r.run(sb, "my-tool"))
		require.Equal(t, "/opt/my cuda/lib64::lib\n/opt/my cuda\n/opt/rocm", r.run(sb, "printenv LD_LIBRARY_PATH CUDA_HOME ROCM_PATH"))
		require.NotContains(t, r.run(sb, "env"), "MY_TOKEN")
		require.Empty(t, r.run(sb, "ls -A"))
	})
}

func TestHomeDevIsTheDisk(t *testing.T) {
	machine.Require(t)
	putOnPath(t, "my-tool", "echo mine")
	r := newRig(t)
	sb := r.reserve(gpudev.Spec{GPU: "cpu", Disk: "work"})
	require.Equal(t, "/home/dev /home/dev mine", r.run(sb, "echo kept > /home/dev/note; echo $HOME $(pwd -P) $(my-tool)"))
	require.FileExists(t, filepath.Join(r.state, "local/disks/work/home/note"))
	require.NoFileExists(t, "/home/dev/note")
	if os.Geteuid() != 0 {
		require.Regexp(t, `^CapEff:\s0+$`, r.run(sb, "grep CapEff /proc/self/status"))
	}
}

// A sandbox stands in here for the machine of a user who is called dev.
func TestTheStateFolderAndToolsMayLieUnderHomeDev(t *testing.T) {
	machine.Require(t)
	program, err := os.Executable()
	require.NoError(t, err)
	r := newRig(t)
	output := r.run(r.reserve(cpu), "mkdir tmp; TMPDIR=/home/dev/tmp "+shell.Quote(program)+
		" -test.v -test.run '^(TestHomeDevIsTheDisk|TestAToolThatNeedsHomeDevKeepsIt)$'")
	require.Equal(t, 2, strings.Count(output, "--- PASS"), output)
}

func TestAToolThatNeedsHomeDevKeepsIt(t *testing.T) {
	data := filepath.Join(t.TempDir(), "data")
	require.NoError(t, os.WriteFile(data, []byte("found"), 0o600))
	putOnPath(t, "my-tool", "cat "+shell.Quote(data))
	r := newRig(t)
	require.Equal(t, "found", r.run(r.reserve(cpu), "my-tool"))
	if strings.HasPrefix(data, "/home/dev/") {
		r.awaitEvent("my-tool needs this machine's own")
	}
}

func TestWithoutNamespacesTransfersStillMapHomeDevAndAnEventSaysSo(t *testing.T) {
	t.Setenv("GPUDEV_LOCAL_NAMESPACES", "off")
	r := newRig(t)
	sb := r.reserve(cpu)
	r.awaitEvent("/home/dev is not this sandbox's home folder")
	require.NoError(t, sb.WriteFile(t.Context(), "/home/dev/gpudev-note", []byte("here"), 0o644))
	require.Equal(t, "here", r.run(sb, "cat gpudev-note"))
	require.NoFileExists(t, "/home/dev/gpudev-note")
}

func TestCancelLeavesNoProcessFileOrChild(t *testing.T) {
	withAndWithoutNamespaces(t, cancelLeavesNothing)
}

func cancelLeavesNothing(t *testing.T) {
	r := newRig(t)
	sb := r.reserve(cpu)
	running := r.litter(sb)
	r.run(sb, "mkdir -p a/b && touch a/b/c && chmod 0 a/b && chmod 500 a .")
	require.NoError(t, sb.Cancel())
	require.False(t, running())
	require.Empty(t, r.left("sandboxes"))
	requireNoChild(t)
}

func requireNoChild(t *testing.T) {
	_, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
	require.ErrorIs(t, err, syscall.ECHILD)
}

func TestAKilledSupervisorReadsAsPreemptedOrFailed(t *testing.T) {
	withAndWithoutNamespaces(t, func(t *testing.T) {
		r := newRig(t)
		for spot, want := range map[bool]error{true: gpudev.ErrPreempted, false: gpudev.ErrFailed} {
			for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
				sb := r.reserve(gpudev.Spec{GPU: "cpu", Spot: spot, Disk: "work"})
				running := r.litter(sb)
				cmd := sb.Shell(t.Context(), "sleep 600")
				require.NoError(t, cmd.Start())
				signalSupervisor(t, sb, signal)
				require.ErrorIs(t, cmd.Wait(), want)
				require.ErrorIs(t, awaitEnd(t, sb), want)
				require.NoError(t, sb.Cancel())
				eventually(t, func() bool { return !running() })
			}
		}
		require.Empty(t, r.left("sandboxes"))
	})
}

func TestCancelEndsASupervisorThatHangs(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	sb := r.reserve(cpu)
	running := r.litter(sb)
	signalSupervisor(t, sb, syscall.SIGSTOP)
	require.NoError(t, sb.Cancel())
	eventually(t, func() bool { return !running() })
}

func TestFaultsCanBeInjectedByStateFolderAndID(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	sb := r.reserve(cpu)
	running := r.litter(sb)
	require.NoError(t, local.DropConnections(r.state, sb.ID()))
	eventually(t, func() bool {
		_, err := sb.Exec(t.Context(), "true")
		return err == nil
	})
	require.True(t, running())
	require.NoError(t, local.Preempt(r.state, sb.ID()))
	require.False(t, running())
	require.ErrorIs(t, awaitEnd(t, sb), gpudev.ErrPreempted)
	require.ErrorIs(t, local.Preempt(r.state, "unknown"), gpudev.ErrNotFound)
}

func TestADetachedSandboxExpiresWithNoClient(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	sb := r.reserve(gpudev.Spec{GPU: "cpu", Detach: true, Duration: 20 * time.Second})
	running := r.litter(sb)
	require.NoError(t, r.Close())
	eventually(t, func() bool { return !running() })
	require.False(t, time.Now().Before(sb.Info().ExpiresAt))

	found, err := newRigIn(t, r.state, gpudev.Local(gpudev.LocalConfig{})).Get(t.Context(), sb.ID())
	require.NoError(t, err)
	require.Equal(t, gpudev.StatusExpired, found.Info().Status)
}

func TestASupervisorKeepsItsDeadlineWhenTheClockIsSetBack(t *testing.T) {
	mark := filepath.Join(t.TempDir(), "set-back")
	t.Setenv(local.SetBackVariable, mark)
	r := newRig(t)
	sb := r.reserve(gpudev.Spec{GPU: "cpu", Duration: 3 * time.Second, NoWait: true, Detach: true})
	require.NoError(t, errors.Join(os.WriteFile(mark, nil, 0o600), r.Close()))
	eventually(t, func() bool { return len(supervised(r.state)) == 0 })
	found, err := newRigIn(t, r.state, gpudev.Local(gpudev.LocalConfig{})).Get(t.Context(), sb.ID())
	require.NoError(t, err)
	require.ErrorIs(t, awaitEnd(t, found), gpudev.ErrExpired)
	require.Equal(t, 3*time.Second, found.Info().EndedAt.Sub(found.Info().StartedAt))
}

func TestASandboxEndsWithItsStateFolder(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	running := r.litter(r.reserve(gpudev.Spec{GPU: "cpu", Detach: true}))
	require.NoError(t, r.Close())
	require.NoError(t, os.Rename(filepath.Join(r.state, "local"), filepath.Join(r.state, "trash")))
	eventually(t, func() bool { return !running() })
}

func TestAPretendPriceRehearsesASpendLimit(t *testing.T) {
	t.Parallel()
	r := newRigIn(t, t.TempDir(), gpudev.Local(gpudev.LocalConfig{HourlyPrice: 3600}))
	sb := r.reserve(gpudev.Spec{GPU: "cpu", MaxSpend: 8})
	require.ErrorIs(t, sb.Extend(t.Context(), time.Minute), gpudev.ErrSpendLimit)
	_, err := sb.Exec(t.Context(), "sleep 600")
	require.ErrorIs(t, err, gpudev.ErrSpendLimit)
	require.NoError(t, sb.Cancel())
	require.EqualValues(t, 8, sb.Info().Spent)
}

func TestBadSettingsAreRefused(t *testing.T) {
	for _, price := range []float64{-1, math.NaN(), math.Inf(1)} {
		_, err := gpudev.New(gpudev.Config{StateDir: t.TempDir(), Providers: []gpudev.Provider{gpudev.Local(gpudev.LocalConfig{HourlyPrice: gpudev.USD(price)})}})
		require.ErrorIs(t, err, gpudev.ErrInvalid)
		require.ErrorContains(t, err, "HourlyPrice")
	}
	t.Setenv("GPUDEV_LOCAL_NAMESPACES", "maybe")
	_, err := newRig(t).Reserve(t.Context(), cpu)
	require.ErrorIs(t, err, gpudev.ErrInvalid)
}

func TestTheSSHCommandWorksFromAnAwkwardStateFolder(t *testing.T) {
	t.Parallel()
	testkit.Program(t, "ssh")
	state := filepath.Join(t.TempDir(), `it's 100% "é" `+strings.Repeat("long", 40))
	r := newRigIn(t, state, gpudev.Local(gpudev.LocalConfig{}))
	sb := r.reserve(cpu)
	r.run(sb, "echo hello > note")
	output, err := exec.CommandContext(t.Context(), "sh", "-c", sb.Info().SSHCommand+" 'cat note; exit 7'").CombinedOutput()
	require.Equal(t, "hello\n", string(output))
	exit, _ := errors.AsType[*exec.ExitError](err)
	require.Equal(t, 7, exit.ExitCode())

	log, err := sb.BootLog(t.Context())
	require.NoError(t, err)
	require.Contains(t, log, "serving SSH")
}

func BenchmarkReserveExecCancel(b *testing.B) {
	r := newRig(b)
	for b.Loop() {
		sb, err := r.Reserve(context.Background(), cpu)
		require.NoError(b, err)
		r.run(sb, "true")
		require.NoError(b, sb.Cancel())
	}
}
