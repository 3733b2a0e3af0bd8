package checkpoint

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/tree"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/state"
)

// FolderPattern is the .gitignore line for the folders that hold generations.
const FolderPattern = ".gpudev-run-*/"

// Generations is one run's copies of its checkpoint, in a hidden folder of its OutputDir:
//
//	manifest.json  names the newest generation; replacing it is what makes one count
//	<number>/      a generation, which shares unchanged files with the one before by hard links
//	incoming/      files on their way
//
// Only the holder of the run's lock changes it.
type Generations struct {
	OutputDir, Checkpoint string
	RunID                 string
	Notify                event.Listener
}

// View is the folder in which users see the newest generation.
func (g Generations) View() string { return filepath.Join(g.OutputDir, g.Checkpoint) }

func (g Generations) path(name string) string {
	return filepath.Join(g.OutputDir, ".gpudev-"+g.RunID, name)
}

// generation is a set of whole saves.
type generation struct {
	number    int
	saves     saves
	rewritten map[string]bool // the paths that their save's latest version replaced
	claimed   bool            // the view has been cleared of what lay there before the run
	retired   []string        // names that are still to be taken out of the view
}

func (g Generations) dir(of generation) string { return g.path(strconv.Itoa(of.number)) }

// Exist reports whether there is a generation, even an empty one.
func (g Generations) Exist() bool {
	_, err := os.Stat(g.path("manifest.json"))
	return !errors.Is(err, fs.ErrNotExist)
}

// newest is empty if there is none yet.
func (g Generations) newest() (generation, error) {
	stored, err := state.ReadJSON[manifest](g.path("manifest.json"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return generation{}, errs.Errorf("read the checkpoint's copy: %w", err).Hint("delete that file to copy the checkpoint anew")
	}
	return stored.generation(), nil
}

func (g Generations) store(newest generation) error {
	if err := state.WriteJSON(g.path("manifest.json"), newest.manifest()); err != nil {
		return err
	}
	state.SyncDir(g.path(""))
	return nil
}

// intact returns the saves whose copies nobody has deleted or cut.
func (g Generations) intact(of generation) saves {
	intact := maps.Clone(of.saves)
	for _, file := range of.saves.files() {
		if info, err := os.Lstat(filepath.Join(g.dir(of), file.Path)); err != nil || file.Link == "" && info.Size() != file.Size {
			delete(intact, saveOf(file.Path))
		}
	}
	return intact
}

// add makes a generation of these saves, and shows it. source gives each file's local copy.
func (g Generations) add(last generation, content saves, source func(filesync.File) string) error {
	next := generation{number: last.number + 1, saves: content, claimed: last.claimed, rewritten: rewrittenBy(content, last)}
	files, dir := content.files(), g.dir(next)
	if err := errors.Join(tree.Remove(dir), os.MkdirAll(dir, 0o777)); err != nil {
		return err
	}
	folders := map[string]bool{}
	for _, file := range files {
		target := filepath.Join(dir, file.Path)
		if err := share(source(file), target); err != nil {
			return err
		}
		folders[filepath.Dir(target)] = true
	}
	for folder := range folders {
		state.SyncDir(folder)
	}
	shown := entries(files)
	for _, name := range slices.Concat(last.retired, slices.Collect(maps.Keys(entries(last.saves.files())))) {
		if shown[name] == nil {
			next.retired = append(next.retired, name)
		}
	}
	if err := g.store(next); err != nil {
		return err
	}
	_ = tree.Remove(g.path("incoming")) // the next generation tries again
	return g.show(next)
}

func rewrittenBy(content saves, last generation) map[string]bool {
	rewritten := map[string]bool{}
	for name, s := range content {
		old, kept := versions(last.saves[name].files), s.sameState(last.saves[name])
		for _, file := range s.state {
			before, existed := old[file.Path]
			rewritten[file.Path] = kept && last.rewritten[file.Path] || existed && before != versionOf(file)
		}
	}
	return rewritten
}

func (g Generations) prune(newest generation) {
	for _, dir := range g.dirs() {
		if dir != g.dir(newest) {
			_ = tree.Remove(dir) // the next generation tries again
		}
	}
}

// dirs lists the generations that are not pruned yet.
func (g Generations) dirs() (dirs []string) {
	found, _ := os.ReadDir(g.path(""))
	for _, entry := range found {
		if _, err := strconv.Atoi(entry.Name()); err == nil {
			dirs = append(dirs, g.path(entry.Name()))
		}
	}
	return dirs
}

// Show brings the view up to date, and lists the newest generation's paths.
func (g Generations) Show() (paths []string, _ error) {
	newest, err := g.newest()
	if err != nil {
		return nil, err
	}
	newest.saves = g.intact(newest)
	for _, file := range newest.saves.files() {
		paths = append(paths, file.Path)
	}
	return paths, g.show(newest)
}

// Remove leaves only the view, once the run has ended.
func (g Generations) Remove() error { return tree.Remove(g.path("")) }
