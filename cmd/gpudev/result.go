package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

func (a *app) resultCommand() *cobra.Command {
	var wait, asJSON bool
	cmd := &cobra.Command{
		Use:   "result RUN [KEY]",
		Short: "Print a run's result, and collect the run if need be",
		Long: `Print what the run's function returned, or its program wrote to $GPUDEV_RESULT.
KEY picks a member of that, such as loss or eval.scores.0, or else the last value
of a metric. Text is printed without quotes.

A run that has ended with nobody attached is collected first: its outputs are
fetched, and its machine is released. The exit status is 1 unless it succeeded.`,
		Example: "  gpudev result run-k4t9\n  gpudev result run-k4t9 loss",
		Args:    takes(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			result, err := a.finalResult(cmd.Context(), args[0], wait)
			if err != nil {
				return err
			}
			a.sayOutputs(result)
			if len(args) == 1 && !asJSON {
				a.sayCode(result.Code)
			}
			switch {
			case len(args) == 2:
				err = a.printMember(result, args[1], asJSON)
			case asJSON:
				err = a.printRecord(result)
			case result.Value != nil:
				err = a.printValue(result.Value, false)
			case result.Stopped:
				a.say("%[1]s was stopped early by its sweep; `gpudev telemetry %[1]s` shows its metrics.", result.ID)
			case result.Err == nil:
				a.say("%s succeeded, and left no result.", result.ID)
			}
			return errors.Join(err, afterStart(result, result.Err))
		},
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "wait for a run that has not ended")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the whole record as JSON; with KEY, that value as JSON")
	return cmd
}

func (a *app) sayCode(code gpudev.Code) {
	switch {
	case code.Snapshot == "":
	case code.Commit == "":
		a.say("Code: snapshot %s", code.Snapshot)
	case code.Dirty:
		a.say("Code: snapshot %s, commit %.12s with uncommitted changes (dirty)", code.Snapshot, code.Commit)
	default:
		a.say("Code: snapshot %s, commit %.12s", code.Snapshot, code.Commit)
	}
}

// finalResult returns an error only if the run has not ended.
func (a *app) finalResult(ctx context.Context, ref string, wait bool) (result gpudev.RunResult, _ error) {
	run, err := a.findRun(ctx, "result", []string{ref})
	if err != nil {
		return result, err
	}
	if !wait {
		if err := requireOver(ctx, run); err != nil {
			return result, err
		}
	}
	result, err = a.follow(ctx, run, nil, nil)
	if err == nil || hasEnded(run) {
		return result, nil
	}
	return result, afterStart(result, err)
}

// requireOver passes a run whose command has ended, even if somebody is still collecting it.
func requireOver(ctx context.Context, run *gpudev.Run) error {
	if hasEnded(run) || run.Info().Status == gpudev.RunUncollected {
		return nil
	}
	soFar, _ := run.Result(ctx) // the status decides without it
	switch status := run.Info().Status; {
	case hasEnded(run) || status == gpudev.RunUncollected || soFar.ExitCode >= 0 || soFar.Err != nil:
		return nil
	case status == gpudev.RunInterrupted:
		return fmt.Errorf("%[1]s has lost its machine; --wait starts it again, and `gpudev stop %[1]s` ends it", run.ID())
	default:
		return fmt.Errorf("%s is still %s; add --wait, or see `gpudev telemetry %[1]s`", run.ID(), status)
	}
}

func (a *app) printRecord(result gpudev.RunResult) error {
	var array bytes.Buffer
	var records []json.RawMessage
	if err := gpudev.WriteJSON(&array, briefResults([]gpudev.RunResult{result})); err != nil {
		return err
	}
	if err := json.Unmarshal(array.Bytes(), &records); err != nil {
		return err
	}
	return writeJSON(a.stdout, records[0])
}

// briefResults returns a copy of results, with errors as brief gives them.
func briefResults(results []gpudev.RunResult) []gpudev.RunResult {
	results = slices.Clone(results)
	for i, result := range results {
		results[i].Err = brief(result.ID, result.Err)
	}
	return results
}

func (a *app) printValue(value json.RawMessage, asJSON bool) error {
	var text string
	if asJSON || !bytes.HasPrefix(value, []byte(`"`)) || json.Unmarshal(value, &text) != nil {
		return writeJSON(a.stdout, value)
	}
	_, err := fmt.Fprintln(a.stdout, strings.TrimSuffix(text, "\n"))
	return err
}

func (a *app) printMember(result gpudev.RunResult, key string, asJSON bool) error {
	known := map[string]json.RawMessage{}
	for _, source := range slices.Backward(append(slices.Clip(result.Metrics), result.Value)) {
		if value := member(source, key); value != nil {
			return a.printValue(value, asJSON)
		}
		maps.Copy(known, members(source))
	}
	if len(known) == 0 {
		return fmt.Errorf("%s has no %q, nor any other key", result.ID, key)
	}
	return fmt.Errorf("%s has no %q; it has %s", result.ID, key, human.Shorten(strings.Join(slices.Sorted(maps.Keys(known)), ", "), 300))
}

// member follows a path with dots, in which a key may hold dots too. It returns nil if that leads nowhere.
func member(value json.RawMessage, path string) json.RawMessage {
	children := members(value)
	if child, found := children[path]; found {
		return child
	}
	for i, c := range path {
		if child := children[path[:i]]; c == '.' && child != nil {
			if found := member(child, path[i+1:]); found != nil {
				return found
			}
		}
	}
	return nil
}

// members returns an object's members, or an array's by their numbers.
func members(value json.RawMessage) map[string]json.RawMessage {
	children := map[string]json.RawMessage{}
	var items []json.RawMessage
	if json.Unmarshal(value, &children) != nil && json.Unmarshal(value, &items) == nil {
		for i, item := range items {
			children[strconv.Itoa(i)] = item
		}
	}
	return children
}
