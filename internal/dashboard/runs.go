package dashboard

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

const (
	usualPage   = 50
	largestPage = 500
	// live stands for the statuses of runs that have not ended.
	live = "live"
)

var (
	statuses = []runner.Status{live, runner.Starting, runner.Active, runner.Interrupted, runner.Uncollected, runner.Succeeded, runner.Failed, runner.Stopped}
	orders   = map[string]func(a, b *runner.Info) int{
		"created": func(a, b *runner.Info) int { return a.Record.CreatedAt.Compare(b.Record.CreatedAt) },
		"name":    func(a, b *runner.Info) int { return strings.Compare(sortName(&a.Record), sortName(&b.Record)) },
		"status": func(a, b *runner.Info) int {
			return slices.Index(statuses, a.Status) - slices.Index(statuses, b.Status)
		},
		"sweep": func(a, b *runner.Info) int { return strings.Compare(a.Record.SweepKey(), b.Record.SweepKey()) },
		"gpu": func(a, b *runner.Info) int {
			return cmp.Or(strings.Compare(a.Hardware.GPU, b.Hardware.GPU), a.Hardware.GPUCount-b.Hardware.GPUCount)
		},
		"seconds": func(a, b *runner.Info) int { return cmp.Compare(a.Took, b.Took) },
		"spent":   func(a, b *runner.Info) int { return cmp.Compare(a.Spent, b.Spent) },
	}
)

func sortName(record *runstore.Record) string { return strings.ToLower(cmp.Or(record.Name, record.ID)) }

func (r request) runList() (RunList, error) {
	words, sweep, wanted := strings.Fields(strings.ToLower(r.param("q"))), r.param("sweep"), r.statusFilter()
	key, descending := strings.CutPrefix(cmp.Or(r.param("sort"), "-created"), "-")
	order := orders[key]
	if order == nil {
		r.refuse("sort", "one of "+strings.Join(slices.Sorted(maps.Keys(orders)), ", ")+", or - and that")
	}
	offset, limit := int(r.count("offset", 0, math.MaxInt32)), int(r.count("limit", usualPage, largestPage))
	if r.fault != nil {
		return RunList{}, r.fault
	}

	runs, problem := r.client.Runs.Stored(false)
	reply := RunList{Runs: []RunRow{}, Total: len(runs), Statuses: map[string]int{}, Problems: r.problems(problem)}
	var matching []*runner.Info
	for _, run := range runs {
		info, _ := r.info(run, false)
		if sweep != "" && info.Record.SweepKey() != sweep || !r.mentions(&info, words) {
			continue
		}
		if reply.Statuses[string(info.Status)]++; wanted(info.Status) {
			matching = append(matching, &info)
		}
	}
	slices.SortFunc(matching, func(a, b *runner.Info) int {
		return cmp.Or(order(a, b), a.Record.CreatedAt.Compare(b.Record.CreatedAt), strings.Compare(a.Record.ID, b.Record.ID))
	})
	if descending {
		slices.Reverse(matching)
	}
	reply.Matching, reply.Offset = len(matching), min(offset, len(matching))
	for _, info := range matching[reply.Offset:min(reply.Offset+limit, len(matching))] {
		reply.Runs = append(reply.Runs, r.runRow(info))
	}
	return reply, nil
}

func (r request) statusFilter() func(runner.Status) bool {
	wanted := r.items("status")
	for _, status := range wanted {
		if !slices.Contains(statuses, runner.Status(status)) {
			r.refuse("status", "a run's statuses, or live")
		}
	}
	return func(status runner.Status) bool {
		return len(wanted) == 0 || slices.Contains(wanted, string(status)) || !status.Ended() && slices.Contains(wanted, live)
	}
}

// mentions searches what is shown, or a search could spell out a hidden value.
func (h hider) mentions(info *runner.Info, words []string) bool {
	if len(words) == 0 {
		return true
	}
	row := h.runRow(info)
	parts := []string{row.ID, row.Name, row.SweepKey, row.Status, row.Provider, row.GPU, info.Record.Plan.Code.Commit}
	for name, value := range row.Params {
		parts = append(parts, name+"="+value)
	}
	command := commandOf(&info.Record)
	// Hiding Env takes a hash for each byte, so it is spared where nothing could match, hidden or not.
	either := append(slices.Clone(parts), command)
	for _, value := range info.Record.Private {
		either = append(either, "$"+value.Name)
	}
	return holdsAll(either, words) && holdsAll(append(parts, h.text(&info.Record, command)), words)
}

func holdsAll(parts, words []string) bool {
	text := strings.ToLower(strings.Join(parts, " "))
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}

func commandOf(record *runstore.Record) string { return cmp.Or(record.Plan.Entry, record.Plan.Command) }

func (h hider) runRow(info *runner.Info) RunRow {
	record := &info.Record
	return RunRow{
		ID: record.ID, Name: h.name(record), Status: string(info.Status), Sweep: record.Sweep, SweepKey: record.SweepKey(),
		Params: h.texts(record, record.Params), Provider: info.Hardware.Provider, GPU: info.Hardware.GPU, GPUCount: info.Hardware.GPUCount,
		CreatedAt: record.CreatedAt, EndedAt: record.EndedAt, Seconds: info.Took.Seconds(), Spent: info.Spent.Dollars(),
	}
}
