// Package state keeps the state folder, which many processes share and any of
// them may leave at any moment.
package state

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

// Format is the version of the folder's layout that this code reads and writes.
const Format = 1

// Open makes the state folder ready and returns its absolute path. An empty
// dir means $GPUDEV_STATE_DIR, else the user's state folder.
func Open(dir string) (string, error) {
	dir, err := locate(dir)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "format")
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := makePrivate(dir); err != nil {
			return "", err
		}
		return dir, WriteFile(path, fmt.Appendln(nil, Format))
	}
	if err != nil {
		return "", err
	}
	switch format, err := strconv.Atoi(string(bytes.TrimSpace(human.Decode(text)))); {
	case err != nil || format < 1:
		return "", errs.Errorf("%s holds no format version: is this gpudev's folder?", path)
	case format > Format:
		return "", errs.Errorf("%s has format %d and this gpudev reads up to %d", dir, format, Format).Hint("upgrade gpudev")
	}
	return dir, nil
}

// makePrivate leaves a folder that has other uses, such as /tmp, as it is. What is written in it is private by itself.
func makePrivate(dir string) error {
	if files, err := os.ReadDir(dir); err != nil || len(files) > 0 {
		return err
	}
	return os.Chmod(dir, 0o700)
}

func locate(dir string) (string, error) {
	if dir == "" {
		dir = os.Getenv("GPUDEV_STATE_DIR")
	}
	if dir == "" {
		dir = defaultDir()
	}
	if rest, found := strings.CutPrefix(filepath.ToSlash(dir)+"/", "~/"); found {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		dir = filepath.Join(home, rest)
	}
	return filepath.Abs(dir)
}

func defaultDir() string {
	if base := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "gpudev")
	}
	if base := os.Getenv("LocalAppData"); runtime.GOOS == "windows" && base != "" {
		return filepath.Join(base, "gpudev")
	}
	return "~/.local/state/gpudev"
}
