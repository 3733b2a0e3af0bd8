package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

// group is some rows of the tables, which -rows picks by name.
type group struct {
	name    string
	measure func(*rig) error
}

var groups = []group{
	{"scale-output", (*rig).scaleOutput},
	{"scale-script", (*rig).scaleScript},
	{"exec", (*rig).oneCommand},
	{"burst", (*rig).burst},
	{"file", (*rig).largeFile},
	{"tree", (*rig).sourceTree},
	{"again", (*rig).treeAgain},
	{"slim", (*rig).slimTree},
	{"slim-file", (*rig).slimFile},
	{"rate", (*rig).lineRate},
	{"busy", (*rig).commandDuringTransfer},
	{"local", (*rig).localSandbox},
	{"clone", (*rig).localClone},
	{"gap", (*rig).trialGap},
	{"share", (*rig).sharedCard},
	{"store-file", (*rig).storeFile},
	{"store-tree", (*rig).storeTree},
	{"store-again", (*rig).storeAgain},
	{"scale-file", (*rig).scaleFile},
	{"scale-tree", (*rig).scaleTree},
}

func main() {
	if role := os.Getenv(roleVariable); role != "" {
		os.Exit(exitCode(playRole(role)))
	}
	var names []string
	for _, g := range groups {
		names = append(names, g.name)
	}
	rows := flag.String("rows", strings.Join(names, ","), "the `groups` of rows to measure")
	repeats := flag.Int("n", 3, "repetitions of each measurement; quick ones get ten times as many")
	shrink := flag.Int("shrink", 1, "divide the sizes of the store's rows by `n`, for a quick check")
	profile := flag.String("cpuprofile", "", "write the client's CPU profile to `file`")
	flag.Parse()

	wanted := strings.Split(*rows, ",")
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			os.Exit(exitCode(fmt.Errorf("-rows has no group %q; choose from %s", name, strings.Join(names, ","))))
		}
	}
	if *repeats < 1 || *shrink < 1 || flag.NArg() > 0 {
		os.Exit(exitCode(errors.New("usage: bench [-rows group,...] [-n repetitions, at least 1] [-shrink n, at least 1] [-cpuprofile file]")))
	}
	os.Exit(testkit.Isolated(func() int { return exitCode(run(wanted, *repeats, *shrink, *profile)) }))
}

func exitCode(err error) int {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		return 1
	}
	return 0
}

// run fails on a wrong result, not on a missed target.
func run(wanted []string, repeats, shrink int, profile string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	r := &rig{ctx: ctx, repeats: repeats, shrink: shrink}
	defer r.close()
	if err := r.start(sshd.Config{}); err != nil {
		return err
	}
	if profile != "" {
		file, err := os.Create(profile)
		if err != nil {
			return err
		}
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	defer r.report.print(os.Stdout)
	for _, g := range groups {
		if slices.Contains(wanted, g.name) {
			fmt.Fprintln(os.Stderr, time.Now().Format(time.TimeOnly), "measuring", g.name)
			if err := g.measure(r); err != nil {
				return fmt.Errorf("%s: %w", g.name, err)
			}
		}
	}
	return nil
}
