//go:build linux || darwin

//nolint:errcheck // these show the idiom: a deferred release reports its failure by an event
package gpudev_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"github.com/gpudev-go/gpudev"
)

// exampleClient rehearses on this computer, whatever else is configured.
func exampleClient() *gpudev.Client {
	client, err := gpudev.New(gpudev.Config{Providers: []gpudev.Provider{gpudev.Local(gpudev.LocalConfig{HourlyPrice: 2})}})
	if err != nil {
		panic(err)
	}
	return client
}

// Reserve a machine, send it a script and run that. To rent a real one, leave
// Providers out and name a GPU, such as "vastai/H100".
func Example() {
	// Ctrl-C ends the context, and the sandbox with it.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	client, err := gpudev.New(gpudev.Config{Providers: []gpudev.Provider{gpudev.Local(gpudev.LocalConfig{})}})
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()

	sb, err := client.Reserve(ctx, gpudev.Spec{GPU: "cpu", Duration: 2 * time.Hour})
	if err != nil {
		log.Panic(err)
	}
	defer sb.Cancel()

	if err := sb.WriteFile(ctx, "train.sh", []byte("echo epoch 1; echo epoch 2"), 0o644); err != nil {
		log.Panic(err)
	}
	train := sb.Shell(ctx, "sh train.sh")
	train.Stdout, train.Stderr = os.Stdout, os.Stderr
	if err := train.Run(); err != nil {
		log.Panic(err)
	}
	// Output:
	// epoch 1
	// epoch 2
}

func ExampleClient_Reserve() {
	client := exampleClient()
	defer client.Close()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	sb, err := client.Reserve(ctx, gpudev.Spec{GPU: "cpu", ReadyTimeout: 5 * time.Minute})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(sb.Info().Status)

	cancel() // the context owns the sandbox
	<-sb.Done()
	fmt.Println(sb.Info().Status)
	// Output:
	// active
	// cancelled
}

// A detached sandbox is found again by its name, here or in a later process.
func ExampleClient_Get() {
	ctx := context.Background()
	first := exampleClient()
	if _, err := first.Reserve(ctx, gpudev.Spec{GPU: "cpu", Name: "scratch", Duration: 10 * time.Minute, Detach: true}); err != nil {
		log.Panic(err)
	}
	first.Close()

	later := exampleClient()
	defer later.Close()
	sb, err := later.Get(ctx, "scratch")
	if err != nil {
		log.Panic(err)
	}
	defer sb.Cancel()
	fmt.Println(sb.Info().Name, "is", sb.Info().Status)
	// Output: scratch is active
}

// A clone holds what its source held at the call, though a sandbox runs on that.
func ExampleClient_CloneDisk() {
	ctx := context.Background()
	client := exampleClient()
	defer client.Close()
	defer client.DeleteDisk(ctx, "base")
	defer client.DeleteDisk(ctx, "experiment")

	base, err := client.Reserve(ctx, gpudev.Spec{GPU: "cpu", Disk: "base"})
	if err != nil {
		log.Panic(err)
	}
	defer base.Cancel()
	if err := base.WriteFile(ctx, "config.yaml", []byte("lr: 0.01"), 0o644); err != nil {
		log.Panic(err)
	}
	if _, err := client.CloneDisk(ctx, "base", "experiment"); err != nil {
		log.Panic(err)
	}

	experiment, err := client.Reserve(ctx, gpudev.Spec{GPU: "cpu", Disk: "experiment", RequireDisk: true})
	if err != nil {
		log.Panic(err)
	}
	defer experiment.Cancel()
	config, err := experiment.ReadFile(ctx, "config.yaml")
	fmt.Println(string(config), err)
	// Output: lr: 0.01 <nil>
}

// See what $5 buys, then reserve at no more than that price.
func ExampleClient_Quote() {
	ctx := context.Background()
	client := exampleClient()
	defer client.Close()

	spec := gpudev.Spec{GPU: "cpu", MaxSpend: 5}
	quote, err := client.Quote(ctx, spec)
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("%v an hour for %v\n", quote.HourlyPrice, quote.Duration.Round(time.Minute))

	spec.MaxHourlyPrice = quote.HourlyPrice
	sb, err := client.Reserve(ctx, spec)
	if err != nil {
		log.Panic(err)
	}
	defer sb.Cancel()
	fmt.Println("another day is too much:", errors.Is(sb.Extend(ctx, 24*time.Hour), gpudev.ErrSpendLimit))
	// Output:
	// $2.00 an hour for 2h30m0s
	// another day is too much: true
}

