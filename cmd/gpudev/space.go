package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/search"
)

// defaultSeed is fixed, so that a search that is resumed goes on as it would have.
const defaultSeed = 1

// spaceFlags say which trials a sweep makes.
type spaceFlags struct {
	axes, ranges []string
	trials       int
	seed         uint64
}

func (f *spaceFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.axes, "grid", nil, "a variable and its values, as `NAME=A,B,C`; see \"gpudev help grids\"; repeatable")
	flags.StringArrayVar(&f.ranges, "range", nil, "a variable to search, as `NAME=RANGE`, where that is log:1e-5:1e-1, uniform:0:1 or int:1:8; repeatable")
	flags.Var(countFlag{&f.trials, 1}, "trials", "search the --range and --grid values with this many trials")
	flags.Uint64Var(&f.seed, "seed", defaultSeed, "the `number` that a search's random choices follow from")
}

// read gives spec its trials, or its sampler.
func (f *spaceFlags) read(cmd *cobra.Command, args []string, spec *gpudev.SweepSpec) error {
	if len(f.axes)+len(f.ranges) == 0 {
		return usagef("a sweep needs a --grid or a --range, such as --grid LR=0.01,0.001")
	}
	if cmd.ArgsLenAtDash() != 0 {
		if err := checkStrayValues(f.axes, args); err != nil {
			return err
		}
	}
	axes, err := parseAxes(f.axes)
	if err != nil {
		return err
	}
	if len(f.ranges) > 0 || f.trials > 0 {
		space, err := parseSpace(axes, f.ranges)
		if err == nil {
			spec.Sampler, spec.MaxTrials = search.Bayes(space, f.seed), f.trials
		}
		return err
	}
	if cmd.Flags().Changed("seed") {
		return usagef("--seed is for a search, with --range or --trials; to give the program a seed, write --grid SEED=%d", f.seed)
	}
	if spec.Trials = gpudev.Grid(axes); spec.Trials == nil {
		return usagef("--grid gives over 100,000 trials; take fewer values, or search them with --trials")
	}
	return nil
}

func (f *spaceFlags) variables() (names []string) {
	for _, entry := range slices.Concat(f.axes, f.ranges) {
		name, _, _ := strings.Cut(entry, "=")
		names = append(names, strings.TrimSpace(name))
	}
	return names
}

// parseSpace reads the values of --range, and adds the axes as choices.
func parseSpace(axes map[string][]string, ranges []string) (search.Space, error) {
	space := search.Space{}
	for name, values := range axes {
		space[name] = search.Choice(values...)
	}
	for _, entry := range ranges {
		name, text, _ := strings.Cut(entry, "=")
		name = strings.TrimSpace(name)
		if !gridName.MatchString(name) {
			return nil, usagef("--range %.80q is not NAME=log:1e-5:1e-1; %s", entry, gridNameRule)
		}
		if _, twice := space[name]; twice {
			return nil, usagef("%s is in --range or --grid twice; give it once", name)
		}
		var err error
		if space[name], err = search.ParseRange(strings.TrimSpace(text)); err != nil {
			return nil, usagef("--range %s: %w", name, err)
		}
	}
	if err := space.Validate(); err != nil {
		return nil, usageError{err}
	}
	return space, nil
}
