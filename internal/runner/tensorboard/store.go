package tensorboard

import (
	"bytes"
	"encoding/gob"
	"errors"
	"io/fs"
	"os"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state"
)

// saved is stored before its lines are appended, so that after a crash the append can be finished, and no line
// is ever taken back. It is a gob, since JSON would alter the names of files that are not UTF-8.
type saved struct {
	Progress progress
	Offset   int64 // of Lines in the local file
	Lines    []byte
}

func savedPath(path string) string { return path + ".place" }

// load returns the progress, and the size of the local file that goes with it.
func load(path string) (*progress, int64, error) {
	last := saved{Progress: progress{Files: map[string]*file{}, Streams: map[string]*stream{}, Names: map[series]string{}}}
	data, err := os.ReadFile(savedPath(path))
	if errors.Is(err, fs.ErrNotExist) {
		return &last.Progress, sizeOf(path), nil
	}
	if err != nil {
		return nil, 0, err
	}
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&last); err != nil {
		return nil, 0, errs.Errorf("%s is damaged: %w", savedPath(path), err)
	}
	if err := last.append(path); err != nil {
		return nil, 0, err
	}
	return &last.Progress, sizeOf(path), nil
}

func (s saved) commit(path string) error {
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(s); err != nil {
		return err
	}
	if err := state.WriteFile(savedPath(path), data.Bytes()); err != nil {
		return err
	}
	return s.append(path)
}

// append is safe to repeat.
func (s saved) append(path string) error {
	local, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = local.WriteAt(s.Lines, s.Offset)
	return errors.Join(err, local.Sync(), local.Close())
}

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}
