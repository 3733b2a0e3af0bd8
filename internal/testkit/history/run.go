package history

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

var offers = []struct {
	provider, gpu string
	hourly        money.Micros
}{{"runpod", "h100", 2_690_000}, {"vast", "rtx4090", 380_000}, {"lambda", "a100", 1_290_000}}

func (w *writer) hex(digits int) string {
	text := make([]byte, digits)
	for i := range text {
		text[i] = "0123456789abcdef"[w.random.IntN(16)]
	}
	return string(text)
}

// record returns the next run, which has no machine yet.
func (w *writer) record(name string, params map[string]string) *runstore.Record {
	record := &runstore.Record{
		Format: state.Format, ID: "run-" + w.hex(10), Name: name, Params: params, CreatedAt: w.now,
		Plan: runstore.Plan{
			Machine: journal.MachineSpec{Duration: 4 * time.Hour, MaxSpend: 20_000_000},
			Dir:     "/home/ada/projects/speech", Command: "python train.py --config configs/base.yaml --epochs 20",
			Outputs: []string{"out/model.pt"}, Restarts: 3, CheckpointEvery: 10 * time.Second,
			Code:      runstore.Code{Snapshot: w.hex(16), Tree: sha256.Sum256([]byte(w.hex(8))), Commit: w.hex(40), Dirty: w.runs%3 == 0},
			Providers: []string{"runpod", "vast", "lambda"},
		},
		EnvNames: append(slices.Sorted(maps.Keys(params)), "WANDB_MODE"), EnvHashes: map[string]string{"WANDB_MODE": w.hex(24)}, EnvSalt: w.hex(26),
		Outcome: &runstore.Outcome{Exited: true}, Collected: true,
		EndedAt: w.now.Add(2*time.Minute + time.Duration(w.random.Int64N(int64(8*time.Minute)))),
	}
	if w.runs%20 == 19 {
		record.Outcome = &runstore.Outcome{Exited: true, ExitCode: 1, Stderr: "torch.OutOfMemoryError: CUDA out of memory."}
	}
	w.now, w.runs = w.now.Add(w.pace), w.runs+1
	return record
}

// machine writes the journal's entry for one that has been released.
func (w *writer) machine(name, run, sweep string, from, to time.Time) journal.Entry {
	offer := offers[w.random.IntN(len(offers))]
	entry := journal.Entry{
		ID:       fmt.Sprintf("%s-%s-4%s-a%s-%s", w.hex(8), w.hex(4), w.hex(3), w.hex(3), w.hex(12)),
		Provider: offer.provider, GPU: offer.gpu, GPUCount: 1, Name: name, Run: run, Sweep: sweep, Owner: w.hex(26),
		Notes: map[string]string{"id": w.hex(14)}, HostKey: "ssh-ed25519 " + w.hex(68),
		Rate: money.Rate{Hourly: offer.hourly}, Duration: max(4*time.Hour, to.Sub(from)),
		CreatedAt: from, StartedAt: from, EndedAt: to, MeteredTo: to, Requested: true, Released: true,
		Steps: []journal.Step{{Time: from, Message: "Requesting " + offer.gpu + " on " + offer.provider}, {Time: from.Add(time.Minute), Message: "Ready"}},
		End:   &journal.End{Time: to, Failure: journal.Failure{Message: "sandbox cancelled", Kinds: []string{"cancelled"}}},
	}
	entry.ExpiresAt = from.Add(entry.Duration)
	writeJSON(w, filepath.Join("journal", "ended", entry.ID+".json"), entry)
	w.Spent += entry.Spent(to)
	return entry
}

func place(record *runstore.Record, on journal.Entry, tenancy runstore.Tenancy) {
	record.Plan.Machine.GPU = on.GPU
	record.Attempts = []runstore.Attempt{{
		Sandbox: on.ID, Started: true, ReadyAt: record.CreatedAt.Add(time.Minute), Margin: 5 * time.Minute, Provider: on.Provider, Tenancy: tenancy,
	}}
	record.RanOn = runstore.Hardware{Sandbox: on.ID, Provider: on.Provider, GPU: on.GPU, GPUCount: on.GPUCount}
}

func (w *writer) onOwnMachine(record *runstore.Record) {
	entry := w.machine(record.Name, record.ID, record.Sweep, record.CreatedAt, record.EndedAt)
	place(record, entry, runstore.Tenancy{})
	record.Sandboxes, record.Spent = []string{entry.ID}, entry.Spent(record.EndedAt)
	record.Bills = []runstore.Bill{{
		Sandbox: entry.ID, Spent: record.Spent, Time: entry.Elapsed(record.EndedAt), Worst: entry.Worst(), Lifetime: entry.Duration, Final: true,
	}}
}

func (w *writer) onSharedMachine(records []*runstore.Record) runstore.Machine {
	first, last := records[0], records[len(records)-1]
	entry := w.machine(first.Sweep, "", first.Sweep, first.CreatedAt, last.EndedAt)
	for _, record := range records {
		tenancy := runstore.Tenancy{Share: 1, Since: record.CreatedAt, Until: entry.ExpiresAt, Hourly: entry.Rate.Hourly, LeftAt: record.EndedAt}
		tenancy.Spent = tenancy.Worth(record.EndedAt)
		place(record, entry, tenancy)
		record.Plan.LentBy, record.Spent = runstore.BySweep, tenancy.Spent
	}
	return runstore.Machine{
		ID: "machine-" + w.hex(6), Kind: w.hex(24), Sandboxes: []string{entry.ID}, Ready: entry.ID, Cost: entry.Spent(last.EndedAt), Closed: true,
	}
}

// store writes a run's folder, and returns its last loss.
func (w *writer) store(record *runstore.Record, rows int) (loss float64) {
	var metrics, log []byte
	floor := 0.2 + w.random.Float64()
	for step := range rows {
		progress := float64(step) / float64(rows)
		loss = floor + 2*math.Exp(-5*progress) + 0.05*w.random.Float64()
		if rows > metricRows && step == rows/2 {
			loss = Spike
		}
		metrics = strconv.AppendInt(append(metrics, `{"step": `...), int64(step), 10)
		metrics = strconv.AppendFloat(append(metrics, `, "loss": `...), loss, 'g', -1, 64)
		metrics = strconv.AppendFloat(append(metrics, `, "lr": `...), 1e-3*(1-progress), 'g', -1, 64)
		if step%max(rows/20, 1) == 0 {
			metrics = fmt.Appendf(metrics, `, "eval": {"accuracy": %.4f}`, 1/(1+loss))
			log = fmt.Appendf(log, "step %d of %d: loss %.4f\n", step, rows, loss)
		}
		metrics = append(metrics, "}\n"...)
	}
	files := runstore.Files{Dir: filepath.Join("runs", record.ID)}
	w.write(files.Metrics(1), metrics)
	w.write(files.Stdout(), log)
	if record.Outcome.ExitCode == 0 {
		writeJSON(w, files.Result(), map[string]float64{"loss": loss})
	}
	if w.old {
		record.Format, record.Bills, record.Plan.Code = 0, nil, runstore.Code{}
		record.EnvNames, record.EnvHashes, record.EnvSalt = nil, nil, ""
	}
	writeJSON(w, filepath.Join(files.Dir, "run.json"), record)
	return loss
}
