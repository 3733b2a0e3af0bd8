package artifact

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/blob"
)

const (
	// sweepTries bounds the looks of one sweep. Whoever has spoilt the last one by a delete sweeps next.
	sweepTries = 5
	// keptTombstones bounds those of a checkpoint, which gets thousands of versions a day from one writer.
	keptTombstones = 100
)

// Sweep frees the objects of a name that no version and no pin names. Others may publish and delete meanwhile.
func (s *Store) Sweep(ctx context.Context, name Name) error {
	// Objects first: an upload writes its pin before any of them.
	objects, err := s.objects(ctx, name)
	if err != nil {
		return err
	}
	for range sweepTries {
		before, err := s.list(ctx, name)
		if err != nil {
			return err
		}
		needed, lookErr := s.needed(ctx, name)
		after, err := s.list(ctx, name)
		if err != nil {
			return err
		}
		// A version that went meanwhile may have handed its objects to a pin that was not seen.
		if !deletedBetween(before, after) {
			if lookErr != nil {
				return lookErr
			}
			return s.free(ctx, name, objects, needed, after)
		}
	}
	return nil
}

func deletedBetween(before, after []listed) bool {
	return slices.ContainsFunc(live(before), func(was listed) bool { return !has(after, was.number, false) }) ||
		slices.ContainsFunc(after, func(is listed) bool { return is.deleted && !has(before, is.number, true) })
}

func has(records []listed, number int, deleted bool) bool {
	at, found := slices.BinarySearchFunc(records, number, func(record listed, number int) int { return record.number - number })
	return found && records[at].deleted == deleted
}

// needs has the keys of objects, and the prefixes of uploads, that must stay.
type needs map[string]bool

func (n needs) add(list store.Piece, tree store.Tree) {
	n[list.Object] = true
	for _, entry := range tree {
		for _, piece := range entry.Pieces {
			n[piece.Object] = true
		}
	}
}

// needed fails if it cannot read a version, since its objects might still be saved.
func (s *Store) needed(ctx context.Context, name Name) (needs, error) {
	needed := needs{}
	// Pins first: an upload drops its pin only once its version is there.
	pins, err := s.livePins(ctx, name)
	if err != nil {
		return nil, err
	}
	versions, err := s.Versions(ctx, name)
	if err != nil {
		return nil, err
	}
	for _, version := range versions {
		contents, err := s.Read(ctx, version)
		if err != nil {
			return nil, err
		}
		needed.add(version.Tree, contents.Tree)
	}
	for _, pin := range pins {
		if pin.Upload != "" {
			needed[uploadPrefix(name, pin.Upload)] = true
		}
		if pin.Tree.Object == "" || needed[pin.Tree.Object] {
			continue
		}
		// If the list has gone, the pin came too late, and its writer finds the version deleted.
		contents, err := s.readTree(ctx, name, pin.Tree)
		if err != nil && !errors.Is(err, store.ErrDamaged) {
			return nil, err
		}
		needed.add(pin.Tree, contents.Tree)
	}
	return needed, nil
}

// livePins deletes those that have expired.
func (s *Store) livePins(ctx context.Context, name Name) (pins []pin, _ error) {
	objects, err := s.blobs.List(ctx, name.under("pins"))
	if err != nil {
		return nil, err
	}
	for _, object := range objects {
		found, err := s.readPin(ctx, object.Key)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case (err == nil || errors.Is(err, store.ErrDamaged)) && expired(object):
			err = s.blobs.Delete(ctx, object.Key)
		case err == nil:
			pins = append(pins, found)
		}
		if err != nil {
			return nil, err
		}
	}
	return pins, nil
}

func expired(pin blob.Info) bool { return time.Since(pin.ModTime) > pinLife }

func (s *Store) free(ctx context.Context, name Name, objects []blob.Info, needed needs, records []listed) error {
	var keys []string
	prefix := name.under("objects")
	for _, object := range objects {
		upload, _, _ := strings.Cut(strings.TrimPrefix(object.Key, prefix), "/")
		if !needed[strings.TrimSuffix(object.Key, damagedMark)] && !needed[uploadPrefix(name, upload)] {
			keys = append(keys, object.Key)
		}
	}
	notes, err := s.blobs.List(ctx, name.under("notes"))
	for _, note := range notes {
		version, _ := parseListed(blob.Info{Key: path.Dir(note.Key)})
		if has(records, version.number, true) {
			keys = append(keys, note.Key)
		}
	}
	for _, record := range records {
		if name.Kind == Checkpoint && record.deleted && record.number < records[len(records)-1].number-keptTombstones {
			keys = append(keys, recordKey(name, record.number))
		}
	}
	if len(keys) == 0 {
		return err
	}
	return errors.Join(err, s.blobs.Delete(ctx, keys...))
}

// SweepAbandoned frees what was left by uploads that nobody has resumed for a week.
func (s *Store) SweepAbandoned(ctx context.Context, kind Kind) error {
	pins, err := s.blobs.List(ctx, "pins/"+string(kind)+"/")
	var swept string
	for _, pin := range pins {
		if name, ours := unescape(path.Base(path.Dir(pin.Key))); ours && name != swept && expired(pin) {
			swept, err = name, errors.Join(err, s.Sweep(ctx, Name{kind, name}))
		}
	}
	return err
}
