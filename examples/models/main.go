// Models trains twice, publishes each result as a version of one model, and
// ranks the versions with the same evaluation.
//
// With no flags it runs on the default provider, and keeps the versions in the
// state folder. With a bucket, they never pass through this computer:
//
//	go run ./examples/models
//	GPUDEV_STORE=s3://bucket/prefix go run ./examples/models -gpu vastai/H100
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
)

//go:embed train.py evaluate.py
var project embed.FS

var (
	gpu      = flag.String("gpu", "", "GPU `type`, such as h100 (default: the provider's own)")
	maxSpend = flag.Float64("max-spend", 1, "`dollars` for each of the four runs; 0: no limit")
	name     = flag.String("name", "line", "the model's `name`")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := withProject(func(dir string) error { return compare(ctx, dir) })
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "models:", err)
		os.Exit(1)
	}
}

func compare(ctx context.Context, dir string) (err error) {
	client, err := gpudev.New(gpudev.Config{OnEvent: gpudev.Progress(os.Stderr)})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.Close()) }()
	machine := gpudev.Spec{GPU: *gpu, MaxSpend: gpudev.USD(*maxSpend)}

	var models []gpudev.Model
	for _, steps := range []string{"5", "50"} {
		trained, err := client.Run(ctx, gpudev.RunSpec{
			Spec: machine, Dir: dir, Entry: "train.py::run", Args: map[string]string{"steps": steps},
			Outputs: []string{"out"}, Stderr: os.Stderr,
		})
		if err != nil {
			return err
		}
		model, err := client.PublishModel(ctx, gpudev.PublishSpec{Name: *name, Run: trained.ID, Path: "out"})
		if err != nil {
			return err
		}
		fmt.Printf("published %v, from %s steps\n", model, model.Origin.Args["steps"])
		models = append(models, model)
	}

	// Each result ranks all the versions that this evaluation has scored, also in earlier calls of this program.
	var result gpudev.EvalResult
	for _, model := range models {
		result, err = client.Evaluate(ctx, gpudev.EvalSpec{
			Model: model.String(), Metric: "error",
			Run: gpudev.RunSpec{Spec: machine, Dir: dir, Entry: "evaluate.py::run", Stderr: os.Stderr},
		})
		if err != nil {
			return err
		}
	}
	for _, row := range result.Ranking {
		score, _ := row.Metric(result.Metric)
		fmt.Printf("%s  error %.3f\n", row.Model, score)
	}
	return nil
}

// withProject unpacks the code that travels inside this program. Yours is a folder already.
func withProject(use func(dir string) error) error {
	dir, err := os.MkdirTemp("", "models-")
	if err != nil {
		return err
	}
	if err = os.CopyFS(dir, project); err == nil {
		err = use(dir)
	}
	return errors.Join(err, os.RemoveAll(dir))
}