func ExampleClient_Availability() {
	client, err := gpudev.New(gpudev.Config{Providers: []gpudev.Provider{
		gpudev.RunPod(gpudev.RunPodConfig{}), gpudev.VastAI(gpudev.VastAIConfig{}),
	}})
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()

	offers, err := client.Availability(context.Background())
	if err != nil {
		log.Print(err) // the other providers' offers are still there
	}
	for _, offer := range offers {
		fmt.Printf("%s/%s: %d at %v a GPU-hour\n", offer.Provider, offer.GPU, offer.Available, offer.HourlyPrice)
	}
}

// The command reports its result in the file $GPUDEV_RESULT. Set Dir to send a folder of code with it.
func ExampleClient_Run() {
	client := exampleClient()
	defer client.Close()

	result, err := client.Run(context.Background(), gpudev.RunSpec{
		Spec:    gpudev.Spec{GPU: "cpu", MaxSpend: 5},
		Command: `echo training; echo weights > model.txt; echo '{"loss": 0.25}' > "$GPUDEV_RESULT"`,
		Outputs: []string{"model.txt"},
		Stdout:  os.Stdout,
	})
	if err != nil {
		log.Panic(err)
	}
	loss, _ := result.Metric("loss")
	model, err := os.ReadFile(filepath.Join(result.OutputDir, "model.txt"))
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("loss %v, fetched %s", loss, model)
	// Output:
	// training
	// loss 0.25, fetched weights
}

// Try three widths within a shared dollar limit, and rank them.
func ExampleClient_Sweep() {
	client := exampleClient()
	defer client.Close()

	results, err := client.Sweep(context.Background(), gpudev.SweepSpec{
		Run: gpudev.RunSpec{
			Spec:    gpudev.Spec{GPU: "cpu"},
			Command: `echo "{\"loss\": $(( (WIDTH - 5) * (WIDTH - 5) ))}" > "$GPUDEV_RESULT"`,
		},
		Trials:   gpudev.Grid(map[string][]string{"WIDTH": {"2", "4", "16"}}),
		MaxSpend: 5,
	})
	if err != nil {
		log.Panic(err)
	}
	for _, trial := range gpudev.Rank(results, "loss", gpudev.LowestFirst) {
		loss, _ := trial.Metric("loss")
		fmt.Println(trial.Name, loss)
	}
	// Output:
	// WIDTH=4 1
	// WIDTH=2 9
	// WIDTH=16 121
}

// Run this from cron to end what crashed programs have left.
func ExampleClient_Reap() {
	client, err := gpudev.New(gpudev.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()

	ended, err := client.Reap(context.Background())
	for _, info := range ended {
		fmt.Println(info.EndReason)
	}
	if err != nil {
		log.Print(err)
	}
}

func ExampleSandbox_Exec() {
	ctx := context.Background()
	client := exampleClient()
	defer client.Close()
	sb, err := client.Reserve(ctx, gpudev.Spec{GPU: "cpu"})
	if err != nil {
		log.Panic(err)
	}
	defer sb.Cancel()

	result, err := sb.Exec(ctx, "echo epoch 1; exit 3")
	fmt.Print(result.Stdout)
	if exit, ok := errors.AsType[*gpudev.ExitError](err); ok {
		fmt.Println("exit code", exit.Code)
	}
	// Output:
	// epoch 1
	// exit code 3
}

func ExampleSandbox_Upload() {
	ctx := context.Background()
	client := exampleClient()
	defer client.Close()
	sb, err := client.Reserve(ctx, gpudev.Spec{GPU: "cpu"})
	if err != nil {
		log.Panic(err)
	}
	defer sb.Cancel()

	// The destination names the copy, and a second upload sends only what has changed.
	for range 2 {
		sent, err := sb.Upload(ctx, "go.mod", "project/")
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(sent.Files, "sent,", sent.Unchanged, "unchanged")
	}
	// Output:
	// 1 sent, 0 unchanged
	// 0 sent, 1 unchanged
}

// A job runs on without this connection, and Follow replays its output from the start.
func ExampleCmd_Spawn() {
	ctx := context.Background()
	client := exampleClient()
	defer client.Close()
	sb, err := client.Reserve(ctx, gpudev.Spec{GPU: "cpu"})
	if err != nil {
		log.Panic(err)
	}
	defer sb.Cancel()

	job, err := sb.Shell(ctx, "for epoch in 1 2; do echo epoch $epoch; done").Spawn()
	if err != nil {
		log.Panic(err)
	}
	if err := job.Follow(ctx, os.Stdout, os.Stderr); err != nil {
		log.Panic(err)
	}
	// Output:
	// epoch 1
	// epoch 2
}
