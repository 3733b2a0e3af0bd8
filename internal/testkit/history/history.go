// Package history fills a state folder with ended runs, as months of use would, without running any.
package history

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Folder names some of what Fill has made.
type Folder struct {
	Run, RunName string // the oldest run, which is in no sweep
	BigSweep     string // has a tenth of the runs
	Sweep        string // the latest of the others; "" with fewer than 100 runs
	Sweeps       int
	Spent        money.Micros // on all machines
}

const (
	span       = 80 * 24 * time.Hour // within the time for which the journal keeps its entries
	sweepSize  = 40
	metricRows = 200
)

type writer struct {
	Folder
	dir    string
	random *rand.Rand
	now    time.Time
	pace   time.Duration // between two runs
	runs   int
	old    bool // in format 1
	err    error
}

func newWriter(stateDir string, seed uint64) *writer {
	w := &writer{random: rand.New(rand.NewPCG(seed, 0)), now: time.Now().Add(-2 * time.Hour).UTC()}
	w.dir, w.err = state.Open(stateDir)
	return w
}

// Fill writes runs that ended over the last 80 days, each with its journal entry, a log and 200 lines of metrics.
// Half are trials: one sweep has a tenth of the runs, and the rest are in sweeps of 40, of which every other shares machines.
// One run in twenty has failed, and the others have a result.
func Fill(stateDir string, runs int) (Folder, error) { return newWriter(stateDir, 0).fill(runs) }

// FillOld is Fill with the records of format 1, which has no bills, scores, settings or shared machines.
func FillOld(stateDir string, runs int) (Folder, error) {
	w := newWriter(stateDir, 0)
	w.old = true
	return w.fill(runs)
}

func (w *writer) fill(runs int) (Folder, error) {
	w.now, w.pace = w.now.Add(-span), span/time.Duration(max(runs, 1))
	plain := func(until int) {
		for w.runs < until && w.err == nil {
			record := w.record(fmt.Sprintf("train-%d", w.runs), nil)
			if w.Run == "" {
				w.Run, w.RunName = record.ID, record.Name
			}
			w.onOwnMachine(record)
			w.store(record, metricRows)
		}
	}
	for i := range runs * 4 / 10 / sweepSize {
		plain(w.runs + sweepSize)
		w.Sweep = fmt.Sprintf("tune-%d", i)
		w.sweep(w.Sweep, sweepSize, i%2 == 1 && !w.old)
	}
	plain(runs - runs/10)
	if runs >= 10 {
		w.BigSweep = "search"
		w.sweep(w.BigSweep, runs/10, false)
	}
	return w.Folder, w.err
}

// Spike is the value of the one point in the middle of a long run's loss that stands out.
const Spike = 100

// AddLongRun writes one more run, whose "loss" and "lr" have this many points.
func AddLongRun(stateDir string, points int) (id string, _ error) {
	w := newWriter(stateDir, rand.Uint64())
	record := w.record("long", nil)
	w.onOwnMachine(record)
	w.store(record, points)
	return record.ID, w.err
}

func (w *writer) sweep(name string, trials int, shared bool) {
	settings := runstore.Settings{
		Name: name, Parallel: 4, Reuse: shared, Metric: "loss", Samples: true, Adaptive: true, MaxTrials: trials,
		CreatedAt: w.now, CalledAt: w.now,
	}
	dir := filepath.Join("sweeps", runstore.Key(name))
	var records []*runstore.Record
	for i := range trials {
		record := w.record(fmt.Sprintf("trial-%d", i+1), map[string]string{
			"LR":    strconv.FormatFloat(1e-5+w.random.Float64()*1e-2, 'g', 3, 64),
			"BATCH": strconv.Itoa(16 << w.random.IntN(4)),
			"OPT":   []string{"adam", "sgd", "lion"}[w.random.IntN(3)],
		})
		record.Sweep, records = name, append(records, record)
	}
	payer := func(record *runstore.Record) string { return record.ID }
	if shared {
		machine := w.onSharedMachine(records)
		writeJSON(w, filepath.Join(dir, "machines", runstore.Key(machine.ID)+".json"), machine)
		payer = func(*runstore.Record) string { return machine.ID }
	}
	for i, record := range records {
		if !shared {
			w.onOwnMachine(record)
		}
		loss := w.store(record, metricRows)
		trial := runstore.Trial{Name: record.Name, Runs: []string{record.ID}}
		if !w.old {
			trial.Sampled, trial.Params, trial.Costs = i+1, record.Params, map[string]money.Micros{payer(record): record.Spent}
			trial.Scored, trial.Score = "loss", strconv.FormatFloat(loss, 'g', -1, 64)
		}
		writeJSON(w, filepath.Join(dir, runstore.Key(record.Name)+".json"), trial)
		settings.Plan, settings.EndedAt = record.Plan, record.EndedAt
	}
	if !w.old {
		writeJSON(w, filepath.Join(dir, "call", "settings.json"), settings)
	}
	w.Sweeps++
}

// writeJSON is state.WriteJSON without the wait for the disk.
func writeJSON[T any](w *writer, name string, value T) {
	text, err := json.MarshalIndent(value, "", "  ")
	w.err = errors.Join(w.err, err)
	w.write(name, append(text, '\n'))
}

func (w *writer) write(name string, content []byte) {
	if w.err != nil {
		return
	}
	path := filepath.Join(w.dir, name)
	if w.err = os.MkdirAll(filepath.Dir(path), 0o700); w.err == nil {
		w.err = errors.Join(os.WriteFile(path, content, 0o600), os.Chtimes(path, time.Time{}, w.now))
	}
}
