package e2e

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
	"github.com/gpudev-go/gpudev/internal/testkit/targets"
)

// impatientTarget gives up on a connection after this much silence.
func impatientTarget(t *testing.T, silence time.Duration) targets.Target {
	target := targets.SSH(t, sshd.Config{})
	t.Cleanup(sshconn.Shorten(target.Link.Addr, silence))
	require.NoError(t, target.Cancel())
	return target.Again(t)
}

func TestACommandThatLostItsLinkIsNotRunAgain(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"cut", "freeze"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			target := impatientTarget(t, 3*time.Second)
			reader, writer := io.Pipe()
			cmd := target.Shell(t.Context(), "echo ran >>count; echo so far; sleep 600")
			cmd.Stdout = writer
			require.NoError(t, cmd.Start())
			line, err := bufio.NewReader(reader).ReadString('\n')
			require.NoError(t, err)
			assert.Equal(t, "so far\n", line)
			map[string]func(){"cut": target.Link.Cut, "freeze": target.Link.Freeze}[fault]()
			err = cmd.Wait()
			assert.ErrorIs(t, err, gpudev.ErrConnectionLost)
			assert.NotErrorAs(t, err, new(*gpudev.ExitError))
			target.Link.Thaw()
			assert.Equal(t, "ran\n", stdoutOf(t, target, "cat count"))
		})
	}
}

func TestAConnectionThatDiedUnnoticedIsReplaced(t *testing.T) {
	t.Parallel()
	target := impatientTarget(t, 3*time.Second)
	for _, fault := range []func(){target.Link.Cut, target.Link.Forget} {
		leaveSpares(t, target)
		fault()
		stdoutOf(t, target, "echo ran >>count")
	}
	assert.Equal(t, "ran\nran\n", stdoutOf(t, target, "cat count"))
}

func TestACutAtAnyPointRunsACommandAtMostOnce(t *testing.T) {
	t.Parallel()
	target := targets.SSH(t, sshd.Config{})
	random := mathrand.New(mathrand.NewPCG(1, 2))
	for i := range 15 {
		stdoutOf(t, target, ":")
		stdoutOf(t, target, "sleep 0.1")
		withdraw := target.Link.After(random.Int64N(1200), target.Link.Cut)
		_, err := target.Exec(t.Context(), fmt.Sprintf("echo ran >>count%d", i))
		withdraw()
		count := stdoutOf(t, target, fmt.Sprintf("cat count%d; :", i))
		if err != nil {
			require.ErrorIs(t, err, gpudev.ErrConnectionLost)
			assert.Contains(t, []string{"", "ran\n"}, count)
		} else {
			assert.Equal(t, "ran\n", count)
		}
	}
}

func TestAQuietOrSaturatedLinkIsLeftAlone(t *testing.T) {
	t.Parallel()
	target := impatientTarget(t, 3*time.Second)
	stdoutOf(t, target, "sleep 5")
	target.Link.SetRate(4_000_000)
	cmd := target.Shell(t.Context(), "wc -c")
	cmd.Stdin = bytes.NewReader(make([]byte, 2_500_000))
	out, err := cmd.Output()
	require.NoError(t, err)
	assert.Equal(t, "2500000\n", string(out))
}

func TestFollowSurvivesSeededFaults(t *testing.T) {
	t.Parallel()
	const size = 300_000
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			t.Parallel()
			target := impatientTarget(t, time.Second)
			link, random := target.Link, mathrand.New(mathrand.NewPCG(seed, 0))
			data := make([]byte, size)
			_, _ = rand.Read(data)
			require.NoError(t, os.WriteFile(filepath.Join(target.Home, "data"), data, 0o644))
			faults := []func(){
				link.Cut,
				func() {
					link.Cut()
					link.Refuse(true)
					time.AfterFunc(200*time.Millisecond, func() { link.Refuse(false) })
				},
				link.Forget,
				func() { link.Freeze(); time.AfterFunc(time.Duration(seed+1)*250*time.Millisecond, link.Thaw) },
				func() { link.SetRate(8_000_000) },
				link.Cut,
			}
			for round := range 12 {
				job := spawn(t, target, "cat data; head -c 1000 data >&2; sleep 0.05; cat data >&2; cat data; exit 5")
				struck := make(chan struct{})
				link.After(random.Int64N(3*size), func() { faults[round%len(faults)](); close(struck) })
				var stdout, stderr strings.Builder
				err := job.Follow(t.Context(), &stdout, &stderr)
				require.Equal(t, 5, exitOf(t, err).Code, "round %d", round)
				require.True(t, stdout.String() == string(data)+string(data), "stdout of round %d", round)
				require.True(t, stderr.String() == string(data[:1000])+string(data), "stderr of round %d", round)
				<-struck
				link.SetRate(0)
			}
		})
	}
}
