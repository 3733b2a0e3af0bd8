package runner

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/runner/pyentry"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// ReadEntry returns what the spec's folder shows of its entry. That is nothing for a command, or an entry on a disk.
func ReadEntry(spec Spec) (pyentry.Function, error) {
	dir, err := spec.SourceDir()
	if err != nil || dir == "" {
		return pyentry.Function{}, err
	}
	entry, err := spec.relativeEntry()
	if err != nil {
		return pyentry.Function{}, err
	}
	return readEntry(entry, func(file string) ([]byte, error) {
		name := filepath.Join(dir, file)
		info, err := os.Stat(name)
		if err != nil {
			return nil, errs.Invalid("for {RunSpec.Entry}, there is no %s in %s: %w", file, dir, errors.Unwrap(err)).Hint("check {RunSpec.Dir}")
		}
		if !info.Mode().IsRegular() || info.Size() > largestEntry {
			return nil, errs.Invalid("{RunSpec.Entry} names %s, which is not a Python file", name)
		}
		return os.ReadFile(name)
	})
}

// relativeEntry returns the entry with its file's path from the spec's folder, where that was given as absolute.
func (spec Spec) relativeEntry() (string, error) {
	file, function, err := pyentry.Split(spec.Entry)
	if err != nil || !filepath.IsAbs(file) {
		return spec.Entry, nil //nolint:nilerr // it is a command, or readEntry says what is wrong
	}
	dir, err := spec.SourceDir()
	if err != nil {
		return "", err
	}
	if relative := Holds(dir, file); dir != "" && relative != "" {
		return relative + "::" + function, nil
	}
	return "", errs.Invalid("{RunSpec.Entry} names %s, which is not in the folder that is sent", file).Hint("set {RunSpec.Dir} to a folder that holds it")
}

// largestEntry keeps a model's weights from being read as source.
const largestEntry = 64 << 20

func (r *Runner) readStoredEntry(entry string, code runstore.Code) (pyentry.Function, error) {
	return readEntry(entry, func(file string) ([]byte, error) {
		source, err := r.readStored(code, file)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, errs.Invalid("{RunSpec.Entry} names %s, which the stored code lacks", file).Hint("give {RunSpec.Dir} too")
		}
		return source, nil // damage is repaired, or reported, with that of the other files
	})
}

// readEntry takes a nil source for one that cannot be seen.
func readEntry(entry string, read func(file string) ([]byte, error)) (pyentry.Function, error) {
	if entry == "" {
		return pyentry.Function{}, nil
	}
	file, name, err := pyentry.Split(entry)
	if err == nil {
		file, err = WorkPath("RunSpec.Entry", file)
	}
	if err != nil {
		return pyentry.Function{}, err
	}
	source, err := read(file)
	if source == nil {
		return pyentry.Function{}, err
	}
	return pyentry.Read(source, file, name)
}

// withDeclared fills in what a spec leaves out. A count goes with the GPU that it was declared for.
func withDeclared(machine journal.MachineSpec, declared pyentry.Machine) journal.MachineSpec {
	if machine.GPU == "" {
		machine.GPU, machine.GPUCount = inheritGPUs(declared.GPU, declared.GPUCount, machine.GPUCount)
	}
	machine.Image, machine.Duration = cmp.Or(machine.Image, declared.Image), cmp.Or(machine.Duration, declared.Timeout)
	return machine
}

// inheritGPUs takes over a GPU and its count, unless the caller has given a count, which replaces those in the name too.
func inheritGPUs(gpu string, count, given int) (string, int) {
	if given == 0 {
		return gpu, count
	}
	return human.UncountedGPUs(gpu), given
}

// CheckEntry refuses what the plan's entry is sure to fail on, given a trial's variables or none.
// unused names those that it seems to have no use for.
func (p Planned) CheckEntry(variables map[string]string) (unused []string, _ error) {
	return p.entry.Check(p.Args, variables)
}
