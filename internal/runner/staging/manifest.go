package staging

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/blob"
	"github.com/gpudev-go/gpudev/internal/store/direct"
)

const maxManifestSize = 128 << 20

// Left is what a machine has staged. Its paths stay inside their folders, and its pieces inside the area.
type Left struct {
	Marker  Marker
	Status  runscript.Status
	Outcome string // for remote.OutcomeError
	// LogCut says that the machine's disk was full, and Oversized that the result was left out.
	LogCut, Oversized bool
	Missing           []string // those of Marker.Outputs that matched nothing

	// Paths are from the working folder. Only Outputs has folders.
	Outputs, Rescued, Events store.Tree
	// Checkpoint has the files of Saves that are no links. Their paths are from the checkpoint folder.
	Checkpoint store.Tree
	Saves      filesync.Listing
	Job        map[runscript.File]store.Entry
}

// manifest is what stager.py writes. Its JSON is part of the state format.
type manifest struct {
	Status    string            `json:"status"`
	Outcome   string            `json:"outcome"`
	LogCut    bool              `json:"log_cut"`
	Oversized bool              `json:"oversized"`
	Missing   []int             `json:"missing"`
	Folders   [][]byte          `json:"folders"` // among the outputs
	Reports   map[string]string `json:"reports"`
	Now       int64             `json:"now"`
	Saves     []listedSave      `json:"saves"`
}

type listedSave struct {
	Path     []byte `json:"path"`
	Link     []byte `json:"link"`
	Modified int64  `json:"modified"`
	Changed  int64  `json:"changed"`
	Inode    uint64 `json:"inode"`
	Open     bool   `json:"open"`
}

// Read returns fs.ErrNotExist unless the area is confirmed, and store.ErrDamaged for a manifest that is not valid.
func (a Area) Read(ctx context.Context) (*Left, error) {
	marker, err := a.Marker(ctx)
	if err != nil {
		return nil, err
	}
	text, err := blob.ReadAll(ctx, a.Blobs, a.manifest(), maxManifestSize)
	if err != nil {
		return nil, err
	}
	left := &Left{Marker: marker, Job: map[runscript.File]store.Entry{}}
	if err := left.parse(text, a.slots()); err != nil {
		return nil, errs.Errorf("%s in %v %w: %v", a.manifest(), a.Blobs, store.ErrDamaged, err)
	}
	return left, nil
}

var validOutcome = regexp.MustCompile(`^\d{1,3}(-signal)?$`)

func (l *Left) parse(text []byte, slots []string) (err error) {
	var m manifest
	if json.Unmarshal(text, &m) != nil {
		return errors.New("it cannot be read")
	}
	if l.Status, err = runscript.ParseStatus(m.Status); err != nil {
		return err
	}
	if l.Status.EndedAt == 0 || !validOutcome.MatchString(m.Outcome) {
		return errors.New("it has no exit status")
	}
	l.Outcome, l.LogCut, l.Oversized = m.Outcome, m.LogCut, m.Oversized
	for i, output := range l.Marker.Outputs {
		if slices.Contains(m.Missing, i) {
			l.Missing = append(l.Missing, output)
		}
	}
	var logs, order, values store.Tree
	for name, tree := range map[string]*store.Tree{
		"outputs": &l.Outputs, "rescued": &l.Rescued, "events": &l.Events, "checkpoint": &l.Checkpoint, "logs": &logs, "order": &order, "values": &values,
	} {
		report, err := direct.ParseReport([]byte(m.Reports[name]), slots)
		if err != nil {
			return err
		}
		if len(report.Changed) > 0 {
			return errs.Errorf("it lacks %.200q", report.Changed[0])
		}
		*tree = slices.DeleteFunc(report.Tree, func(entry store.Entry) bool { return entry.Mode.IsDir() })
	}
	for _, folder := range m.Folders {
		l.Outputs = append(l.Outputs, store.Entry{Path: string(folder), Mode: fs.ModeDir | 0o755})
	}
	if _, err := direct.WithFolders(l.Outputs); err != nil {
		return err
	}
	for _, entry := range slices.Concat(logs, order, values) {
		l.Job[runscript.File(entry.Path)] = entry
	}
	return l.listSaves(m)
}

func (l *Left) listSaves(m manifest) error {
	sent := map[string]store.Entry{}
	for _, entry := range l.Checkpoint {
		sent[entry.Path] = entry
	}
	l.Saves.Now = m.Now
	var names store.Tree
	for _, save := range m.Saves {
		file := filesync.File{Path: string(save.Path), Link: string(save.Link), Modified: save.Modified, Changed: save.Changed, Inode: save.Inode, Open: save.Open}
		entry, isFile := sent[file.Path]
		if isFile == (file.Link != "") || !isFile && !staysInside(file) {
			return errs.Errorf("%.200q is neither a file that was sent nor a link inside the checkpoint", file.Path)
		}
		file.Size, file.Mode = entry.Size, entry.Mode
		l.Saves.Files, names = append(l.Saves.Files, file), append(names, store.Entry{Path: file.Path})
	}
	slices.SortFunc(l.Saves.Files, func(a, b filesync.File) int { return strings.Compare(a.Path, b.Path) })
	_, err := direct.WithFolders(names) // so that nothing lies under a link
	return err
}

// staysInside allows ".." only at the start of a link, since after a name, which may be another link, it could lead anywhere.
func staysInside(link filesync.File) bool {
	target := path.Join(path.Dir(link.Path), link.Link)
	return link.Link == path.Clean(link.Link) && !path.IsAbs(link.Link) && !strings.ContainsRune(link.Link, 0) && fs.ValidPath(strings.ToValidUTF8(target, "?"))
}
