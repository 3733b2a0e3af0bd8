package sweep_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sweep"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
	"github.com/gpudev-go/gpudev/search"
)

// schedule is one seed's sweep, with all that befalls it.
type schedule struct {
	t    *testing.T
	spec sweep.Spec

	mu       sync.Mutex
	random   *rand.Rand
	finished map[string]*memory.Machine // where each trial last ran to its end
	running  map[string]*memory.Process
}

func (s *schedule) pick(n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.random.IntN(n)
}

func (s *schedule) oneIn(n int) bool { return s.pick(n) == 0 }

func (s *schedule) seconds(most int) time.Duration {
	return time.Duration(1+s.pick(1000*most)) * time.Millisecond
}

func newSchedule(seed uint64) *schedule {
	s := &schedule{random: rand.New(rand.NewPCG(seed, 14)), finished: map[string]*memory.Machine{}, running: map[string]*memory.Process{}}
	s.spec = sweep.Spec{
		Name: "campaign", Run: runner.Spec{Command: "train", Setup: "install", Restarts: 100}, MaxFailures: -1,
		Trials: make([]sweep.Trial, 1+s.pick(6)), Parallel: 1 + s.pick(4), Reuse: !s.oneIn(3),
	}
	machine := &s.spec.Run.Machine
	if machine.Spot = true; s.spec.Reuse && s.oneIn(2) {
		machine.GPUCount, s.spec.TrialGPUs = 1+s.pick(2), []float64{1, 0.5}[s.pick(2)]
	}
	if !s.oneIn(4) {
		s.spec.MaxSpend = money.FromDollars(0.01 + float64(s.pick(400))/1000) // 10 to 410 seconds
	}
	if s.oneIn(8) && s.spec.MaxSpend > 0 {
		machine.MaxSpend = s.spec.MaxSpend / 2
	}
	if s.oneIn(4) {
		machine.Disk = "base"
	}
	if s.oneIn(10) {
		s.spec.Run.Checkpoint, s.spec.Run.CheckpointEvery = "ckpt", 2*time.Second
	}
	if s.oneIn(3) {
		s.spec.Sampler, s.spec.MaxTrials = search.Random(search.Space{"X": search.Int(0, 99)}, seed), len(s.spec.Trials)+s.pick(4)
		s.spec.Stopper = search.Adaptive()
	}
	return s
}

func (s *schedule) boot(m *memory.Machine) time.Duration {
	if s.oneIn(3) {
		time.AfterFunc(s.seconds(40), m.Preempt)
	}
	if s.oneIn(8) {
		return s.seconds(120)
	}
	return s.seconds(5)
}

func (s *schedule) train(p *memory.Process) int {
	name := p.Env("GPUDEV_TRIAL")
	s.begin(name, p)
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.running[name] == p {
			delete(s.running, name)
		}
	}()
	step, _ := strconv.Atoi(p.ReadFile("ckpt/step"))
	for pace := s.seconds(4); step < 4; step++ {
		if !p.Sleep(pace) {
			return 143
		}
		p.Receive([]float64{0, 1, 2, 30}[s.pick(4)])
		p.WriteFile("ckpt/step", strconv.Itoa(step+1))
		p.Append(runscript.Metrics, fmt.Sprintf("{\"step\": %d, \"loss\": %d}\n", step, s.pick(100)))
	}
	if p.Env("GPUDEV_TRIAL_GPUS") == "0.5" && s.oneIn(6) {
		p.Append(runscript.Stderr, "CUDA out of memory")
		return 1
	}
	code := s.pick(10) / 9
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished[name] = p.Machine()
	return code
}

func (s *schedule) begin(name string, p *memory.Process) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if before := s.finished[name]; before != nil {
		assert.True(s.t, before.Lost(), "%s is run again, though its result could be had", name)
		delete(s.finished, name)
	}
	if other := s.running[name]; other != nil {
		assert.Error(s.t, other.Machine().Err(), "%s runs twice at once", name)
	}
	s.running[name] = p
	load := 0.0
	for _, other := range s.running {
		first, _ := other.GPUs()
		if mine, _ := p.GPUs(); other.Machine() == p.Machine() && first == mine {
			share, err := strconv.ParseFloat(other.Env("GPUDEV_TRIAL_GPUS"), 64)
			if load += share; err != nil {
				load++
			}
		}
	}
	assert.LessOrEqual(s.t, load, 1.0, "%s is put on a GPU that is full", name)
}

