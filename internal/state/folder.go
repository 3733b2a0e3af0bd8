// Package state keeps the state folder, which many processes share and any of
// them may leave at any moment: a file is replaced whole, and a lock ends with
// its process. It holds no provider's key.
//
//	format                          the layout's version: see Format
//	id_ed25519                      the login key
//	journal/live, journal/ended     reservations, until their end is confirmed and for 90 days after
//	journal/owners, journal/locks   clients' signs of life, and turns at changing an entry or taking a name
//	runs, sweeps                    their records
//	store, secrets                  the runs' code and secrets
//	limits, usage                   running totals, and the history of what was spent
//	transfers                       what lets a transfer skip unchanged files
//	bad-hosts                       hosts that failed within a day
//	<provider>                      that provider's own files, such as local disks
package state

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// Open makes the state folder ready and returns its absolute path. An empty
// dir means $GPUDEV_STATE_DIR, else the user's state folder. A damaged format file
// is left as it is and is no error, so that machines can still be ended: see CheckFormat.
func Open(dir string) (string, error) {
	dir, err := locate(dir)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	path := filepath.Join(dir, formatFile)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := makePrivate(dir); err != nil {
			return "", err
		}
		return dir, writeFormat(path)
	} else if err != nil {
		return "", err
	}
	switch format, damage := readFormat(path); {
	case damage != nil:
	case format > Format:
		return "", tooNew(dir, format)
	case format < Format:
		_ = writeFormat(path) // machines must be ended from a full or read-only disk too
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
