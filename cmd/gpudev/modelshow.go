package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

func (a *app) modelShowCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "show NAME[@VERSION]",
		Short:             "Show what made a version, its files and its evaluations",
		Example:           `  gpudev model show resnet@3`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeModel,
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			model, err := client.Model(cmd.Context(), args[0])
			switch {
			case model.Name == "":
				return err
			case asJSON:
				return errors.Join(writeJSON(a.stdout, newModelJSON(model)), err)
			}
			return errors.Join(newModelJSON(model).write(a.stdout), err)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object, with every file")
	return cmd
}

type modelJSON struct {
	modelRow
	Files       []storedRow     `json:"files"`
	Evaluations []evaluationRow `json:"evaluations"`
}

func newModelJSON(model gpudev.Model) modelJSON {
	shown := modelJSON{modelRow: newModelRow(model), Files: []storedRow{}, Evaluations: []evaluationRow{}}
	for _, file := range model.Files {
		shown.Files = append(shown.Files, newStoredRow(file))
	}
	for _, evaluation := range model.Evaluations {
		shown.Evaluations = append(shown.Evaluations, newEvaluationRow(evaluation))
	}
	return shown
}

func (m modelJSON) write(w io.Writer) error {
	facts := [][]string{
		{"Model:", m.Model},
		{"Published:", m.CreatedAt.Local().Format(time.DateTime) + ", " + formatAge(m.CreatedAt)},
		{"Size:", human.Count(m.FileCount, "file") + ", " + human.Bytes(m.Size)},
		{"Digest:", m.Digest},
	}
	if m.Origin != nil {
		facts = append(facts, m.Origin.facts()...)
	}
	if err := human.Table(w, facts); err != nil {
		return err
	}
	if _, err := fmt.Fprintln(w); err != nil {
		return err
	}
	if err := human.Table(w, fileTable(m.Files)); err != nil || len(m.Evaluations) == 0 {
		return err
	}
	if _, err := fmt.Fprintln(w); err != nil {
		return err
	}
	return writeTable(w, "EVALUATION\tCOMMAND\tRUN\tSCORED\tMETRICS", m.Evaluations)
}

func fileTable(files []storedRow) [][]string {
	const most = 20
	table := [][]string{{"FILE", "SIZE"}}
	for _, file := range files[:min(len(files), most)] {
		table = append(table, []string{file.label(), human.Bytes(file.Size)})
	}
	if len(files) > most {
		table = append(table, []string{fmt.Sprintf("and %d more, which --json lists", len(files)-most), ""})
	}
	return table
}

type originJSON struct {
	Run      string             `json:"run"`
	RunName  string             `json:"run_name"`
	Sweep    string             `json:"sweep"`
	Snapshot string             `json:"snapshot,omitempty"`
	Commit   string             `json:"commit,omitempty"`
	Dirty    bool               `json:"dirty"`
	Command  string             `json:"command"`
	Failure  string             `json:"failure,omitempty"`
	Params   map[string]string  `json:"params,omitempty"`
	Args     map[string]string  `json:"args,omitempty"`
	Provider string             `json:"provider"`
	GPU      string             `json:"gpu"`
	GPUCount int                `json:"gpu_count"`
	Spent    gpudev.USD         `json:"spent_usd"`
	Metrics  map[string]float64 `json:"metrics,omitempty"`
}

func newOriginJSON(o gpudev.Origin) originJSON {
	return originJSON{
		Run: o.Run, RunName: o.RunName, Sweep: o.Sweep, Snapshot: o.Code.Snapshot, Commit: o.Code.Commit, Dirty: o.Code.Dirty,
		Command: o.Command, Failure: o.Failure, Params: o.Params, Args: o.Args,
		Provider: o.Provider, GPU: o.GPU, GPUCount: o.GPUCount, Spent: o.Spent, Metrics: o.Metrics,
	}
}

// facts are pairs of a label and a value, without those that the run lacks.
func (o originJSON) facts() [][]string {
	run, commit := o.Run, o.Commit
	if o.RunName != "" {
		run += " (" + o.RunName + ")"
	}
	if o.Dirty && commit != "" {
		commit += " with uncommitted changes (dirty)"
	}
	machine := o.Provider
	if o.GPU != "" {
		machine = formatGPUs(o.GPU, o.GPUCount, false) + " on " + machine
	}
	return slices.DeleteFunc([][]string{
		{"Run:", run}, {"Sweep:", o.Sweep}, {"Command:", o.Command}, {"Failed:", o.Failure}, {"Snapshot:", o.Snapshot}, {"Commit:", commit},
		{"Variables:", formatPairs(o.Params, quoteWord)}, {"Arguments:", formatPairs(o.Args, quoteWord)},
		{"Machine:", machine}, {"Spent:", o.Spent.String()}, {"Metrics:", formatMetrics(o.Metrics)},
	}, func(fact []string) bool { return fact[1] == "" })
}

type evaluationRow struct {
	Model      string          `json:"model"`
	Evaluation string          `json:"evaluation"`
	EndedAt    time.Time       `json:"ended_at"`
	Value      json.RawMessage `json:"value,omitempty"`
	originJSON
}

func newEvaluationRow(e gpudev.Evaluation) evaluationRow {
	return evaluationRow{Model: e.Model, Evaluation: e.ID, EndedAt: e.EndedAt, Value: e.Value, originJSON: newOriginJSON(e.Origin)}
}

func (r evaluationRow) cells() []string {
	command := strings.TrimSpace(r.Command + " " + formatPairs(r.Args, quoteWord))
	outcome := cmp.Or(formatMetrics(r.Metrics), string(r.Value))
	return []string{human.Fit(r.Evaluation, 12), human.Shorten(command, 40), r.Run, formatAge(r.EndedAt), human.Shorten(outcome, 80)}
}

func formatPairs[V string | float64](pairs map[string]V, format func(V) string) string {
	var words []string
	for _, name := range slices.Sorted(maps.Keys(pairs)) {
		words = append(words, name+"="+format(pairs[name]))
	}
	return strings.Join(words, " ")
}

func formatMetrics(metrics map[string]float64) string { return formatPairs(metrics, formatScore) }

func formatScore(value float64) string { return strconv.FormatFloat(value, 'g', 6, 64) }
