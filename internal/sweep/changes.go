package sweep

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// binds reports whether a run may have results in the sweep's table, so that later trials must match it.
func binds(record *runstore.Record) bool { return !record.Ended() || len(record.Attempts) > 0 }

// checkSame refuses a sweep that would not compute what one of its earlier runs did. t has no name if it is no longer listed.
func (s *sweep) checkSame(record *runstore.Record, t *trial) error {
	was, now := record.Plan, s.plan
	var changes []errs.Text
	note := func(differs bool, format string, args ...any) {
		if differs {
			changes = append(changes, errs.Sprintf(format, args...))
		}
	}
	note(was.Command != now.Command || was.Entry != now.Entry, "the command was %.200q, and is now %.200q", cmp.Or(was.Entry, was.Command), cmp.Or(now.Entry, now.Command))
	note((was.Dir == "") != (now.Dir == ""), "{RunSpec.Dir} was %q, and is now %q", was.Dir, now.Dir)
	note(!slices.Equal(asSet(was.Outputs), asSet(now.Outputs)), "{RunSpec.Outputs} was %q, and is now %q", was.Outputs, now.Outputs)
	note(was.Checkpoint != now.Checkpoint, "{RunSpec.Checkpoint} was %q, and is now %q", was.Checkpoint, now.Checkpoint)
	note(record.EnvSalt != "" && !slices.Equal(was.Secrets, now.Secrets), "{RunSpec.Secrets} was %q, and is now %q", was.Secrets, now.Secrets)
	note(was.Setup != now.Setup, "{RunSpec.Setup} was %.200q, and is now %.200q", was.Setup, now.Setup)
	for _, name := range asSet(slices.AppendSeq(slices.Collect(maps.Keys(was.Inputs)), maps.Keys(now.Inputs))) {
		note(was.Inputs[name].Digest != now.Inputs[name].Digest, "%s of {RunSpec.Inputs} is not what it was", name)
	}
	changes = append(changes, differences(errs.Sprintf("{RunSpec.Args}"), was.Args, now.Args)...)
	if t.Name != "" {
		changes = append(changes, differences(errs.Plain("trial "+t.Name), record.Params, t.Env)...)
	}
	env := runner.CompareEnv(record, s.spec.Run.Env)
	note(env.Changed != nil, "{RunSpec.Env} has another value for %s", strings.Join(env.Changed, ", "))
	note(env.Added != nil, "{RunSpec.Env} now has %s", strings.Join(env.Added, ", "))
	note(env.Missing != nil, "{RunSpec.Env} lacks %s", strings.Join(env.Missing, ", "))
	if len(changes) == 0 {
		return nil
	}
	text := changes[0]
	for _, change := range changes[1:] {
		text = errs.Sprintf("%v; %v", text, change)
	}
	hint := errs.Sprintf("give the same again, or choose a new {SweepSpec.Name}")
	if env.Changed != nil {
		hint = errs.Sprintf("%v. A key that gets replaced belongs in {RunSpec.Secrets}", hint)
	}
	return errs.Invalid("it differs from its earlier trials: %v", text).Hint("%v", hint)
}

func asSet(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

// differences quotes values, so it is not for the template's variables.
func differences(owner errs.Text, was, now map[string]string) (changes []errs.Text) {
	for _, name := range asSet(slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(now))) {
		before, had := was[name]
		switch after, has := now[name]; {
		case !had:
			changes = append(changes, errs.Sprintf("%v now has %s", owner, name))
		case !has:
			changes = append(changes, errs.Sprintf("%v lacks %s", owner, name))
		case before != string([]rune(after)): // mended, as JSON has stored it
			changes = append(changes, errs.Sprintf("%s of %v was %.80q, and is now %.80q", name, owner, before, after))
		}
	}
	return changes
}
