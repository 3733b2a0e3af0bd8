package main

import (
	"cmp"
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/search"
)

type sweepFlags struct {
	workFlags
	sweep                       gpudev.SweepSpec
	space                       spaceFlags
	format                      resultFormat
	trialLimit                  gpudev.USD
	minimize, maximize          string
	stopEarly, showLogs, detach bool
}

func (f *sweepFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	f.space.register(cmd)
	flags.StringVar(&f.minimize, "minimize", "", "rank by this `metric`, lowest first (default: loss, if there is one)")
	flags.StringVar(&f.maximize, "maximize", "", "rank by this `metric`, highest first")
	flags.BoolVar(&f.stopEarly, "stop-early", false, "stop trials whose metric shows that they will not win")
	flags.Var(countFlag{&f.sweep.Parallel, 1}, "parallel", "how many trials run at once (default 4, rounded with --trial-gpus to fill whole machines)")
	flags.BoolVar(&f.sweep.Reuse, "reuse", false, "keep machines from trial to trial")
	flags.Var((*shareFlag)(&f.sweep.TrialGPUs), "trial-gpus", "each trial's share of a machine's GPUs, such as 1 or 0.25; implies --reuse")
	flags.Var((*limitFlag)(&f.trialLimit), "trial-max-spend", "the most that one trial may spend")
	flags.Var((*failuresFlag)(&f.sweep.MaxFailures), "max-failures", `end after this many failed trials, or "never" (default: if the first five all fail)`)
	flags.BoolVar(&f.sweep.RetryFailed, "retry-failed", false, "run the failed trials of the sweep of this --name again, with its stored code")
	flags.BoolVar(&f.sweep.KeepDisks, "keep-disks", false, "keep the trials' clones of the disk")
	flags.BoolVarP(&f.detach, "detach", "d", false, "print the sweep's name, which is made up unless you give one, and leave it running")
	flags.BoolVar(&f.showLogs, "logs", false, "show the trials' output, on stderr")
	f.format.register(cmd)
	f.workFlags.register(cmd)
	flags.Lookup("json").Usage = "print the results, or the quote, as JSON"
	flags.Lookup("name").Usage = "a `name`; given again, it resumes the sweep"
	flags.Lookup("disk").Usage = "the `name` of a disk, of which each trial gets a clone, or with --reuse each machine"
	flags.Lookup("duration").Usage = "end each trial after this long (default 24h)"
	flags.Lookup("max-spend").Usage = "the most that all trials together may spend"
}

func (f *sweepFlags) read(cmd *cobra.Command, args []string) error {
	typed := cmd.Flags().Changed
	switch {
	case f.minimize != "" && f.maximize != "":
		return usagef("--minimize and --maximize rule each other out")
	case f.sweep.RetryFailed && f.spec.Name == "":
		return usagef("--retry-failed needs the sweep's --name; `gpudev sweeps` lists them")
	case f.detach && f.showLogs && typed("logs"):
		return usagef("--detach and --logs rule each other out; `gpudev logs TRIAL` prints a trial's output")
	case f.detach && !f.quoteOnly && (f.format.asJSON && typed("json") || f.format.asCSV && typed("csv")):
		return usagef("--detach prints no results; give --json or --csv to `gpudev sweeps show NAME --wait`")
	}
	if err := cmp.Or(f.format.check(), f.space.read(cmd, args, &f.sweep)); err != nil {
		return err
	}
	if len(f.space.ranges) > 0 && f.sweep.MaxTrials == 0 && f.spec.MaxSpend == 0 {
		return usagef("a search over a --range needs an end: give --trials, --max-spend or both")
	}
	return f.workFlags.read(cmd, args)
}

// sweepSpec has no writers or callbacks.
func (f *sweepFlags) sweepSpec() gpudev.SweepSpec {
	spec := f.sweep
	spec.Run, spec.Name, spec.MaxSpend, spec.Metric = f.run, f.spec.Name, f.spec.MaxSpend, cmp.Or(f.minimize, f.maximize)
	spec.Run.Spec = f.spec
	spec.Run.Spec.Name, spec.Run.Spec.MaxSpend = "", f.trialLimit
	if f.declaredImage {
		spec.Run.Spec.Image = "" // a resumed sweep takes that of its stored code
	}
	if f.maximize != "" {
		spec.Order = gpudev.HighestFirst
	}
	if f.stopEarly {
		spec.Stopper = search.Adaptive()
	}
	return spec
}

// shareFlag is a number of GPUs, or a part of one.
type shareFlag float64

func (f *shareFlag) Type() string { return "share" }

func (f *shareFlag) String() string { return strconv.FormatFloat(float64(*f), 'g', -1, 64) }

func (f *shareFlag) Set(text string) error {
	above, below, isFraction := strings.Cut(text, "/")
	share, err := strconv.ParseFloat(strings.TrimSpace(above), 64)
	if isFraction && err == nil {
		var parts float64
		parts, err = strconv.ParseFloat(strings.TrimSpace(below), 64)
		share /= parts
	}
	if err != nil || share <= 0 || math.IsNaN(share) || math.IsInf(share, 0) {
		return errors.New("write a number of GPUs, such as 2, or a part of one, such as 0.25 or 1/3")
	}
	*f = shareFlag(share)
	return nil
}

// failuresFlag is SweepSpec.MaxFailures. It refuses 0, which reads both as "none" and as "no limit".
type failuresFlag int

func (f *failuresFlag) Type() string { return "number" }

func (f *failuresFlag) String() string { return strconv.Itoa(int(*f)) }

func (f *failuresFlag) Set(text string) error {
	number, err := strconv.Atoi(fold(text))
	if fold(text) == "never" {
		number, err = -1, nil
	}
	if err != nil || number == 0 {
		return errors.New("write 1 to end at the first failure, a larger number, or never")
	}
	*f = failuresFlag(number)
	return nil
}
