package filesync

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"io/fs"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const maxWhole = 1 << 30

// Files in /proc claim to be empty, and those in /sys claim the size of a page.
var virtualSizes = []int64{0, 4 << 10, 16 << 10, 64 << 10}

// reading is one pass over a whole file.
type reading struct {
	now    int64
	before *entry
	data   []byte
	after  stamp
}

// ReadFile returns one file of the sandbox, of at most 1 GiB.
func (s *Syncer) ReadFile(ctx context.Context, name string) (data []byte, err error) {
	if err := CheckPath("remote", name); err != nil {
		return nil, err
	}
	t := s.newTransfer(Options{})
	err = t.persist(ctx, name, func(there place, v *visit) error {
		file := v.at(there.path)
		first, err := file.readWhole(ctx)
		if err != nil {
			return err
		}
		// What /proc and /sys serve is made anew for each reading, whatever their sizes say.
		virtual := slices.Contains(virtualSizes, first.before.size) && first.before.size != int64(len(first.data))
		if !virtual && int64(len(first.data)) < first.before.size {
			return errs.Errorf("%s %w, or the sandbox sent only part of it", there.path, ErrChanged)
		}
		if first.after == first.before.stamp && (virtual || !first.after.fresh(first.now)) {
			data = first.data
			return nil
		}
		again, err := file.readWhole(ctx)
		if err != nil {
			return err
		}
		steady := again.after == first.before.stamp && len(again.data) == len(first.data)
		isLog := t.restarts >= restartsBeforeLogs && again.after.grewFrom(first.before.stamp)
		if !steady && !isLog || !bytes.HasPrefix(again.data, first.data) {
			return errs.Errorf("%s %w; read it when its writer is done", there.path, ErrChanged)
		}
		data = first.data
		return nil
	})
	return data, err
}

func checkWhole(name string, e *entry) error {
	switch {
	case e.kind == symlink:
		return &fs.PathError{Op: "read", Path: name, Err: fs.ErrNotExist}
	case e.kind != regular:
		return errs.Invalid("%s is not a regular file; Download copies a folder", name)
	case e.size > maxWhole:
		return errs.Invalid("%s is larger than 1 GiB", name).Hint("use Download")
	}
	return nil
}

func readAll(name string, r io.Reader, expected int64) ([]byte, error) {
	const room = 2 * maxPath // for a record after the data
	data := bytes.NewBuffer(make([]byte, 0, expected+room))
	n, err := data.ReadFrom(io.LimitReader(r, maxWhole+2*room))
	return data.Bytes(), cmp.Or(err, checkWhole(name, &entry{kind: regular, stamp: stamp{size: n - room}}))
}
