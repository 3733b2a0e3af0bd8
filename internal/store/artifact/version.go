package artifact

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/blob"
)

const (
	// format is that of the versions that are written. A bucket has no state folder to say it.
	format = 1
	// tombstone replaces a deleted version's record, so that its number is never given again.
	tombstone     = "deleted\n"
	maxRecordSize = 16 << 20
)

// Version is one state of a name. It never changes. Its JSON is part of the state format.
type Version struct {
	Format    int       `json:"format"`
	Name      Name      `json:"name"`
	Number    int       `json:"number"`
	CreatedAt time.Time `json:"created_at"`
	Files     int       `json:"files"`
	Size      int64     `json:"size"`
	Single    bool      `json:"single,omitzero"` // see Contents
	// Digest is the same for the same names, contents and rights to run.
	Digest store.Hash `json:"digest"`
	// Tree is the object that lists the files. No other version has the same.
	Tree   store.Piece `json:"tree"`
	Origin *Origin     `json:"origin,omitempty"`
}

// Origin is the run that made a version.
type Origin struct {
	Run      string             `json:"run"`
	RunName  string             `json:"run_name,omitempty"`
	Sweep    string             `json:"sweep,omitempty"`
	Snapshot string             `json:"snapshot,omitempty"`
	Commit   string             `json:"commit,omitempty"`
	Dirty    bool               `json:"dirty,omitzero"`
	Command  string             `json:"command,omitempty"` // or the entry
	Failure  string             `json:"failure,omitempty"` // how the command ended, unless with status 0
	Params   map[string]string  `json:"params,omitempty"`
	Args     map[string]string  `json:"args,omitempty"`
	Provider string             `json:"provider,omitempty"`
	GPU      string             `json:"gpu,omitempty"`
	GPUCount int                `json:"gpu_count,omitzero"`
	Spent    money.Micros       `json:"spent,omitzero"`
	Metrics  map[string]float64 `json:"metrics,omitempty"` // the last of each, if finite
}

func (v Version) String() string { return v.Name.Name + "@" + strconv.Itoa(v.Number) }

// title is for messages. Users know the numbers only of models.
func (v Version) title() string {
	if v.Name.Kind == Model {
		return "model " + v.String()
	}
	return v.Name.title()
}

func (n Name) title() string { return fmt.Sprintf("%s %q", n.Kind, n.Name) }

func recordKey(name Name, number int) string {
	return name.under("versions") + fmt.Sprintf("%08d", number)
}

// listed is a record, as a listing shows it.
type listed struct {
	number  int
	deleted bool
	written time.Time
}

func parseListed(object blob.Info) (_ listed, ours bool) {
	number, err := strconv.Atoi(path.Base(object.Key))
	return listed{number, object.Size == int64(len(tombstone)), object.ModTime}, err == nil && number > 0
}

// list returns a name's records, oldest first.
func (s *Store) list(ctx context.Context, name Name) (records []listed, _ error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	objects, err := s.blobs.List(ctx, name.under("versions"))
	for _, object := range objects {
		if record, ours := parseListed(object); ours {
			records = append(records, record)
		}
	}
	return records, err
}

func live(records []listed) []listed {
	return slices.DeleteFunc(slices.Clone(records), func(record listed) bool { return record.deleted })
}

