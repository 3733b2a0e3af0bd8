package main

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

const defaultRunDuration = day

// showDefaultDuration leaves the value 0, since a run that names no duration holds only an hour of the limits at a time.
func showDefaultDuration(cmd *cobra.Command) {
	cmd.Flag("duration").DefValue = formatDuration(defaultRunDuration)
}

// runOrder is what to quote for a run, whose default duration is longer than a sandbox's.
func runOrder(spec gpudev.Spec, detach, asJSON bool) order {
	spec.Duration, spec.Detach = cmp.Or(spec.Duration, defaultRunDuration), detach
	return order{spec: spec, asJSON: asJSON}
}

// workFlags describe what to run, for run and sweep.
type workFlags struct {
	machineFlags
	env      envFlags
	run      gpudev.RunSpec
	args     []string
	inputs   []string
	setup    []string
	noUpload bool

	declaredImage   bool // by the entry
	inheritsOutputs bool // from the run that it repeats
}

func (f *workFlags) register(cmd *cobra.Command) {
	f.machineFlags.register(cmd)
	f.env.register(cmd)
	f.run.Restarts = 3
	flags := cmd.Flags()
	flags.StringArrayVar(&f.run.Secrets, "secret", nil, "pass on the secret of this `name` as a variable; repeatable")
	flags.StringArrayVar(&f.args, "arg", nil, "give the function's parameter a value, as `NAME=VALUE`; repeatable")
	flags.StringVar(&f.run.Dir, "dir", ".", "the code's `folder`")
	flags.BoolVar(&f.noUpload, "no-upload", false, "upload nothing, and work in the home folder")
	flags.StringArrayVar(&f.setup, "setup", nil, "a shell `line` to run before the program, once for each machine. Several run in order, in one shell. Their files last, and their variables do not")
	flags.StringArrayVar(&f.inputs, "input", nil, "send a file, a folder, model:NAME@3 or storage:NAME once for each machine, as `PATH=SOURCE`; repeatable")
	flags.StringArrayVarP(&f.run.Outputs, "output", "o", nil, "fetch this `path`, or a pattern such as 'out/*.pt', at the end, however the run ends; repeatable")
	flags.StringVar(&f.run.Checkpoint, "checkpoint", "", "copy this `folder`'s whole saves here, and restore them after a preemption")
	flags.Var((*durationFlag)(&f.run.CheckpointEvery), "checkpoint-every", "copy a save once it has been at rest this long (default 10s)")
	flags.Var((*durationFlag)(&f.run.StopGrace), "stop-grace", "give a stopped program this long to save (default 30s)")
	flags.Var((*durationFlag)(&f.run.FetchMargin), "fetch-margin", "stop the program this long before a limit, to fetch the outputs (default up to 5m)")
	flags.StringVar(&f.run.OutputDir, "output-dir", "", "the `folder` for the outputs and the checkpoint (default: a new one in ./"+outputsFolder+"; with a bucket, none)")
	flags.Var(countFlag{&f.run.Restarts, 0}, "restarts", "how many preempted machines to replace")
	flags.Var((*durationFlag)(&f.run.CollectWithin), "collect-within", "keep the machine this long if nobody collects the run (default: as long as it ran, at least 1h)")
	cmd.Annotations = wrapping
}

// wrapping marks the commands that take another program's command line.
var wrapping = map[string]string{"wraps": "a command"}

func wrapsCommand(cmd *cobra.Command) bool { return cmd.Annotations["wraps"] != "" }

// read fills in f.run, but for its machine, from the arguments and the variables.
func (f *workFlags) read(cmd *cobra.Command, args []string) (err error) {
	if f.noUpload && cmd.Flags().Changed("dir") {
		return usagef("--dir and --no-upload rule each other out")
	}
	if f.noUpload {
		f.run.Dir = ""
	}
	if f.run.Restarts == 0 {
		f.run.Restarts = -1
	}
	if len(args) > 0 && f.isEntry(args[0]) {
		err = f.readEntry(args)
	} else {
		err = f.readCommand(cmd, args)
		if !cmd.Flags().Changed("arg") {
			f.args = nil // those of gpudev.toml are for its entries
		}
	}
	if err != nil {
		return err
	}
	f.run.Setup = setupLine(f.setup)
	return cmp.Or(f.readInputs(), f.readVariables())
}

// setupLine runs lines in one shell, up to the first that fails. eval keeps a comment
// or a last & within its line, and && would switch off a line's own set -e.
func setupLine(lines []string) string {
	if len(lines) == 1 {
		return lines[0]
	}
	steps := make([]string, len(lines))
	for i, line := range lines {
		steps[i] = "eval " + quoteWord(line)
	}
	return strings.Join(steps, "; (exit $?) || exit; ")
}

func (f *workFlags) readInputs() error {
	for _, entry := range f.inputs {
		path, source, err := parseInput(entry)
		if err != nil {
			return err
		}
		if _, twice := f.run.Inputs[path]; twice {
			return usagef("--input has %.80q twice", path)
		}
		if f.run.Inputs == nil {
			f.run.Inputs = map[string]string{}
		}
		f.run.Inputs[path] = source
	}
	return nil
}

