// Sweep searches for the best learning rate and momentum that a dollar limit pays for.
//
// With no flags it runs on the default provider, which needs no account:
//
//	go run ./examples/sweep
//	go run ./examples/sweep -gpu vastai/RTX-4090 -spot -max-spend 2 -trials 0
package main

import (
	"context"
	"embed"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/search"
)

//go:embed train.py
var project embed.FS

var (
	gpu      = flag.String("gpu", "", "GPU `type`, such as h100 (default: the provider's own)")
	spot     = flag.Bool("spot", false, "use spot machines")
	maxSpend = flag.Float64("max-spend", 5, "`dollars` for all trials together; 0: no limit")
	trials   = flag.Int("trials", 16, "the most trials; 0: as many as the limit pays for")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "sweep:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	// Ctrl-C stops the trials, collects them and releases their machines.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	client, err := gpudev.New(gpudev.Config{OnEvent: gpudev.Progress(os.Stderr)})
	if err != nil {
		return err
	}
	// Your own project is a folder already. This one travels inside the program.
	dir, err := os.MkdirTemp("", "sweep-")
	defer func() { err = errors.Join(err, client.Close(), os.RemoveAll(dir)) }()
	if err != nil {
		return err
	}
	if err := os.CopyFS(dir, project); err != nil {
		return err
	}

	space := search.Space{"lr": search.LogUniform(1e-3, 1), "momentum": search.Uniform(0, 0.9)}
	results, err := client.Sweep(ctx, gpudev.SweepSpec{
		Run: gpudev.RunSpec{
			Spec: gpudev.Spec{GPU: *gpu, Spot: *spot},
			Dir:  dir, Entry: "train.py::run",
			Setup:  "python3 train.py", // makes the data, once for each machine
			Stdout: os.Stderr, Stderr: os.Stderr,
		},
		Reuse:     true,
		Sampler:   search.Bayes(space, 1),
		Stopper:   search.Adaptive(),
		Metric:    "loss",
		MaxTrials: *trials,
		MaxSpend:  gpudev.USD(*maxSpend),
	})
	if results == nil {
		return err
	}
	// The table is worth having even if some trials failed.
	return errors.Join(err, gpudev.WriteTable(os.Stdout, gpudev.Rank(results, "loss", gpudev.LowestFirst), "loss", "slope"))
}