// Names lists those of a kind that have a version, sorted.
func (s *Store) Names(ctx context.Context, kind Kind) (names []string, _ error) {
	objects, err := s.blobs.List(ctx, "versions/"+string(kind)+"/")
	for _, object := range objects {
		record, ours := parseListed(object)
		if name, valid := unescape(path.Base(path.Dir(object.Key))); ours && valid && !record.deleted {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// Numbers lists those of a name's versions, lowest first. It reads no record, so damaged ones are among them.
func (s *Store) Numbers(ctx context.Context, name Name) (numbers []int, _ error) {
	records, err := s.list(ctx, name)
	for _, record := range live(records) {
		numbers = append(numbers, record.number)
	}
	return numbers, err
}

// Versions lists a name's, oldest first. One that cannot be read is reported beside the others.
func (s *Store) Versions(ctx context.Context, name Name) ([]Version, error) {
	records, err := s.list(ctx, name)
	if err != nil {
		return nil, err
	}
	return s.readRecords(ctx, name, live(records))
}

func (s *Store) readRecords(ctx context.Context, name Name, records []listed) ([]Version, error) {
	versions, problems := make([]Version, len(records)), make([]error, len(records))
	err := inParallel(ctx, len(records), func(ctx context.Context, i int, _ *buffer) error {
		switch version, err := s.readRecord(ctx, name, records[i].number); {
		case errors.Is(err, store.ErrDamaged), errors.Is(err, errors.ErrUnsupported):
			problems[i] = err
		case err == nil:
			versions[i] = version
		case !errors.Is(err, errs.ErrNotFound):
			return err
		}
		return nil
	})
	return slices.DeleteFunc(versions, func(v Version) bool { return v.Number == 0 }), errors.Join(append(problems, err)...)
}

// sealed is a record as it is stored, with a hash, since a changed digit would still be JSON.
type sealed struct {
	Version json.RawMessage `json:"version"`
	Hash    store.Hash      `json:"sha256"`
}

func (v Version) encode() ([]byte, error) {
	text, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	if len(text) > maxRecordSize/2 {
		return nil, errs.Invalid("the arguments and metrics of %s take over %d MiB", v.Name.title(), maxRecordSize/2>>20)
	}
	return json.Marshal(sealed{text, sum(text)})
}

// readRecord returns a version's name and number even if the rest is damaged, so that it can be deleted.
func (s *Store) readRecord(ctx context.Context, name Name, number int) (Version, error) {
	wanted := Version{Name: name, Number: number}
	text, err := blob.ReadAll(ctx, s.blobs, recordKey(name, number), maxRecordSize)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Version{}, errs.OfKind(errs.ErrNotFound, "there is no %s in %v", wanted.title(), s.blobs)
	case err != nil:
		return Version{}, err
	case string(text) == tombstone:
		return Version{}, errs.OfKind(errs.ErrNotFound, "%s has been deleted", wanted.title())
	}
	var record sealed
	var version Version
	whole := json.Unmarshal(text, &record) == nil && sum(record.Version) == record.Hash && json.Unmarshal(record.Version, &version) == nil
	switch {
	case whole && version.Format > format:
		return Version{}, errs.Unsupported("%s was stored by a newer gpudev", wanted.title()).Hint("upgrade to use it")
	case !whole || version.Name != name || version.Number != number:
		return wanted, errs.Errorf("the record of %s, %s in %v, %w", wanted.title(), recordKey(name, number), s.blobs, store.ErrDamaged)
	}
	return version, nil
}

// Find returns a version, or the newest for 0, or errs.ErrNotFound.
// With store.ErrDamaged it returns enough for Delete.
func (s *Store) Find(ctx context.Context, name Name, number int) (Version, error) {
	if err := CheckName(name); err != nil {
		return Version{}, err
	}
	if number != 0 {
		return s.readRecord(ctx, name, number)
	}
	for gone := 0; ; {
		records, err := s.list(ctx, name)
		if err != nil {
			return Version{}, err
		}
		if records = live(records); len(records) == 0 {
			return Version{}, errs.OfKind(errs.ErrNotFound, "there is no %s in %v", name.title(), s.blobs)
		}
		newest := records[len(records)-1].number
		version, err := s.readRecord(ctx, name, newest)
		if !errors.Is(err, errs.ErrNotFound) || newest == gone {
			return version, err
		}
		gone = newest // since it was listed, and perhaps for a newer one
	}
}

// FindModel is Find for "NAME" or "NAME@3".
func (s *Store) FindModel(ctx context.Context, ref string) (Version, error) {
	name, number, err := ParseModel(ref)
	if err != nil {
		return Version{}, err
	}
	return s.Find(ctx, name, number)
}

// FindStored returns the newest version of the longest name in Storage that ref starts with, and the path that follows.
func (s *Store) FindStored(ctx context.Context, ref string) (_ Version, sub string, _ error) {
	ref = strings.TrimRight(ref, "/")
	if first, _, _ := strings.Cut(ref, "/"); CheckName(Name{Storage, first}) != nil || !isCleanPath(ref) {
		return Version{}, "", CheckName(Name{Storage, ref})
	}
	for name := ref; name != "."; name = path.Dir(name) {
		version, err := s.Find(ctx, Name{Storage, name}, 0)
		if !errors.Is(err, errs.ErrNotFound) && !errors.Is(err, errs.ErrInvalid) {
			return version, strings.TrimPrefix(ref[len(name):], "/"), err
		}
	}
	return Version{}, "", errs.OfKind(errs.ErrNotFound, "nothing is stored as %.200q in %v", ref, s.blobs)
}

// Delete removes versions, and then the objects that nothing else names.
func (s *Store) Delete(ctx context.Context, versions ...Version) (problems error) {
	var names []Name
	for _, version := range versions {
		if err := s.blobs.Put(ctx, recordKey(version.Name, version.Number), []byte(tombstone)); err != nil {
			return errs.About("delete "+version.title(), err)
		}
		if !slices.Contains(names, version.Name) {
			names = append(names, version.Name)
		}
	}
	for _, name := range names {
		if err := s.Sweep(ctx, name); err != nil {
			problems = errors.Join(problems, errs.Errorf("it is deleted, but %w until the next delete of %s: %w", ErrNotFreed, name.title(), err))
		}
	}
	return problems
}

// ErrNotFreed says that a Delete has done all but that.
var ErrNotFreed = errors.New("its space is not freed")
