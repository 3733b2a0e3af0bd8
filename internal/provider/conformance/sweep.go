package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

// atTheGate has a trial name its run, and wait for openGates.
const atTheGate = `echo "is $GPUDEV_RUN_ID"; until [ -e ~/gate ]; do sleep 0.2; done; `

// Each GPU takes two trials. One more than a machine holds run at once, and two others follow.
func aSweepSharesMachinesAndGPUs(t *testing.T, b *bench) {
	run := b.Shared
	if run.Spec.GPU == "" {
		run.Spec = b.Spec
	}
	gpus := max(run.Spec.GPUCount, 1)
	parallel := 2*gpus + 1
	run.Dir, run.Inputs = folderWith(t, "code"), map[string]string{"data": folderWith(t, "input")}
	run.Outputs, run.OutputDir = []string{"model", "gpus", "folder"}, t.TempDir()
	// A second upload of the input, or a second set-up, would show in what the trials read.
	run.Setup = `echo set up; echo once >>~/setups; echo seen >>data/input`
	run.Command = `echo "$N" >>code; ` + atTheGate + `cat code data/input ~/setups >model; [ ! -e ~/base ] || cat ~/base >>model
		echo "${CUDA_VISIBLE_DEVICES-}" >gpus; pwd >folder`
	onDisk := ""
	if b.Disks {
		run.Spec.Disk, onDisk = b.baseDisk(t), "base\n"
	}
	spec := gpudev.SweepSpec{Run: run, Trials: numbered(parallel + 2), Parallel: parallel, TrialGPUs: 0.5}
	if price := b.price(t, run.Spec); b.Detach {
		spec.MaxSpend = 2 * cmp.Or(run.Spec.MaxSpend, 2*price)
	}

	s := b.startSweep(t, spec)
	defer s.stop()
	s.await("the first trials run side by side", func() bool { return len(s.places()) >= parallel })
	together, machines := s.places(), s.machines()
	require.Len(t, together, parallel)
	require.Len(t, machines, 2)
	s.checkDeadlines()
	if b.Disks {
		clones := []string{machines[0].Info().Disk, machines[1].Info().Disk}
		assert.NotEqual(t, clones[0], clones[1])
		assert.ElementsMatch(t, append(clones, run.Spec.Disk), b.disksLike(t, run.Spec.Disk))
	}
	ownGPUs := map[string][]string{}
	if b.NamesGPUs {
		for _, sb := range machines {
			ownGPUs[sb.ID()] = strings.Split(output(t, sb, `printf %s "$CUDA_VISIBLE_DEVICES"`), ",")
		}
	}
	s.openGates()
	results, err := s.wait()
	require.NoError(t, err)

	require.Len(t, results, len(spec.Trials))
	seen, folders := map[string][]string{}, map[string]bool{}
	for i, result := range results {
		fetched := func(name string) string {
			text, err := os.ReadFile(filepath.Join(run.OutputDir, result.Name, name))
			require.NoError(t, err)
			return string(text)
		}
		assert.Equal(t, 1, result.Attempts)
		assert.Equal(t, fmt.Sprintf("code\n%d\ninput\nseen\nonce\n%s", i, onDisk), fetched("model"))
		if id, first := together[result.Name]; first {
			gpu := strings.TrimSpace(fetched("gpus"))
			if b.NamesGPUs {
				gpu = strconv.Itoa(slices.Index(ownGPUs[id], gpu))
			}
			seen[id] = append(seen[id], gpu)
			folders[id+fetched("folder")] = true
		}
	}
	assert.Len(t, folders, parallel)
	if !strings.HasPrefix(run.Spec.GPU, "cpu") {
		var full []string
		for slot := range 2 * gpus {
			full = append(full, strconv.Itoa(slot/2))
		}
		for _, visible := range seen {
			slices.Sort(visible)
		}
		assert.ElementsMatch(t, [][]string{full, {"0"}}, slices.Collect(maps.Values(seen)), "each machine's CUDA_VISIBLE_DEVICES")
	}
	assert.Equal(t, 2, strings.Count(s.out.String(), "] set up\n"))
	copiedTheDisk := func(info gpudev.Info) bool { return info.Name != "sweep" }
	assert.Len(t, slices.DeleteFunc(s.sandboxes(), copiedTheDisk), 2)
	if b.Disks {
		assert.Equal(t, []string{run.Spec.Disk}, b.disksLike(t, run.Spec.Disk))
	}
}

