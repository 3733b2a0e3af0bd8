package memory

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sweep"
)

// Rig is a runner on a cloud at $3.60 an hour, which is a tenth of a cent a second.
type Rig struct {
	*runner.Runner
	Cloud  *Cloud
	Store  *Store
	Sweeps sweep.Sweeps
	// Events returns the messages since its last call.
	Events func() string
}

// Test runs body on a simulated clock, and fails if it leaves a machine billing.
func Test(t *testing.T, program func(*Process) int, body func(*testing.T, Rig)) {
	synctest.Test(t, func(t *testing.T) {
		rig, done := New(t.TempDir(), program)
		defer done()
		body(t, rig)
		assert.Zero(t, rig.Cloud.Account().Billing, "machines are still billing")
	})
}

// New is the rig of Test, for a caller that has its own clock.
func New(dir string, program func(*Process) int) (_ Rig, done func()) {
	client := &life{}
	cloud, store := &Cloud{Rate: money.Rate{Hourly: money.FromDollars(3.6)}, Program: program, client: client}, &Store{Dir: dir, client: client}
	var mu sync.Mutex
	var heard strings.Builder
	group := lifecycle.New(func(news event.Event) {
		mu.Lock()
		defer mu.Unlock()
		heard.WriteString(news.Message.String() + "\n")
	})
	nothing := func() error { return nil }
	runs := runner.New(cloud, store, group)
	sweeps := sweep.Sweeps{Runner: runs, Store: &sweepStore{client: client, sweeps: map[string]*sweepMemory{}}}
	return Rig{runs, cloud, store, sweeps, func() string {
		group.FlushEvents()
		mu.Lock()
		defer mu.Unlock()
		defer heard.Reset()
		return heard.String()
	}}, func() { _ = group.Shutdown(nothing, nothing) }
}

// Trainer takes a step every ten minutes, from its checkpoint "ckpt/step", and
// then calls after, which may be nil. Its result and its file "model" hold the last step.
func Trainer(steps int, after func(p *Process, step int)) func(*Process) int {
	const killed = 143
	return func(p *Process) int {
		step, _ := strconv.Atoi(p.ReadFile("ckpt/step"))
		for step < steps {
			if !p.Sleep(10 * time.Minute) {
				return killed
			}
			step++
			p.WriteFile("ckpt/step", strconv.Itoa(step))
			p.WriteFile("model", strconv.Itoa(step))
			p.Append(runscript.Stdout, fmt.Sprintf("step %d\n", step))
			p.Append(runscript.Metrics, fmt.Sprintf("{\"step\": %d}\n", step))
			if after != nil {
				after(p, step)
			}
		}
		p.Append(runscript.Result, strconv.Itoa(step))
		return 0
	}
}
