package checkpoint

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

const period = 10 * time.Second

// machine is a Folder in memory. As on a real one, a fetch takes time, outlasts a rename and not a rewrite.
type machine struct {
	mu        sync.Mutex
	nodes     map[string]*node
	inodes    uint64
	fetchTime time.Duration
	fetched   []string
	fault     error // of a fetch, after its first file
}

type node struct {
	filesync.File
	text string
}

func newMachine() *machine { return &machine{nodes: map[string]*node{}} }

func (m *machine) change(name string, edit func(*node)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.nodes[name] == nil {
		m.inodes++
		m.nodes[name] = &node{File: filesync.File{Inode: m.inodes}}
	}
	n := m.nodes[name]
	edit(n)
	n.Size, n.Modified, n.Changed = int64(len(n.text)), time.Now().UnixNano(), time.Now().UnixNano()
}

// write takes names and texts in turn. A text such as "-> x" makes a link.
func (m *machine) write(pairs ...string) {
	for pair := range slices.Chunk(pairs, 2) {
		m.change(pair[0], func(n *node) {
			if n.text, n.Open = pair[1], false; strings.HasPrefix(n.text, "-> ") {
				n.Link = n.text[3:]
			}
		})
	}
}

func (m *machine) begin(name, text string) {
	m.change(name, func(n *node) { n.text, n.Open = text, true })
}

// move renames a file or folder, or with to as "", removes it.
func (m *machine) move(from, to string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, n := range maps.Clone(m.nodes) {
		if name == from || strings.HasPrefix(name, from+"/") {
			if delete(m.nodes, name); to != "" {
				m.nodes[to+name[len(from):]] = n
			}
		}
	}
}

func (m *machine) content() folders.Content {
	m.mu.Lock()
	defer m.mu.Unlock()
	content := folders.Content{}
	for name, n := range m.nodes {
		content[name] = n.text
	}
	return content
}

func (m *machine) List(context.Context) (filesync.Listing, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	listing := filesync.Listing{Now: time.Now().UnixNano()}
	for _, name := range slices.Sorted(maps.Keys(m.nodes)) {
		file := m.nodes[name].File
		file.Path = name
		listing.Files = append(listing.Files, file)
	}
	return listing, nil
}

func (m *machine) Fetch(ctx context.Context, local string, files []filesync.File) (changed []string, err error) {
	wait.Sleep(ctx, m.fetchTime/10, nil)
	m.mu.Lock()
	pinned := maps.Clone(m.nodes)
	m.mu.Unlock()
	if !wait.Sleep(ctx, m.fetchTime, nil) {
		return nil, ctx.Err()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, file := range files {
		n, path := pinned[file.Path], filepath.Join(local, file.Path)
		if n == nil || versionOf(n.File) != versionOf(file) && (!file.Log || n.Size < file.Size) {
			changed = append(changed, file.Path)
			continue
		}
		m.fetched = append(m.fetched, file.Path)
		if err = errors.Join(os.RemoveAll(path), os.MkdirAll(filepath.Dir(path), 0o755)); n.Link != "" {
			err = errors.Join(err, os.Symlink(n.Link, path))
		} else {
			err = errors.Join(err, os.WriteFile(path, []byte(n.text[:file.Size]), 0o644))
		}
		if err = errors.Join(err, m.fault); err != nil {
			return nil, err
		}
	}
	return changed, nil
}

func (m *machine) Send(_ context.Context, local string, mirror bool) error {
	if mirror {
		clear(m.nodes)
	}
	return fs.WalkDir(os.DirFS(local), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if link, err := os.Readlink(filepath.Join(local, name)); err == nil {
			m.write(name, "-> "+link)
			return nil
		}
		text, err := os.ReadFile(filepath.Join(local, name))
		m.write(name, string(text))
		return err
	})
}

// bench is a machine whose checkpoint is being copied, on a simulated clock.
type bench struct {
	*machine
	t           *testing.T
	generations Generations
	versions    *Versions // unless nil, the generations are kept there instead
	copier      *Copier
	stopCopying func()

	eventsMu sync.Mutex
	events   string
}

// onBench runs body with each kind of storage.
func onBench(t *testing.T, body func(*bench)) {
	onDisk(t, body)
	inBucket(t, body)
}

func onDisk(t *testing.T, body func(*bench)) { withBench(t, func(*bench) {}, body) }

func withBench(t *testing.T, prepare, body func(*bench)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bench{t: t}
		b.generations = Generations{OutputDir: t.TempDir(), Checkpoint: "ckpt", RunID: "run-test", Notify: func(news event.Event) {
			b.eventsMu.Lock()
			defer b.eventsMu.Unlock()
			b.events += news.Message.String() + "\n"
		}}
		prepare(b)
		b.replaceMachine(0)
		defer func() { b.stopCopying() }()
		body(b)
	})
}

func (b *bench) copierFor(m *machine) *Copier {
	if b.versions != nil {
		return NewBucketCopier(*b.versions, bucketMachine{m, b}, period)
	}
	return NewCopier(b.generations, m, period)
}

// replaceMachine is a preemption and a restart. It returns what was restored.
func (b *bench) replaceMachine(fetchTime time.Duration) folders.Content {
	if b.stopCopying != nil {
		b.stopCopying()
	}
	b.machine = newMachine()
	b.fetchTime = fetchTime
	b.copier = b.copierFor(b.machine)
	_, err := b.copier.Restore(b.t.Context(), true)
	require.NoError(b.t, err)
	b.stopCopying = wait.Alongside(b.t.Context(), func(ctx context.Context) {
		for again := period / 10; wait.Sleep(ctx, again, nil); {
			var err error
			if again, err = b.copier.Look(ctx, func(context.Context) error { return nil }); ctx.Err() == nil && !errors.Is(err, errFault) {
				assert.NoError(b.t, err)
			}
		}
	})
	return b.content()
}

var errFault = errors.New("the link is down")

// after returns the view once some periods have passed.
func (b *bench) after(periods float64) folders.Content {
	time.Sleep(time.Duration(periods * float64(period)))
	synctest.Wait()
	return b.beside("")
}

func (b *bench) beside(suffix string) folders.Content {
	if b.versions != nil {
		return b.stored(suffix)
	}
	if _, err := os.Stat(b.generations.View() + suffix); err != nil {
		return nil
	}
	return folders.Read(b.t, b.generations.View()+suffix)
}

func (b *bench) said() string {
	b.eventsMu.Lock()
	defer b.eventsMu.Unlock()
	return b.events
}

func (b *bench) finish(ending Ending) (view, unverified folders.Content) {
	b.stopCopying()
	_, err := b.copier.Finish(b.t.Context(), ending)
	require.NoError(b.t, err)
	return b.beside(""), b.beside(".unverified-run-test")
}

func now() int64 { return time.Now().UnixNano() }
