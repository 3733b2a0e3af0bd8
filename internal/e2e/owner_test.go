package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

const ownerVariable = "GPUDEV_TEST_PROGRAM"

// ownerPlan is what a program in another process reserves, and how it then ends.
type ownerPlan struct {
	StateDir, CloudDir string
	Rented             bool
	Disk               string
	Queued, Detach     bool
	OrphanTimeout      time.Duration
	Job                string // a line to spawn
	HangIn             string // a call of the provider's that never returns
	Exit               string // "return", "panic", "context" or "exit", once its input ends
}

// serveAsProgram returns unless a test has started this process as an owner.
func serveAsProgram() {
	var plan ownerPlan
	if json.Unmarshal([]byte(os.Getenv(ownerVariable)), &plan) != nil {
		return
	}
	if err := plan.run(); err != nil {
		fmt.Println("failed:", err)
	}
	os.Exit(0)
}

func (plan ownerPlan) run() error {
	source := &script{cloud: pretendCloud(plan.CloudDir), rented: plan.Rented}
	source.on(plan.HangIn, func(context.Context) error {
		fmt.Println("hanging")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return errScripted
	})
	client, err := gpudev.New(gpudev.Config{Providers: []gpudev.Provider{source.provider(0)}, StateDir: plan.StateDir})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	sb, err := client.Reserve(ctx, gpudev.Spec{Disk: plan.Disk, NoWait: plan.Queued, Detach: plan.Detach, OrphanTimeout: plan.OrphanTimeout})
	if err != nil {
		return err
	}
	defer func() { _ = sb.Cancel() }()
	if plan.Disk != "" && !plan.Queued {
		_, err = sb.Exec(ctx, "echo epoch 2 > checkpoint")
	}
	if plan.Job != "" {
		_, err = sb.Shell(ctx, plan.Job).Spawn()
	}
	if err != nil {
		return err
	}
	fmt.Println(sb.ID())
	_, _ = io.Copy(io.Discard, os.Stdin)
	switch plan.Exit {
	case "panic":
		panic("a bug")
	case "context":
		cancel()
		<-sb.Done()
		fallthrough
	case "exit":
		os.Exit(1) //nolint:gocritic // no deferred call may help
	}
	return nil
}

type ownerProcess struct {
	id    string // of its sandbox
	cmd   *exec.Cmd
	stdin io.Closer
}

// startOwner returns once the program has its sandbox, or hangs where it was told to.
func (r *rig) startOwner(plan ownerPlan) *ownerProcess {
	r.t.Helper()
	plan.StateDir, plan.CloudDir, plan.Rented = r.stateDir, r.cloud.Dir, r.rented
	text, err := json.Marshal(plan)
	require.NoError(r.t, err)
	self, err := os.Executable()
	require.NoError(r.t, err)
	p := &ownerProcess{cmd: exec.Command(self)}
	p.cmd.Env = append(os.Environ(), ownerVariable+"="+string(text))
	p.stdin, err = p.cmd.StdinPipe()
	require.NoError(r.t, err)
	stdout, err := p.cmd.StdoutPipe()
	require.NoError(r.t, err)
	require.NoError(r.t, p.cmd.Start())
	r.t.Cleanup(p.kill)
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(r.t, err)
	require.NotContains(r.t, line, "failed")
	p.id = strings.TrimSpace(line)
	return p
}

func (p *ownerProcess) kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

func TestHoweverAnOwnerEndsNothingStaysReserved(t *testing.T) {
	t.Parallel()
	for _, exit := range []string{"return", "panic", "context", "exit", "kill"} {
		for state, queued := range map[string]bool{"queued": true, "running": false} {
			t.Run(exit+"/"+state, func(t *testing.T) {
				r := newRig(t)
				first := r.reserve(gpudev.Spec{Disk: "work"})
				r.exec(first, "echo epoch 1 > checkpoint")
				require.NoError(t, first.Cancel())
				want, status := "epoch 2", gpudev.StatusActive
				if queued {
					want, status = "epoch 1", gpudev.StatusQueued
					r.sellOut()
				}
				owner := r.startOwner(ownerPlan{Disk: "work", Queued: queued, Exit: exit})
				require.Equal(t, status, r.find(owner.id).Info().Status)

				if exit == "kill" {
					owner.kill()
				}
				_ = owner.stdin.Close()
				_ = owner.cmd.Wait()
				if exit == "kill" || exit == "exit" {
					r.awaitNothingRunning() // with no client's help
				} else {
					r.requireNothingLeft()
				}

				assert.Equal(t, want, r.exec(r.reserve(gpudev.Spec{GPU: "cpu", Disk: "work"}), "cat checkpoint"))
				assert.Equal(t, gpudev.StatusCancelled, r.find(owner.id).Info().Status)
			})
		}
	}
}