// Two machines start with half of the limit each. One trial ends at once, and the other wants all the time that it can get.
func aSweepMovesMoneyWithinItsLimit(t *testing.T, b *bench) {
	run := gpudev.RunSpec{Spec: b.Spec, Command: `[ "$N" = 1 ] || exit 0; ` + atTheGate}
	run.Spec.MaxSpend, run.Spec.Duration = 0, 0
	// With the longest margin, a command is stopped after a tenth of its machine's time, and asks for more two minutes before that.
	run.FetchMargin = time.Hour
	spec, price := gpudev.SweepSpec{Run: run, Trials: numbered(2)}, b.price(t, run.Spec)
	limit := func(each time.Duration) gpudev.USD { return 2 * price * gpudev.USD(each.Hours()) }
	if b.Billing == nil || price == 0 {
		t.Log("it needs a price, and a stand-in on which to spend it")
		return
	}
	if !b.Detach {
		spec.MaxSpend = limit(time.Hour)
		_, err := b.client.Sweep(t.Context(), spec)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		return
	}
	spec.MaxSpend = limit(firstShare)
	check := isProlonged
	if !b.Extend || b.FixedLimit {
		spec.MaxSpend, check = limit(70*time.Second), isCutShort
	}
	for _, reuse := range []bool{true, false} {
		t.Run(fmt.Sprint("Reuse=", reuse), func(t *testing.T) {
			spec.Reuse = reuse
			s := b.startSweep(t, spec)
			defer s.stop()
			check(t, s)
		})
	}
}

// firstShare is as long as can be, if the first request for more is to come at once.
const firstShare = 20 * time.Minute

func isProlonged(t *testing.T, s *sweep) {
	s.await("the long trial runs", func() bool { return len(s.places()) == 1 })
	machine := s.machines()[0]
	s.await("its machine has most of the other's time", func() bool {
		info, err := machine.Refresh(t.Context())
		require.NoError(t, err)
		return info.ExpiresAt.Sub(info.StartedAt) > firstShare*3/2
	})
	s.checkDeadlines()
	s.openGates()
	results, err := s.wait()
	require.NoError(t, err)
	assert.Equal(t, 1, results[1].Attempts)
}

func isCutShort(t *testing.T, s *sweep) {
	results, err := s.wait()
	require.ErrorIs(t, err, gpudev.ErrSpendLimit)
	require.ErrorIs(t, results[1].Err, gpudev.ErrSpendLimit)
}

// sweep is one that runs in the background.
type sweep struct {
	*bench
	t       *testing.T
	limit   gpudev.USD
	earlier map[string]bool // the sandboxes that are not its own

	cancel  context.CancelFunc
	done    chan struct{}
	results []gpudev.RunResult
	err     error
	out     testkit.Buffer
}

func (b *bench) startSweep(t *testing.T, spec gpudev.SweepSpec) *sweep {
	s := &sweep{bench: b, t: t, limit: spec.MaxSpend, earlier: map[string]bool{}, done: make(chan struct{})}
	for _, info := range s.sandboxes() {
		s.earlier[info.ID] = true
	}
	spec.Run.Stdout, spec.Run.Stderr = &s.out, t.Output()
	ctx, cancel := context.WithCancel(t.Context())
	s.cancel = cancel
	go func() {
		defer close(s.done)
		s.results, s.err = b.client.Sweep(ctx, spec)
	}()
	return s
}

// stop is to be deferred: as a cleanup it would come after those that end a stand-in's machines.
func (s *sweep) stop() {
	s.cancel()
	<-s.done
}

func (s *sweep) await(what string, holds func() bool) {
	s.t.Helper()
	for limit := time.After(5 * patience); !holds(); {
		select {
		case <-s.done:
			s.t.Fatalf("the sweep ended before %s: %v", what, s.err)
		case <-limit:
			s.t.Fatalf("gave up waiting until %s:\n%s", what, s.out.String())
		case <-time.After(200 * time.Millisecond):
		}
	}
}

// places has the sandbox of each trial that has come to the gate.
func (s *sweep) places() map[string]string {
	places := map[string]string{}
	for line := range strings.Lines(s.out.String()) {
		if _, id, found := strings.Cut(strings.TrimSpace(line), "] is "); found {
			run, err := s.client.GetRun(s.t.Context(), id)
			require.NoError(s.t, err)
			places[run.Info().Name] = run.Info().SandboxID
		}
	}
	return places
}

