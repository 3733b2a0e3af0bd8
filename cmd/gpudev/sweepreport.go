package main

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

const defaultMetric = "loss"

// resultFormat is the form of a sweep's results on stdout.
type resultFormat struct{ asJSON, asCSV bool }

func (f *resultFormat) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print the results as JSON")
	cmd.Flags().BoolVar(&f.asCSV, "csv", false, "print the results as CSV")
}

func (f *resultFormat) check() error {
	if f.asJSON && f.asCSV {
		return usagef("--json and --csv rule each other out")
	}
	return nil
}

func (a *app) showRanked(results []gpudev.RunResult, metric string, order gpudev.Order, format resultFormat) (err error) {
	metric = cmp.Or(metric, defaultMetric)
	reported := slices.ContainsFunc(results, func(r gpudev.RunResult) bool {
		_, found := r.Metric(metric)
		return found
	})
	switch {
	case !reported:
		a.say("Not ranked, since no trial reported %q; the sweep's --minimize or --maximize names the metric.", metric)
	case order == gpudev.HighestFirst:
		a.say("Ranked by %s, highest first.", metric)
	default:
		a.say("Ranked by %s, lowest first.", metric)
	}
	ranked := briefResults(gpudev.Rank(results, metric, order))
	switch {
	case format.asJSON:
		err = gpudev.WriteJSON(a.stdout, ranked)
	case format.asCSV:
		err = gpudev.WriteCSV(a.stdout, ranked)
	default:
		err = gpudev.WriteTable(a.stdout, ranked)
	}
	for _, dir := range outputFolders(results) {
		a.sayFolder(dir)
	}
	a.sayStoredTrials(ranked)
	return err
}

// outputFolders are several after a resume, since a trial's outputs stay where its run put them.
func outputFolders(results []gpudev.RunResult) (dirs []string) {
	for _, result := range results {
		dir := result.OutputDir
		if filepath.Base(dir) == result.Name {
			dir = filepath.Dir(dir)
		}
		if dir != "" && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// sweepFailure shortens a sweep's error to the first failed trial, every machine that may be left,
// the first trial that was not started, and what is wrong with the whole.
func sweepFailure(results []gpudev.RunResult, err error) error {
	failed := slices.DeleteFunc(slices.Clone(results), func(r gpudev.RunResult) bool { return r.Err == nil })
	var parts []error
	if len(failed) > 0 {
		parts = append(parts, fmt.Errorf("%d of %s did not succeed", len(failed), human.Count(len(results), "trial")))
	}
	for i, result := range failed {
		if i == 0 || errors.Is(result.Err, gpudev.ErrUnconfirmed) {
			parts = append(parts, eachPart(brief(result.ID, result.Err), func(part error) error { return fmt.Errorf("%s: %w", result.Name, part) }))
		}
	}
	if len(failed) > 0 && failed[0].ID != "" && failed[0].Attempts > 0 {
		parts = append(parts, fmt.Errorf("`gpudev logs %s` prints its output", failed[0].ID))
	}
	if i := slices.IndexFunc(failed, func(r gpudev.RunResult) bool { return r.ID == "" }); i > 0 {
		parts = append(parts, fmt.Errorf("%s: %w", failed[i].Name, failed[i].Err))
	}
	parts = append(parts, notOfTrials(err, failed)...)
	return eachPart(errors.Join(parts...), func(part error) error { return startedError{part} })
}

// notOfTrials returns the parts of err that do not end in a trial's own error.
func notOfTrials(err error, failed []gpudev.RunResult) []error {
	ofTrials := map[string]bool{}
	for _, result := range failed {
		for _, part := range partsOf(result.Err) {
			ofTrials[part.Error()] = true
		}
	}
	return slices.DeleteFunc(partsOf(err), func(part error) bool {
		for text, more := part.Error(), true; more; _, text, more = strings.Cut(text, ": ") {
			if ofTrials[text] {
				return true
			}
		}
		return false
	})
}
