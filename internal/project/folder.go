package project

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/project/gitrepo"
	"github.com/gpudev-go/gpudev/internal/project/ignore"
)

const (
	gitFolder     = ".git"
	gitIgnoreFile = ".gitignore"
	ownIgnoreFile = ".gpudevignore"
	maxIgnoreFile = 1 << 20
)

// root is what all folders of one project share.
type root struct {
	dir       string // absolute, without links
	above     string // leads from the top of the checkout to dir; "" or ends in a slash
	exclude   ignore.Rules
	venv      ignore.Rules // the parts of a virtual environment that was made in dir itself
	holdsBack bool         // credentials and virtual environments stay here
	orphan    bool         // it is in a checkout whose repository is missing
}

// folder holds the rules that are in force in one folder.
type folder struct {
	*root
	path string // from dir; "" or ends in a slash
	own  *layer // .gpudevignore files, which match above+path

	checkout *checkout // nil outside any
	key      string    // the path in the checkout, as git compares it; "" or ends in a slash
	git      *layer    // git's ignore files, which match key
	tracked  []tracked // everything below

	excluded bool // only what a "!" line names is sent
	ignored  bool // only that, and what is tracked
	held     bool // it is ignored because it is held back
	released bool // it would be held back, but a "!" line names it: all is sent
	foreign  bool // it is in a repository that the outermost does not track
}

// layer is one ignore file. The nearest comes first.
type layer struct {
	rules ignore.Rules
	skip  int // how much of a path leads to the file's folder
	outer *layer
}

func (l *layer) judge(path string, isFolder bool) ignore.Verdict {
	for ; l != nil; l = l.outer {
		if verdict := l.rules.Judge(path[l.skip:], isFolder); verdict != ignore.Undecided {
			return verdict
		}
	}
	return ignore.Undecided
}

func (l *layer) reaches(folder string) bool {
	return l != nil && (l.rules.Reaches(folder[l.skip:]) || l.outer.reaches(folder))
}

// openRoot returns the rules that a folder has from above. Its own are left to enter.
func openRoot(dir string, exclude []string) (*folder, error) {
	real, err := filepath.Abs(dir)
	if err == nil {
		real, err = filepath.EvalSymlinks(real)
	}
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(real); err == nil && !info.IsDir() {
		return nil, errs.Invalid("%s is not a folder", dir)
	}
	outside := &folder{root: &root{dir: real, exclude: ignore.Lines(exclude)}}
	repo, err := gitrepo.Find(real)
	if outside.orphan = errors.Is(err, gitrepo.ErrOrphan); outside.orphan {
		return outside, nil
	} else if repo == nil {
		return outside, err
	}
	f := &folder{root: &root{dir: repo.Top}}
	if err := f.useRepo(repo); err != nil {
		return nil, err
	}
	var ignored, excluded bool
	for name := range strings.FieldsFuncSeq(filepath.ToSlash(real[len(repo.Top):]), func(r rune) bool { return r == '/' }) {
		if err := f.readIgnoreFiles(func(string) bool { return true }); err != nil {
			return nil, err
		}
		ignored = ignored || f.git.judge(f.key+f.checkout.keyOf(name), true) == ignore.Ignored
		excluded = excluded || f.own.judge(f.path+name, true) == ignore.Ignored
		f = f.child(name, choice{})
	}
	// The folder was asked for by name, so rules that leave out all of it are not about its content.
	if ignored && len(f.tracked) == 0 {
		return outside, nil
	}
	if ignored {
		f.git = nil
	}
	if excluded {
		f.own = nil
	}
	outside.above = f.path
	f.root, f.path = outside.root, ""
	return f, nil
}

// local returns this computer's path for a name in the folder.
func (f *folder) local(name string) string { return filepath.Join(f.dir, f.path, name) }

// child returns the rules that a subfolder has from above.
func (f *folder) child(name string, c choice) *folder {
	child := *f
	key := f.checkout.keyOf(name) + "/"
	child.path, child.key, child.tracked = f.path+name+"/", f.key+key, f.below(key)
	child.excluded, child.ignored = c.excluded, c.ignored
	return &child
}

