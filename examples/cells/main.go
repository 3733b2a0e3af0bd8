// Cells uses one sandbox over several runs of a program, as a notebook's cells
// share a kernel. The sandbox is detached, so it lives until it is stopped or
// its time is up.
//
//	go run ./examples/cells start
//	go run ./examples/cells run 'echo 41 > answer'
//	go run ./examples/cells run 'echo $(( $(cat answer) + 1 ))'
//	go run ./examples/cells stop
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/gpudev-go/gpudev"
)

var (
	name     = flag.String("name", "cells", "the sandbox's name")
	gpu      = flag.String("gpu", "", "GPU `type`, such as h100 (default: the provider's own)")
	duration = flag.Duration("duration", 30*time.Minute, "how long the sandbox lives unless it is stopped")
)

func main() {
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: cells [flags] start | run 'shell line' | stop")
		flag.PrintDefaults()
	}
	flag.Parse()
	words := map[string]int{"start": 1, "run": 2, "stop": 1}
	if want, known := words[flag.Arg(0)]; !known || flag.NArg() != want {
		flag.Usage()
		os.Exit(2)
	}
	err := cell(flag.Arg(0), flag.Arg(1))
	if exit := new(gpudev.ExitError); errors.As(err, &exit) && exit.Code > 0 {
		os.Exit(exit.Code)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "cells:", err)
		os.Exit(1)
	}
}

func cell(verb, line string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	client, err := gpudev.New(gpudev.Config{OnEvent: gpudev.Progress(os.Stderr)})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.Close()) }()

	var sb *gpudev.Sandbox
	if verb == "start" {
		sb, err = client.GetOrReserve(ctx, gpudev.Spec{Name: *name, GPU: *gpu, Duration: *duration})
	} else if sb, err = client.Get(ctx, *name); errors.Is(err, gpudev.ErrNotFound) {
		return fmt.Errorf("no sandbox is called %q: run `cells start` first", *name)
	}
	if err != nil {
		return err
	}

	switch verb {
	case "run":
		cmd := sb.Shell(ctx, line)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		return cmd.Run()
	case "stop":
		return sb.Cancel()
	}
	fmt.Printf("%s is yours until %s\n", sb.ID(), sb.Info().ExpiresAt.Local().Format(time.Kitchen))
	return nil
}