func (s *schedule) play(t *testing.T, r memory.Rig) {
	s.t, r.Cloud.Boot = t, s.boot
	r.Cloud.Setup = func(p *memory.Process) int { p.Sleep(s.seconds(3)); return 0 }
	if s.oneIn(5) {
		r.Cloud.Rate.Step, r.Cloud.Rate.Lag = 5*time.Second, 2*time.Second
	}
	if s.oneIn(3) {
		r.Cloud.Rate.In, r.Cloud.Rate.Out, r.Cloud.Rate.Upfront = 1000, 500, 2000 // a gigabyte costs as much as a second
	}
	if s.spec.Run.Machine.Disk != "" && !s.oneIn(3) {
		r.Cloud.DiskPrice = 3600
	}
	r.Cloud.SetFaults(memory.Faults{NoExtension: s.oneIn(5), Capacity: []int{0, 0, 0, 1, 2}[s.pick(5)]})
	defer func() {
		if t.Failed() {
			t.Logf("%+v\n%s", s.spec, r.Events())
		}
	}()

	// With nobody there to delete them, clones outlast the hour that is kept back for each.
	var overrun money.Micros
	kills, began := s.pick(3), time.Now()
	for range kills {
		r.Kill(t.Context(), 1+s.pick(80), s.seconds(60), func(ctx context.Context) { _, _ = r.Sweeps.Run(ctx, s.spec) })
		away := []time.Duration{0, s.seconds(20), s.seconds(20), 3 * time.Hour}[s.pick(4)]
		time.Sleep(away)
		overrun += money.Micros(r.Cloud.Account().Clones) * r.Cloud.DiskPrice * money.Micros(away/time.Hour)
		if s.oneIn(4) {
			_, err := r.Collect(t.Context())
			require.NoError(t, errors.Join(err, r.Sweeps.Reap(t.Context())))
		}
	}
	var attending sync.WaitGroup
	if s.oneIn(3) {
		attending.Go(func() { _ = r.Attend(t.Context(), r.Sweeps.Duties()) })
		time.Sleep(s.seconds(10))
	}
	results, err := r.Sweeps.Run(t.Context(), s.spec)
	attending.Wait()
	account := r.Cloud.Account()
	if results == nil {
		require.ErrorIs(t, err, errs.ErrSpendLimit)
		require.Zero(t, account.Bill)
		return
	}

	var reported money.Micros
	for _, result := range results {
		reported += result.Spent
		atLimit := s.spec.MaxSpend > 0 && strings.Contains(fmt.Sprint(result.Err), errs.ErrSpendLimit.Error())
		if result.ExitCode != 1 && !atLimit {
			assert.NoError(t, result.Err, result.Name)
		}
	}
	// Storage is rounded up with its machines' time, and charged from before a kill that kept the clone from being made.
	over := r.Cloud.DiskPrice * money.Micros(account.Reserved+1) / 600
	if kills > 0 {
		over += r.Cloud.DiskPrice * money.Micros(s.spec.Parallel) * money.Micros(time.Since(began)/time.Minute+1) / 60
	}
	assert.GreaterOrEqual(t, reported, account.Bill, "the trials' costs cover the bill")
	assert.LessOrEqual(t, reported, account.Bill+over, "the trials' costs are no more than the bill")
	if s.spec.MaxSpend > 0 {
		assert.LessOrEqual(t, account.Exposure, s.spec.MaxSpend+overrun, "the deadlines add up to no more than the limit")
	}
	if s.spec.Run.Checkpoint == "" {
		assert.Zero(t, account.Clones)
	}
	stored, err := r.Sweeps.Get(s.spec.Name)
	require.NoError(t, err)
	assert.Equal(t, reported, stored.Spent)
}

// GPUDEV_TEST_SCHEDULES sets how many seeds are tried.
func TestNoScheduleBreaksTheLimitRepeatsATrialOrLeavesAMachine(t *testing.T) {
	seeds, err := strconv.ParseUint(os.Getenv("GPUDEV_TEST_SCHEDULES"), 10, 64)
	if err != nil {
		seeds = 200
	}
	for seed := range seeds {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			t.Parallel()
			s := newSchedule(seed)
			memory.Test(t, s.train, s.play)
		})
	}
}