// enter reads what a folder says of itself. Has reports whether it holds a name.
func (f *folder) enter(c choice, has func(name string) bool) error {
	isSubmodule := c.entry != nil && c.entry.IsSubmodule()
	if f.path != "" && has(gitFolder) && (isSubmodule || len(f.tracked) == 0 && !f.ignored) {
		repo, err := gitrepo.Open(f.local(""))
		if repo != nil {
			outer := f.checkout
			if err = f.useRepo(repo); isSubmodule && err == nil {
				outer.addSubmodule(c.entry, f.checkout)
			}
			f.foreign = f.foreign || !isSubmodule
		}
		if err != nil && !errors.Is(err, gitrepo.ErrOrphan) {
			return err
		}
	}
	return f.readIgnoreFiles(has)
}

// useRepo makes the folder the top of a checkout, where no other's rules hold.
func (f *folder) useRepo(repo *gitrepo.Repo) (err error) {
	if f.checkout, err = newCheckout(repo); err != nil {
		return err
	}
	f.key, f.git, f.tracked = "", nil, f.checkout.tracked
	for _, path := range repo.IgnoreFiles() {
		if err := f.addGitRules(path); err != nil {
			return err
		}
	}
	return nil
}

func (f *folder) readIgnoreFiles(has func(name string) bool) error {
	if has(gitIgnoreFile) {
		// Git does not follow a link here.
		if info, err := os.Lstat(f.local(gitIgnoreFile)); err == nil && info.Mode().IsRegular() {
			if err := f.addGitRules(f.local(gitIgnoreFile)); err != nil {
				return err
			}
		}
	}
	if !has(ownIgnoreFile) {
		return nil
	}
	data, err := gitrepo.ReadFile(f.local(ownIgnoreFile), maxIgnoreFile)
	if rules := ignore.ParseOwn(data); len(rules) > 0 {
		f.own = &layer{rules, len(f.above) + len(f.path), f.own}
	}
	return err
}

func (f *folder) addGitRules(path string) error {
	data, err := gitrepo.ReadFile(path, maxIgnoreFile)
	if rules := ignore.Parse(data); len(rules) > 0 {
		if f.checkout != nil && f.checkout.repo.IgnoreCase {
			rules = rules.Folded()
		}
		f.git = &layer{rules, len(f.key), f.git}
	}
	return err
}

// choice is what becomes of one name.
type choice struct {
	// A folder that is excluded or ignored may still be searched, and is then sent if something in it is.
	excluded, ignored, search bool

	named, vouched bool     // by a "!" line; by one of .gpudevignore, or by git
	entry          *tracked // nil if git does not track this very path
}

func (c choice) sent() bool { return !c.excluded && !c.ignored }

// choose judges a name in the folder. Its path starts at dir.
func (f *folder) choose(name, path string, isFolder bool) (c choice) {
	key := f.checkout.keyOf(name)
	c.entry = f.lookUp(key, name)
	isTracked := c.entry != nil && (!isFolder || c.entry.IsSubmodule())
	var own ignore.Verdict
	if f.own != nil {
		own = f.own.judge(f.above+path, isFolder)
	}
	c.vouched = isTracked || own == ignore.Named || f.released
	switch verdict := f.exclude.Judge(path, isFolder); {
	case verdict == ignore.Ignored, key == gitFolder && (verdict == ignore.Undecided || f.holdsBack):
		return choice{excluded: true}
	case verdict != ignore.Undecided, own == ignore.Named:
		c.named = verdict == ignore.Named || own == ignore.Named
	case own == ignore.Covered && !f.held:
	case own == ignore.Ignored, f.excluded:
		c.excluded = true
	case !c.vouched:
		c.ignored = f.ignored || f.git != nil && f.git.judge(f.key+key, isFolder) == ignore.Ignored
	}
	if isFolder && !c.sent() {
		c.search = f.own.reaches(f.above+path) || c.ignored && len(f.below(key+"/")) > 0
	}
	return c
}
