package usage

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state"
)

// lockTimeout keeps a stopped process from holding up the others for good.
const lockTimeout = 10 * time.Second

// fact is a line of a log. A later one replaces one with the same key.
type fact interface{ key() string }

// log is a file of JSON lines that many processes append to, and what this one has read of it.
type log[F fact] struct {
	path    string
	facts   map[string]F
	unsaved map[string]F // those of facts that the file lacks

	offset int64  // of the first byte that is not in a whole line that has been read
	last   []byte // the line before offset, by which a replaced file is noticed
	lines  int
	damage error
}

func newLog[F fact](path string) *log[F] {
	return &log[F]{path: path, facts: map[string]F{}, unsaved: map[string]F{}}
}

// add counts a fact from now on, whether or not it can be saved.
func (l *log[F]) add(f F) { l.facts[f.key()], l.unsaved[f.key()] = f, f }

// read takes in what has been appended since the last time.
func (l *log[F]) read() error {
	if l.damage != nil { // it may have been mended in place
		l.rewind()
	}
	file, err := os.Open(l.path)
	if errors.Is(err, fs.ErrNotExist) {
		l.rewind()
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	_, err = l.readFrom(file)
	return err
}

// rewind forgets a file that has been replaced.
func (l *log[F]) rewind() {
	if l.offset > 0 {
		*l = log[F]{path: l.path, facts: maps.Clone(l.unsaved), unsaved: l.unsaved}
	}
}

// readFrom returns what follows the last whole line. That counts too if it lacks only its end, as after an editor.
func (l *log[F]) readFrom(file *os.File) (rest []byte, _ error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	from := l.offset - int64(len(l.last))
	text := make([]byte, max(info.Size()-from, 0))
	n, err := file.ReadAt(text, from)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	text, same := bytes.CutPrefix(text[:n], l.last)
	if !same {
		l.rewind()
		return l.readFrom(file)
	}
	last := l.last
	for line := range bytes.Lines(text) {
		if line[len(line)-1] != '\n' {
			rest = line
			break
		}
		l.take(line)
		last = line
	}
	if f, valid := parse[F](rest); valid {
		l.facts[f.key()] = f
	}
	l.last = bytes.Clone(last)
	return rest, nil
}

func parse[F fact](line []byte) (f F, valid bool) {
	err := json.Unmarshal(line, &f)
	return f, err == nil && f.key() != ""
}

func (l *log[F]) take(line []byte) {
	l.offset, l.lines = l.offset+int64(len(line)), l.lines+1
	if f, valid := parse[F](line); valid {
		l.facts[f.key()] = f
		delete(l.unsaved, f.key())
	} else if l.damage == nil && len(bytes.TrimSpace(line)) > 0 {
		l.damage = errs.Errorf("line %d of %s is damaged, so spend may be missing", l.lines, l.path).Hint("mend or delete that line")
	}
}

// endLastLine reads on, and leaves the file with only whole lines. The caller has the lock.
func (l *log[F]) endLastLine(file *os.File) error {
	rest, err := l.readFrom(file)
	if err != nil || len(rest) == 0 {
		return err
	}
	if _, valid := parse[F](rest); !valid { // its writer has died, or found the disk full
		return file.Truncate(l.offset)
	}
	if _, err := file.WriteAt([]byte("\n"), l.offset+int64(len(rest))); err != nil {
		return err
	}
	_, err = l.readFrom(file)
	return err
}

// save returns once all the facts would survive a power cut.
func (l *log[F]) save(ctx context.Context) (err error) {
	if len(l.facts) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	unlock, err := state.Lock(ctx, filepath.Join(filepath.Dir(l.path), "lock"))
	if err != nil {
		return err
	}
	defer unlock()
	file, err := os.OpenFile(l.path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if err := l.endLastLine(file); err != nil {
		return err
	}
	var text bytes.Buffer
	lines := json.NewEncoder(&text)
	for _, f := range l.unsaved {
		if err := lines.Encode(f); err != nil {
			return err
		}
	}
	if _, err := file.WriteAt(text.Bytes(), l.offset); err != nil {
		return err
	}
	// Also with nothing to write: the writer of the last lines may have died before this.
	if err := file.Sync(); err != nil {
		return err
	}
	if l.offset == 0 {
		state.SyncDir(filepath.Dir(l.path))
		state.SyncDir(filepath.Dir(filepath.Dir(l.path)))
	}
	_, err = l.readFrom(file)
	return err
}
