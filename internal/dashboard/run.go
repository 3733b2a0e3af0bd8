package dashboard

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

const maxValueSize = 64 << 10

// openRun takes only a whole id, so that an address never comes to mean another run.
func (s *Server) openRun(id string) (*runner.Run, error) {
	run, err := s.client.Runs.Open(id, nil)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errs.OfKind(errs.ErrNotFound, "no run has the id %.80q", id)
	}
	return run, err
}

func (r request) run() (*runner.Run, error) { return r.openRun(r.http.PathValue("id")) }

func (r request) runDetail() (RunDetail, error) {
	run, err := r.run()
	if err != nil {
		return RunDetail{}, err
	}
	info, _ := r.info(run, true) // the log tells of a failure
	record, outcome, value := &info.Record, run.Outcome(), run.Value()
	metrics, problem := r.finalMetrics(run, value)
	plan := record.Plan
	reply := RunDetail{
		RunRow: r.runRow(&info), Stop: r.stopOf(Target{KindRun, record.ID}),
		Command: r.text(record, commandOf(record)), Args: r.texts(record, plan.Args),
		EnvNames: list(runner.EnvNames(record)), Secrets: list(plan.Secrets), Image: r.text(nil, plan.Machine.Image),
		Code:  Code{Snapshot: plan.Code.Snapshot, Commit: plan.Code.Commit, Dirty: plan.Code.Dirty},
		Error: r.failure(record, outcome.Err), Value: r.value(record, value), Metrics: numbers(metrics),
		MaxSpend: plan.Machine.MaxSpend.Dollars(), Attempts: r.attempts(record), Problems: r.problems(problem),
	}
	if info.Status == runner.Starting {
		// The overview tells of what is damaged.
		live, _ := journal.Open(r.client.Sandboxes.StateDir()).Live()
		status, _ := r.client.Sandboxes.Limits().Status()
		reply.Waiting = waitingFor(run, live, status)
	}
	if record.Outcome != nil && record.Outcome.Exited {
		reply.ExitCode = &outcome.ExitCode
	}
	if attempt := record.Current(); attempt != nil && !record.Ended() {
		if entry, err := r.client.Sandboxes.Entry(attempt.Sandbox); err == nil && !entry.Released {
			reply.Hourly, reply.Deadline = cmp.Or(attempt.Tenancy.Hourly, hourly(entry)).Dollars(), entry.Deadline()
			if until := attempt.Tenancy.Until; !until.IsZero() && until.Before(reply.Deadline) {
				reply.Deadline = until
			}
		}
	}
	return reply, nil
}

// finalMetrics is runner.Result.FinalMetrics without the steps. It parses only what the files have gained.
func (s *Server) finalMetrics(run *runner.Run, value json.RawMessage) (map[string]float64, error) {
	final := map[string]float64{}
	curves, err := s.curves.Load(run.MetricFiles())
	if err == nil {
		for _, name := range curves.Names() {
			if y := curves.Get(name).Y; len(y) > 0 {
				final[name] = y[len(y)-1]
			}
		}
	}
	if value != nil {
		maps.Copy(final, runner.Result{Value: value}.FinalMetrics())
	}
	return final, errs.About(run.ID(), err)
}

func numbers(metrics map[string]float64) map[string]Number {
	converted := make(map[string]Number, len(metrics))
	for name, value := range metrics {
		converted[name] = Number(value)
	}
	return converted
}

// value cuts a long one at a line, so that no part of a secret is left.
func (h hider) value(record *runstore.Record, value json.RawMessage) string {
	if len(value) > 16*maxValueSize {
		return "… (" + human.Bytes(int64(len(value))) + ")"
	}
	var indented bytes.Buffer
	_ = json.Indent(&indented, value, "", "  ") // it is valid, or there is none
	text := indented.Bytes()
	if len(text) > maxValueSize {
		text = append(text[:bytes.LastIndexByte(text[:maxValueSize], '\n')+1], "…"...)
	}
	text = runner.HidePrivateInJSON(record, text)
	runner.MaskPrivate(record, text) // a PIN may be a number
	return string(h.masked(text))
}

func (r request) attempts(record *runstore.Record) []Attempt {
	attempts, now := make([]Attempt, len(record.Attempts)), time.Now()
	for i, stored := range record.Attempts {
		entry, entryErr := r.client.Sandboxes.Entry(stored.Sandbox)
		bill := runstore.Bill{Spent: entry.Billed(now), Time: entry.Elapsed(now)}
		if tenancy := stored.Tenancy; record.Plan.LentBy != "" {
			until := cmp.Or(entry.EndedAt, now)
			bill = runstore.Bill{Spent: cmp.Or(tenancy.Spent, tenancy.Worth(until)), Time: tenancy.Time(until)}
		} else if at := slices.IndexFunc(record.Bills, func(b runstore.Bill) bool { return b.Sandbox == stored.Sandbox }); at >= 0 && (record.Bills[at].Final || entryErr != nil) {
			bill = record.Bills[at]
		}
		attempts[i] = Attempt{
			Number: i + 1, Sandbox: stored.Sandbox, Provider: cmp.Or(entry.Provider, stored.Provider, record.RanOn.Provider),
			ReadyAt: stored.ReadyAt, Seconds: bill.Time.Seconds(), Spent: bill.Spent.Dollars(), Lost: stored.Lost,
		}
		if stored.EndedBy != nil {
			attempts[i].Why = r.failure(record, *stored.EndedBy)
		} else if stored.Lost && entry.End != nil {
			attempts[i].Why = r.failure(record, entry.End.Failure)
		}
	}
	return attempts
}
