//go:build linux

package killed

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/hotaisle/hotaisletest"
	"github.com/gpudev-go/gpudev/internal/provider/runpod/runpodtest"
	"github.com/gpudev-go/gpudev/internal/provider/vastai/vastaitest"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/machine"
)

const programVariable = "GPUDEV_TEST_KILLED_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(programVariable) != "" {
		fmt.Println("failed:", serveOrders())
		os.Exit(1)
	}
	testkit.Parallel(8)
	os.Exit(testkit.Isolated(m.Run))
}

// serveOrders is the program. It answers each line of its input with one of its own.
func serveOrders() error {
	client, err := gpudev.New(gpudev.Config{
		NoAttendant: os.Getenv("GPUDEV_NO_ATTENDANT") != "", Standby: []gpudev.Provider{gpudev.HotAisle(gpudev.HotAisleConfig{NoWatchdog: true})},
	})
	if err != nil {
		return err
	}
	ctx := context.Background()
	specs := map[string]gpudev.Spec{"owned": {}, "booting": {NoWait: true}, "detached": {Detach: true}}
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		switch order, operand, _ := strings.Cut(orders.Text(), " "); order {
		case "run":
			go func() {
				_, err := client.Run(ctx, gpudev.RunSpec{Stdout: os.Stdout, Command: `echo started; until [ -e /tmp/go ]; do sleep 1; done; echo 42 >"$GPUDEV_RESULT"`})
				fmt.Println("failed:", err)
			}()
		case "work":
			var w work
			if err := json.Unmarshal([]byte(operand), &w); err != nil {
				return err
			}
			spec := w.spec()
			spec.Stdout = os.Stdout
			_, err := client.Run(ctx, spec)
			fmt.Println("failed:", err)
		case "exec":
			id, line, _ := strings.Cut(operand, " ")
			sb, err := client.Get(ctx, id)
			if err == nil {
				_, err = sb.Exec(ctx, line)
			}
			fmt.Println(err)
		case "cancel":
			sb, err := client.Get(ctx, operand)
			if err == nil {
				err = sb.Cancel()
			}
			fmt.Println(err)
		default:
			sb, err := client.Reserve(ctx, specs[order])
			if err != nil {
				return err
			}
			fmt.Println(sb.ID())
		}
	}
	return io.EOF
}

type program struct {
	*testkit.Child
	t *testing.T
}

func start(t *testing.T, env []string) *program {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self)
	cmd.Env, cmd.Dir, cmd.Stderr = slices.Concat(os.Environ(), env, []string{programVariable + "=1"}), t.TempDir(), os.Stderr
	require.NoError(t, os.WriteFile(filepath.Join(cmd.Dir, "train.py"), nil, 0o600))
	return &program{testkit.StartChild(t, cmd), t}
}

func (p *program) ask(order string) string {
	p.t.Helper()
	fmt.Fprintln(p.Orders, order)
	answer, err := p.Answers.ReadString('\n')
	require.NoError(p.t, err)
	require.NotContains(p.t, answer, "failed:")
	return strings.TrimSpace(answer)
}

type cloud struct {
	env         []string
	billing     func() []string
	stopBooting func()
	detaches    bool
	restart     func(id string)
}

var clouds = map[string]func(*testing.T) cloud{
	"runpod": func(t *testing.T) cloud {
		c := runpodtest.New(t)
		return cloud{c.Env(), c.Billing, func() {
			c.Set(func(b *runpodtest.Behaviour) {
				b.BadHosts = map[string]runpodtest.HostFault{}
				for _, gpu := range b.GPUs {
					for _, center := range gpu.Centers {
						b.BadHosts[center] = runpodtest.LoadsForever
					}
				}
			})
		}, true, c.Restart}
	},
	"vastai": func(t *testing.T) cloud {
		c := vastaitest.New(t)
		return cloud{c.Env(), c.Billing, func() {
			c.Set(func(b *vastaitest.Behaviour) {
				for i := range b.Offers {
					b.Offers[i].Fault = vastaitest.EndlessLoading
				}
			})
		}, true, c.Bounce}
	},
	"hotaisle": func(t *testing.T) cloud {
		c := hotaisletest.New(t)
		return cloud{c.Env(), c.Billing, func() { c.Set(func(b *hotaisletest.Behaviour) { b.Duds = 1 }) }, false, nil}
	},
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, 3*time.Minute, 100*time.Millisecond, what)
}

func TestAKilledProgramLeavesOnlyItsRunAndWhatItDetached(t *testing.T) {
	machine.Require(t)
	for name, open := range clouds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, stateDir := open(t), t.TempDir()
			env := slices.Concat(c.env, []string{"GPUDEV_PROVIDER=" + name, "GPUDEV_STATE_DIR=" + stateDir})
			t.Cleanup(func() {
				log, _ := os.ReadFile(filepath.Join(stateDir, "attendants", "log"))
				t.Logf("the attendant's log:\n%s", log)
				testkit.AwaitAttendants(t, stateDir)
			})

			victim := start(t, env)
			require.Equal(t, "started", victim.ask("run"))
			spared := c.billing()
			require.Len(t, spared, 1)
			if c.detaches {
				spared = append(spared, victim.ask("detached"))
			}
			owned := victim.ask("owned")
			c.stopBooting()
			booting := victim.ask("booting")
			require.ElementsMatch(t, append([]string{owned, booting}, spared...), c.billing())
			require.Len(t, testkit.Attendants(stateDir), 1)

			victim.Kill()
			eventually(t, "the end of what it owned", func() bool {
				live, _ := journal.Open(stateDir).Live()
				return len(live) <= len(spared)
			})
			require.ElementsMatch(t, spared, c.billing())

			later := start(t, env)
			later.ask("exec " + spared[0] + " touch /tmp/go") // the release may cut its answer off
			eventually(t, "the run's release", func() bool { return !slices.Contains(c.billing(), spared[0]) })
			if c.detaches {
				require.Equal(t, spared[1:], c.billing())
				require.Equal(t, "<nil>", later.ask("cancel "+spared[1]))
			}
			testkit.AwaitAttendants(t, stateDir)
			assert.Empty(t, c.billing())

			client, err := gpudev.New(gpudev.Config{StateDir: stateDir})
			require.NoError(t, err)
			defer func() { assert.NoError(t, client.Close()) }()
			runs, err := client.Runs(t.Context(), gpudev.RunSucceeded)
			require.NoError(t, err)
			require.Len(t, runs, 1)
			assert.Equal(t, 1, runs[0].Info().Attempts)
		})
	}
}
