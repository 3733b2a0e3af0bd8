package project

import (
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/text/unicode/norm"

	"github.com/gpudev-go/gpudev/internal/project/gitrepo"
	"github.com/gpudev-go/gpudev/internal/project/ignore"
)

// checkout is a repository's index, and what the walk has learned of its entries.
type checkout struct {
	repo    *gitrepo.Repo
	index   *gitrepo.Index
	tracked []tracked // sorted by key

	submodules sync.Map // from *tracked to *checkout, for those that were walked
}

type tracked struct {
	*gitrepo.Entry
	key   string
	state uint32 // 0 until the walk sees it, and then its gitrepo.State plus one; atomic, since two names may share a key
}

func (t *tracked) note(state gitrepo.State) { atomic.StoreUint32(&t.state, uint32(state)+1) }

func (t *tracked) noted() (state gitrepo.State, seen bool) {
	return gitrepo.State(t.state - 1), t.state != 0
}

func newCheckout(repo *gitrepo.Repo) (*checkout, error) {
	index, err := repo.ReadIndex()
	if err != nil {
		return nil, err
	}
	c := &checkout{repo: repo, index: index, tracked: make([]tracked, len(index.Entries))}
	for i := range index.Entries {
		c.tracked[i] = tracked{Entry: &index.Entries[i], key: c.keyOf(index.Entries[i].Path)}
	}
	if repo.IgnoreCase || repo.Precompose {
		slices.SortFunc(c.tracked, func(a, b tracked) int { return strings.Compare(a.key, b.key) })
	}
	return c, nil
}

// keyOf returns the same text for all spellings that git takes for one name.
func (c *checkout) keyOf(name string) string {
	if c != nil && c.repo.Precompose {
		name = norm.NFC.String(name)
	}
	if c != nil && c.repo.IgnoreCase {
		name = ignore.Fold(name)
	}
	return name
}

func (c *checkout) addSubmodule(entry *tracked, inner *checkout) { c.submodules.Store(entry, inner) }

// from returns the folder's tracked paths from a key on. The key is relative to the folder.
func (f *folder) from(key string) []tracked {
	return f.tracked[sort.Search(len(f.tracked), func(i int) bool { return f.tracked[i].key[len(f.key):] >= key }):]
}

// below returns what is tracked in a subfolder, whose key ends in a slash.
func (f *folder) below(key string) []tracked {
	rest := f.from(key)
	return rest[:sort.Search(len(rest), func(i int) bool { return !strings.HasPrefix(rest[i].key[len(f.key):], key) })]
}

// lookUp returns the entry with a key. Of several, it prefers the one that is spelled like the name.
func (f *folder) lookUp(key, name string) (found *tracked) {
	rest := f.from(key)
	for i := 0; i < len(rest) && rest[i].key[len(f.key):] == key; i++ {
		if found == nil || strings.HasSuffix(rest[i].Path, name) {
			found = &rest[i]
		}
	}
	return found
}

// tracks reports whether the folder's own checkout tracks the file that a path in it leads to.
func (f *folder) tracks(path string) bool {
	real, _ := filepath.EvalSymlinks(f.local(path))
	name, _ := filepath.Rel(f.local(""), real) // after a failure it is "", which nothing tracks
	name = filepath.ToSlash(name)
	return f.lookUp(f.checkout.keyOf(name), name) != nil
}
