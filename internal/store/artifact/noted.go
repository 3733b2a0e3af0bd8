package artifact

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strconv"

	"github.com/gpudev-go/gpudev/internal/store/blob"
)

// Note is what AddNote has kept.
type Note struct {
	Name   Name
	Number int
	Data   []byte
}

// FindNotes returns the wanted notes of all versions of a kind. It takes two listings, however many names there are.
func (s *Store) FindNotes(ctx context.Context, kind Kind, wanted func(name, key string) bool) ([]Note, error) {
	records, err := s.blobs.List(ctx, "versions/"+string(kind)+"/")
	if err != nil {
		return nil, err
	}
	exists := map[string]bool{}
	for _, object := range records {
		record, ours := parseListed(object)
		exists[object.Key] = ours && !record.deleted
	}
	objects, err := s.blobs.List(ctx, "notes/"+string(kind)+"/")
	if err != nil {
		return nil, err
	}
	var notes []Note
	var keys []string
	for _, object := range objects {
		version := path.Dir(object.Key)
		key, ours := unescape(path.Base(object.Key))
		name, _ := unescape(path.Base(path.Dir(version)))
		number, _ := strconv.Atoi(path.Base(version))
		if ours && exists[recordKey(Name{kind, name}, number)] && wanted(name, key) {
			notes, keys = append(notes, Note{Name: Name{kind, name}, Number: number}), append(keys, object.Key)
		}
	}
	err = inParallel(ctx, len(notes), func(ctx context.Context, i int, _ *buffer) (err error) {
		if notes[i].Data, err = blob.ReadAll(ctx, s.blobs, keys[i], 4*maxRecordSize); errors.Is(err, fs.ErrNotExist) {
			notes[i], err = Note{}, nil // its version has just been deleted
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(notes, func(note Note) bool { return note.Number == 0 }), nil
}