// parseInput expands ~/ in the source, as most shells do not after an =.
func parseInput(entry string) (path, source string, _ error) {
	path, source, _ = strings.Cut(entry, "=")
	if path == "" || source == "" {
		return "", "", usagef("--input %.80q is not PATH=SOURCE, as in data=../datasets/cifar; PATH is where the program finds it", entry)
	}
	if rest, inHome := strings.CutPrefix(source, "~/"); inHome {
		home, err := os.UserHomeDir()
		return path, filepath.Join(home, rest), err
	}
	return path, source, nil
}

func (f *workFlags) readVariables() (err error) {
	f.run.Args, f.run.Withhold = map[string]string{}, slices.Concat(f.env.files, f.env.projectFiles)
	for _, arg := range f.args {
		name, value, found := strings.Cut(arg, "=")
		if !found || name == "" {
			return usagef("--arg %.80q is not NAME=VALUE", arg)
		}
		f.run.Args[name] = value
	}
	for i, name := range f.run.Secrets {
		if !variableName.MatchString(name) {
			return usagef("--secret number %d is not a name alone; `gpudev secrets set NAME` stores the value", i+1)
		}
	}
	f.run.Env, err = f.env.read()
	// An env file often has the same variable, and a secret is the more deliberate of the two.
	for _, name := range f.run.Secrets {
		if !f.env.typed(name) {
			delete(f.run.Env, name)
		}
	}
	return err
}

// declare lets the entry's decorator win over gpudev.toml and the defaults, but not over a typed flag.
func (a *app) declare(cmd *cobra.Command, f *workFlags) error {
	if f.run.Entry == "" || f.run.Dir == "" {
		return nil
	}
	client, err := a.open()
	if err != nil {
		return err
	}
	declared, err := client.DeclaredSpec(f.run.Dir, f.run.Entry)
	wins := func(flag, field string, set bool) bool {
		if set = set && !cmd.Flags().Changed(flag); set {
			a.names[field] = "--" + flag + " (declared by " + f.run.Entry + ")"
		}
		return set
	}
	if wins("gpu", "Spec.GPU", declared.GPU != "") {
		f.spec.GPU = declared.GPU
		if wins("gpu-count", "Spec.GPUCount", declared.GPUCount != 0 || human.CountsGPUs(declared.GPU)) {
			f.spec.GPUCount = declared.GPUCount
		} else {
			f.spec.GPU = human.UncountedGPUs(declared.GPU)
		}
	}
	if wins("image", "Spec.Image", declared.Image != "") {
		f.spec.Image, f.declaredImage = declared.Image, true
	}
	if wins("duration", "Spec.Duration", declared.Duration != 0) {
		f.spec.Duration = declared.Duration
	}
	return errors.Join(err, a.closeClient()) // the next one has the new names
}

// isEntry is false for a shell line such as "pytest a.py::test".
func (f *workFlags) isEntry(arg string) bool {
	file, _, found := strings.Cut(arg, "::")
	return found && (!strings.ContainsAny(file, " \t\n") || exists(filepath.Join(f.run.Dir, file)))
}

func (f *workFlags) readEntry(args []string) error {
	f.run.Entry = args[0]
	file, _, _ := strings.Cut(args[0], "::")
	switch {
	case len(args) > 1:
		return usagef("%s takes no arguments; pass settings with --arg NAME=VALUE, or run a command after --", args[0])
	case f.noUpload && f.spec.Disk == "":
		return usagef("with --no-upload, %s has to be on a --disk", file)
	}
	return nil
}

var bareScript = regexp.MustCompile(`^[\w.-]+\.py$`)

func (f *workFlags) readCommand(cmd *cobra.Command, args []string) error {
	if err := checkCommand(args, cmd.ArgsLenAtDash() == cmd.Flags().NArg()-len(args)); err != nil {
		return err
	}
	if bareScript.MatchString(args[0]) {
		return usagef("%[1]s is no command; write %[1]s::FUNCTION, or -- python %[1]s", args[0])
	}
	f.run.Command = shellLine(args)
	return nil
}

// checkCommand wants -- before several words, or some of them could be taken for gpudev's flags.
func checkCommand(words []string, afterDash bool) error {
	switch {
	case len(words) == 0 || strings.TrimSpace(words[0]) == "":
		return usagef("say what to run, as in: -- python train.py")
	case len(words) > 1 && !afterDash:
		return usagef("put -- before a command that has arguments, and gpudev's flags before the --")
	}
	return nil
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// shellLine keeps several words literal. One word is a shell line already.
func shellLine(words []string) string {
	if len(words) == 1 {
		return words[0]
	}
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = quoteWord(word)
	}
	if quoted[0] == words[0] && strings.Contains(words[0], "=") {
		quoted[0] = "'" + words[0] + "'" // or it would set a variable
	}
	return strings.Join(quoted, " ")
}

func quoteWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
