package state

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

// Format is the version of the folder's layout that this code writes. It reads the earlier ones too.
const Format = 2

const formatFile = "format"

// CheckFormat says why no new machine may be recorded in an opened folder, if none may.
func CheckFormat(dir string) error {
	path := filepath.Join(dir, formatFile)
	switch format, err := readFormat(path); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return errs.Invalid("%s is damaged (%v), so machines can be ended but not started", path, err).
			Hint("if this is gpudev's folder and no newer gpudev has used it, delete that file, and a new one is made")
	case format > Format:
		return tooNew(dir, format)
	}
	return nil
}

func readFormat(path string) (int, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	format, err := strconv.Atoi(string(bytes.TrimSpace(human.Decode(text))))
	if err != nil || format < 1 {
		return 0, errors.New("it holds no format version")
	}
	return format, nil
}

func writeFormat(path string) error { return WriteFile(path, fmt.Appendln(nil, Format)) }

func tooNew(dir string, format int) error {
	return errs.Errorf("%s has format %d and this gpudev reads up to %d", dir, format, Format).Hint("upgrade gpudev")
}
