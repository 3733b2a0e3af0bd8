//go:build linux

package limits

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

const clientVariable = "GPUDEV_TEST_LIMITS_CLIENT"

func TestMain(m *testing.M) {
	time.Local = testkit.Noon()
	if os.Getenv(clientVariable) == "" {
		os.Exit(testkit.Isolated(m.Run))
	}
	if err := obey(); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// order is what a client is told, once all are ready.
type order struct {
	StateDir string
	Work     string
	// Midnight, if set, is a whole minute. The client takes the zone in which that is so, and sets the limit.
	Midnight time.Time
}

// obey is a client. It repeats its work until a day that is not about to end has next to no money left.
func obey() error {
	fmt.Println("ready")
	var o order
	if err := json.NewDecoder(os.Stdin).Decode(&o); err != nil {
		return err
	}
	if !o.Midnight.IsZero() {
		time.Local = time.FixedZone("near", int(o.Midnight.Round(day).Sub(o.Midnight).Seconds()))
	}
	perSecond := 1.0
	if o.Work == "endless run" {
		perSecond = 4 // or it would take minutes over all that is left
	}
	client, err := gpudev.New(gpudev.Config{StateDir: o.StateDir, NoAttendant: true, Providers: []gpudev.Provider{billingProvider(o.StateDir, perSecond)}})
	if err != nil {
		return err
	}
	if !o.Midnight.IsZero() {
		err = client.SetLimits(context.Background(), gpudev.Limits{Day: dayLimit})
	}
	if err == nil {
		err = workToTheLimit(context.Background(), client, o)
	}
	return errors.Join(err, client.Close())
}

func workToTheLimit(ctx context.Context, client *gpudev.Client, o order) error {
	for {
		err := works[o.Work](ctx, client)
		// On a slow computer, a few seconds are over before a machine is of use.
		if err != nil && !errors.Is(err, gpudev.ErrSpendLimit) && !errors.Is(err, gpudev.ErrExpired) {
			fmt.Fprintln(os.Stderr, o.Work+":", err)
		}
		if !errors.Is(err, gpudev.ErrSpendLimit) {
			continue
		}
		if _, err := client.Reap(ctx); err != nil { // the machines of those that were killed
			fmt.Fprintln(os.Stderr, "reap:", err)
		}
		status, err := client.Limits(ctx)
		if err != nil {
			return err
		}
		if status.Machines == 0 && status.Day.Left < status.Limits.Day/10 && time.Until(status.Day.ResetsAt) > time.Hour {
			return nil
		}
		time.Sleep(time.Second)
	}
}

const brief = 5 * time.Second

var works = map[string]func(context.Context, *gpudev.Client) error{
	"sandbox": func(ctx context.Context, client *gpudev.Client) error {
		return use(ctx, client, gpudev.Spec{Duration: brief}, 0)
	},
	"detached sandbox": func(ctx context.Context, client *gpudev.Client) error {
		return use(ctx, client, gpudev.Spec{Duration: brief, Detach: true}, 0)
	},
	"extended sandbox": func(ctx context.Context, client *gpudev.Client) error {
		return use(ctx, client, gpudev.Spec{Duration: brief}, 3)
	},
	"run": func(ctx context.Context, client *gpudev.Client) error {
		_, err := client.Run(ctx, gpudev.RunSpec{Spec: gpudev.Spec{MaxSpend: 8}, Command: "sleep 2"})
		return err
	},
	"endless run": func(ctx context.Context, client *gpudev.Client) error {
		time.Sleep(brief) // it takes all that the others have left
		_, err := client.Run(ctx, gpudev.RunSpec{Command: "sleep 100000"})
		return err
	},
	"sweep": func(ctx context.Context, client *gpudev.Client) error {
		_, err := client.Sweep(ctx, gpudev.SweepSpec{
			Run:    gpudev.RunSpec{Spec: gpudev.Spec{Duration: 2 * brief}, Command: "sleep $S"},
			Trials: []gpudev.Trial{{Env: map[string]string{"S": "1"}}, {Env: map[string]string{"S": "2"}}, {Env: map[string]string{"S": "3"}}}, Parallel: 2,
		})
		return err
	},
}

// use keeps a sandbox until its deadline.
func use(ctx context.Context, client *gpudev.Client, spec gpudev.Spec, extensions int) error {
	sb, err := client.Reserve(ctx, spec)
	if err != nil {
		return err
	}
	for range extensions {
		err = errors.Join(err, sb.Extend(ctx, time.Second))
	}
	<-sb.Done()
	return errors.Join(err, sb.Err())
}

// process is a client as the test sees it.
type process struct{ *testkit.Child }

func startClient(t *testing.T) *process {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self)
	cmd.Env, cmd.Stderr, cmd.WaitDelay = append(os.Environ(), clientVariable+"=1"), t.Output(), time.Second
	return &process{testkit.StartChild(t, cmd)}
}

func (p *process) awaitReady(t *testing.T) {
	line, err := p.Answers.ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "ready", strings.TrimSpace(line))
}

func (p *process) awaitEnd(t *testing.T) {
	said, _ := io.ReadAll(p.Answers)
	require.NoError(t, p.Cmd.Wait(), "%s", said)
}
