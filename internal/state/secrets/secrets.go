// Package secrets keeps named values in the state folder, each in secrets/<name> with mode 0600.
package secrets

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state"
)

// MaxSize is well under what Linux allows one variable.
const MaxSize = 64 << 10

// Store is the secrets of one state folder. No error of its holds a value, nor a name that might be one.
type Store struct{ dir string }

// Open touches nothing.
func Open(stateDir string) Store { return Store{filepath.Join(stateDir, "secrets")} }

// Info describes a secret.
type Info struct {
	Name  string
	SetAt time.Time
}

var nameForm = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,127}$`)

func checkName(name string) error {
	if !nameForm.MatchString(name) {
		return errs.Invalid(`a secret's name is that of a variable: up to 128 letters, digits and "_", and no digit first`).Hint("give the name alone, without the value")
	}
	return nil
}

// List sorts by name.
func (s Store) List() (all []Info, _ error) {
	files, err := os.ReadDir(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, file := range files {
		if info, err := file.Info(); err == nil && nameForm.MatchString(file.Name()) {
			all = append(all, Info{file.Name(), info.ModTime()})
		}
	}
	return all, err
}

// Set adds or replaces a secret.
func (s Store) Set(name, value string) error {
	if err := checkName(name); err != nil {
		return err
	}
	all, err := s.List()
	// Not every file system tells letter case apart.
	twin := slices.IndexFunc(all, func(other Info) bool { return other.Name != name && strings.EqualFold(other.Name, name) })
	switch {
	case err != nil:
		return err
	case twin >= 0:
		return errs.Invalid("secret %s differs from %s only by case", name, all[twin].Name).Hint("delete that one first")
	case strings.TrimSpace(value) == "":
		return errs.Invalid("the value for secret %s is empty", name)
	case len(value) > MaxSize:
		return errs.Invalid("the value for secret %s is over 64 KiB", name)
	case strings.ContainsRune(value, 0):
		return errs.Invalid("the value for secret %s holds a NUL byte, which no variable can", name).Hint("encode it, say in base64")
	}
	if err := state.WriteFile(filepath.Join(s.dir, name), []byte(value)); err != nil {
		return err
	}
	state.SyncDir(s.dir)
	return nil
}

// path finds a secret by its exact name.
func (s Store) path(name string) (string, error) {
	if err := checkName(name); err != nil {
		return "", err
	}
	all, err := s.List()
	if err == nil && !slices.ContainsFunc(all, func(other Info) bool { return other.Name == name }) {
		err = errs.Errorf("%w: there is no secret %s", errs.ErrNotFound, name)
	}
	return filepath.Join(s.dir, name), err
}

// Get returns a value, or errs.ErrNotFound.
func (s Store) Get(name string) (string, error) {
	path, err := s.path(name)
	if err != nil {
		return "", err
	}
	value, err := os.ReadFile(path)
	return string(value), err
}

// Delete removes a secret, or returns errs.ErrNotFound.
func (s Store) Delete(name string) error {
	path, err := s.path(name)
	if err != nil {
		return err
	}
	return os.Remove(path)
}
