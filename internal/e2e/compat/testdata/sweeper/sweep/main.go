// Sweep uses only the API of 802ea20. It reads a SweepSpec, with a Grid in
// place of its Trials if it likes, and prints what a program can see of the outcome.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/gpudev-go/gpudev"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

type object = map[string]any

func kindsOf(err error) object {
	kinds := object{}
	for name, kind := range map[string]error{
		"auth": gpudev.ErrAuth, "cancelled": gpudev.ErrCancelled, "connection lost": gpudev.ErrConnectionLost, "disk exists": gpudev.ErrDiskExists,
		"disk in use": gpudev.ErrDiskInUse, "expired": gpudev.ErrExpired, "failed": gpudev.ErrFailed, "invalid": gpudev.ErrInvalid,
		"no capacity": gpudev.ErrNoCapacity, "no credit": gpudev.ErrNoCredit, "not found": gpudev.ErrNotFound, "preempted": gpudev.ErrPreempted,
		"spend limit": gpudev.ErrSpendLimit, "timeout": gpudev.ErrTimeout, "unconfirmed": gpudev.ErrUnconfirmed,
		"no file": fs.ErrNotExist, "unsupported": errors.ErrUnsupported, "any": err,
	} {
		if err != nil && errors.Is(err, kind) {
			kinds[name] = true
		}
	}
	if exit, ok := errors.AsType[*gpudev.ExitError](err); ok {
		kinds["exit"] = exit.Code
	}
	return kinds
}

func filesUnder(dir string) map[string]string {
	files := map[string]string{}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.Contains("/"+path, "/.") {
			files[path] = string(must(os.ReadFile(filepath.Join(dir, path))))
		}
		return err
	})
	return files
}

func names(results []gpudev.RunResult) (names []string) {
	for _, result := range results {
		names = append(names, result.Name)
	}
	return names
}

func main() {
	var spec struct {
		gpudev.SweepSpec
		Grid map[string][]string
	}
	must(0, json.NewDecoder(os.Stdin).Decode(&spec))
	spec.Trials = append(spec.Trials, gpudev.Grid(spec.Grid)...)
	spec.Run.Stdout = os.Stderr
	client := must(gpudev.New(gpudev.Config{Providers: []gpudev.Provider{gpudev.Local(gpudev.LocalConfig{HourlyPrice: 4.95})}}))
	results, err := client.Sweep(context.Background(), spec.SweepSpec)
	must(0, client.Close())

	var seen []object
	for _, r := range results {
		seen = append(seen, object{
			"Name": r.Name, "Params": r.Params, "Value": r.Value, "Metrics": r.Metrics, "Series": r.Series(), "ExitCode": r.ExitCode,
			"Attempts": r.Attempts, "Err": kindsOf(r.Err), "Disk": r.Disk, "Ran": r.ID != "", "Paid": r.Spent > 0, "Timed": r.Took > 0,
		})
	}
	var csv, rows strings.Builder
	must(0, gpudev.WriteCSV(&csv, results))
	must(0, gpudev.WriteJSON(&rows, results))
	must(0, json.NewEncoder(os.Stdout).Encode(object{
		"CSV": csv.String(), "JSON": json.RawMessage(rows.String()),
		"Exact": object{
			"Results": seen, "Err": kindsOf(err), "Outputs": filesUnder("results"),
			"Lowest": names(gpudev.Rank(results, "loss", gpudev.LowestFirst)), "Highest": names(gpudev.Rank(results, "score", gpudev.HighestFirst)),
		},
	}))
}
