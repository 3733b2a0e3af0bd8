package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev"
)

const outputsFolder = "gpudev-outputs"

var unfitForFolder = regexp.MustCompile(`[^\pL\pN_=,-]+`)

// placeOutputs gives the outputs a folder of their own, so that no run replaces
// another's. tidy removes it again if it is empty. With a bucket they need none.
func (f *workFlags) placeOutputs() (tidy func(), err error) {
	hasBucket := strings.TrimSpace(os.Getenv(storeVariable)) != ""
	if hasBucket || f.run.OutputDir != "" || len(f.run.Outputs) == 0 && f.run.Checkpoint == "" && !f.inheritsOutputs {
		return func() {}, nil
	}
	name := time.Now().Format("2006-01-02_150405")
	if f.spec.Name != "" {
		name += "_" + unfitForFolder.ReplaceAllString(f.spec.Name, "-")
	}
	if f.run.OutputDir, err = newOutputFolder(name); err != nil {
		return nil, fmt.Errorf("make a folder for the outputs (--output-dir sets another): %w", err)
	}
	return func() { _ = os.Remove(f.run.OutputDir) }, nil
}

func newOutputFolder(name string) (string, error) {
	if err := os.MkdirAll(outputsFolder, 0o777); err != nil {
		return "", err
	}
	// This keeps earlier outputs out of later uploads, and out of git.
	if ignore := filepath.Join(outputsFolder, ".gitignore"); !exists(ignore) {
		if err := os.WriteFile(ignore, []byte("*\n"), 0o666); err != nil {
			return "", err
		}
	}
	path := filepath.Join(outputsFolder, name)
	for n := 2; ; n++ {
		if err := os.Mkdir(path, 0o777); !errors.Is(err, fs.ErrExist) {
			return path, err
		}
		path = filepath.Join(outputsFolder, fmt.Sprintf("%s_%d", name, n))
	}
}

// sayFolder names a folder, unless nothing has arrived in it.
func (a *app) sayFolder(dir string) {
	if entries, _ := os.ReadDir(dir); len(entries) == 0 {
		return
	}
	if here, err := os.Getwd(); err == nil {
		if relative, err := filepath.Rel(here, dir); err == nil && filepath.IsLocal(relative) {
			dir = relative
		}
	}
	a.say("Outputs: %s", dir)
}

// sayOutputs names the places that have a run's files.
func (a *app) sayOutputs(result gpudev.RunResult) {
	a.sayFolder(result.OutputDir)
	switch {
	case result.Stored == "":
	case result.OutputDir != "":
		a.say("In the store: %s", result.Stored)
	default:
		a.say("Outputs: %[1]s in the store; `gpudev storage get %[1]s DIR` fetches them.", result.Stored)
	}
}

// sayStoredTrials names the first of some ranked trials that has files in a bucket.
func (a *app) sayStoredTrials(ranked []gpudev.RunResult) {
	if at := slices.IndexFunc(ranked, func(r gpudev.RunResult) bool { return r.Stored != "" }); at >= 0 {
		a.say("Outputs: runs/RUN in the store, for each trial's run; `gpudev storage get %s DIR` fetches those of %s.", ranked[at].Stored, ranked[at].Name)
	}
}