// machines are those of places.
func (s *sweep) machines() (machines []*gpudev.Sandbox) {
	for _, id := range slices.Compact(slices.Sorted(maps.Values(s.places()))) {
		sb, err := s.client.Get(s.t.Context(), id)
		require.NoError(s.t, err)
		machines = append(machines, sb)
	}
	return machines
}

func (s *sweep) openGates() {
	for _, sb := range s.machines() {
		// The sweep may release the machine before it has answered.
		if _, err := sb.Exec(s.t.Context(), ": >~/gate"); !errors.Is(err, gpudev.ErrCancelled) {
			require.NoError(s.t, err)
		}
	}
}

// sandboxes are all that the sweep has had, live or not.
func (s *sweep) sandboxes() (infos []gpudev.Info) {
	all, err := s.client.List(s.t.Context(), gpudev.StatusActive, gpudev.StatusCancelled, gpudev.StatusExpired, gpudev.StatusFailed)
	require.NoError(s.t, err)
	for _, sb := range all {
		if !s.earlier[sb.ID()] {
			infos = append(infos, sb.Info())
		}
	}
	return infos
}

// checkDeadlines shows that the limit would hold if the client died now.
func (s *sweep) checkDeadlines() {
	var worst gpudev.USD
	for _, info := range s.sandboxes() {
		if info.Status == gpudev.StatusActive {
			info.Spent = info.HourlyPrice * gpudev.USD(info.ExpiresAt.Sub(info.StartedAt).Hours())
		}
		worst += info.Spent
	}
	if s.limit > 0 {
		assert.LessOrEqual(s.t, worst, s.limit)
	}
}

// wait also checks the bill, and that nothing is left.
func (s *sweep) wait() ([]gpudev.RunResult, error) {
	s.t.Helper()
	select {
	case <-s.done:
	case <-time.After(5 * patience):
		s.t.Fatalf("the sweep has not ended:\n%s", s.out.String())
	}
	s.requireNothingBills(s.t)
	assert.Empty(s.t, s.liveIDs(s.t))
	var bill, charged gpudev.USD
	for _, info := range s.sandboxes() {
		bill += info.Spent
	}
	for _, result := range s.results {
		charged += result.Spent
	}
	storage := 0.0 // of clones while no sandbox has them, which is in no sandbox's Spent
	if s.Disks {
		storage = 0.005
	}
	assert.GreaterOrEqual(s.t, float64(charged), float64(bill)-1e-9, "the trials' costs cover the bill")
	assert.LessOrEqual(s.t, float64(charged), float64(bill)+storage+1e-9, "the trials' costs are no more than the bill")
	if s.limit > 0 {
		assert.Positive(s.t, bill)
		assert.LessOrEqual(s.t, charged, s.limit)
	}
	return s.results, s.err
}

// price is 0 if it is not known.
func (b *bench) price(t *testing.T, spec gpudev.Spec) gpudev.USD {
	quote, err := b.client.Quote(t.Context(), spec)
	require.NoError(t, err)
	return quote.HourlyPrice
}

// baseDisk makes a disk that holds the file "base", and deletes it at the end.
func (b *bench) baseDisk(t *testing.T) string {
	name := unique("base")
	t.Cleanup(func() { assert.NoError(t, b.client.DeleteDisk(context.Background(), name)) })
	sb := b.reserve(t, func(spec *gpudev.Spec) { spec.Disk = name })
	output(t, sb, "echo base > base")
	require.NoError(t, sb.Cancel())
	return name
}

// disksLike lists a disk and a sweep's clones of it, whose names begin with its own.
func (b *bench) disksLike(t *testing.T, base string) (names []string) {
	disks, err := b.client.Disks(t.Context())
	require.NoError(t, err)
	for _, disk := range disks {
		if strings.HasPrefix(disk.Name, base) {
			names = append(names, disk.Name)
		}
	}
	return names
}

// folderWith makes a folder with one file, which holds its own name.
func folderWith(t *testing.T, name string) string {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(name+"\n"), 0o644))
	return dir
}

func numbered(trials int) []gpudev.Trial {
	var numbers []string
	for n := range trials {
		numbers = append(numbers, strconv.Itoa(n))
	}
	return gpudev.Grid(map[string][]string{"N": numbers})
}
