package project

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

// maker builds and changes a random repository with git.
type maker struct {
	*testing.T
	*rand.Rand
	format string // a flag of git init
}

func (m maker) pick(from ...string) string { return from[m.IntN(len(from))] }

func (m maker) oneIn(n int) bool { return m.IntN(n) == 0 }

func (m maker) folder() string {
	return m.pick("", "", "a/", "a/", "a/b/", "a.d/", "a-b/", "sub/", "sub/a/", "sub/a/b/", "é d/", "Up/")
}

func (m maker) path() string {
	return m.folder() + m.pick("f", "x.log", "Y.LOG", "1.txt", "#c", "!d", "e ", "é", "]", "a.txt", "a0", "line\nbreak", `back\slash`, "-n", "*", ".env", strings.Repeat("long", 50))
}

func (m maker) rules() string {
	pieces := []string{"a", "b", "f", "sub", "up", "*", "**", "?", "*.log", "[a-f]", "[!a]", "[[:upper:]]*", `\#c`, `\!d`, `e\ `, "é*", "a*", "."}
	text, newline := m.pick("", "", "\ufeff"), m.pick("\n", "\r\n")
	for range m.IntN(4) {
		line := m.pick(pieces...)
		for m.oneIn(3) {
			line += "/" + m.pick(pieces...)
		}
		text += m.pick("", "", "!") + m.pick("", "", "", "/") + line + m.pick("", "", "", "/", "  ") + newline
	}
	return text
}

func (m maker) write(dir string, count int) {
	for range count {
		name, text := m.path(), m.pick("", "one\n", "two\n", "-> f", "-> a")
		if m.oneIn(6) {
			name, text = m.folder()+".gitignore", m.rules()
		}
		remove(m, dir, name)
		folders.Write(m, dir, folders.Content{name: text})
	}
}

// try runs a command that may have nothing to do.
func (m maker) try(dir string, args ...string) { _ = gitCommand(m, dir, args...).Run() }

func (m maker) repo(dir string, files int) {
	git(m, dir, "init", m.format)
	settings := fmt.Sprintf("[index]\nversion = %s\n[core]\nsplitIndex = %t\nignoreCase = %t\nuntrackedCache = %t\n[splitIndex]\nmaxPercentChange = 100\n",
		m.pick("2", "3", "4"), m.oneIn(3), m.oneIn(4), m.oneIn(4))
	if m.oneIn(4) {
		settings += fmt.Sprintf("[core]\nexcludesFile = %q\n", folders.New(m, folders.Content{"ignore": m.rules()})+"/ignore")
	}
	config, err := os.ReadFile(dir + "/.git/config")
	require.NoError(m, err)
	folders.Write(m, dir, folders.Content{".git/config": string(config) + settings, ".git/info/exclude": m.rules()})
	m.write(dir, files)
	git(m, dir, "add", m.pick("-f", "-A"), ".")
	git(m, dir, "commit", "--allow-empty", "-m", "first")
}

// checkout returns the top of a repository of a random kind, and the folders of all those in it.
func (m maker) checkout() (top string, all []string) {
	top = m.TempDir()
	m.repo(top, 30)
	if m.oneIn(3) {
		linked := filepath.Join(m.TempDir(), "linked")
		git(m, top, "worktree", "add", m.pick("--detach", "--checkout"), linked)
		top = linked
	}
	all = []string{top, top, top}
	if m.oneIn(2) {
		inner := filepath.Join(top, m.pick("module", "a/module"))
		require.NoError(m, os.MkdirAll(inner, 0o755))
		m.repo(inner, 8)
		if all = append(all, inner); !m.oneIn(4) {
			name, _ := filepath.Rel(top, inner)
			folders.Write(m, top, folders.Content{".gitmodules": fmt.Sprintf("[submodule \"m\"]\npath = %s\nurl = ./m\n", name)})
			git(m, top, "add", "-f", ".gitmodules", name)
			git(m, top, "submodule", "absorbgitdirs")
			git(m, top, "commit", "-m", "module")
		}
	}
	return top, all
}

func (m maker) change(dir string) {
	some := filepath.Join(dir, m.path())
	if tracked := splitNUL(git(m, dir, "ls-files", "-z")); len(tracked) > 0 {
		some = filepath.Join(dir, m.pick(tracked...))
	}
	info, err := os.Lstat(some)
	isFile := err == nil && info.Mode().IsRegular()
	switch n := m.IntN(14); {
	case n == 0:
		m.write(dir, 4)
	case n == 1 && isFile:
		remove(m, some, "")
	case n == 2 && isFile:
		require.NoError(m, os.Chmod(some, info.Mode()^0o100))
	case n == 3 && isFile:
		require.NoError(m, os.WriteFile(some, []byte(m.pick("one\n", "two\n")), 0o644))
	case n == 4 && isFile:
		require.NoError(m, os.Chtimes(some, time.Time{}, time.Unix(1e9, 0)))
	case n == 5:
		m.write(dir, 2)
		m.try(dir, "add", m.pick("-N", "-A", "-f"), ".")
	case n == 6 && isFile:
		m.try(dir, "--literal-pathspecs", "rm", "--cached", "--", some)
	case n == 7:
		m.try(dir, "-c", "repack.useDeltaBaseOffset="+m.pick("true", "false"), "repack", "-adf")
		m.try(dir, "pack-refs", "--all")
	case n == 8:
		m.try(dir, "reset", m.pick("--soft", "--mixed"), "HEAD~")
	case n == 9 && isFile:
		// Adding a file again drops what git had noted of its folders.
		m.try(dir, "--literal-pathspecs", "rm", "--cached", "--", some)
		m.try(dir, "--literal-pathspecs", "add", "-f", "--", some)
	default:
		m.write(dir, m.IntN(3))
		m.try(dir, "add", "-A")
		m.try(dir, "commit", "-m", "more")
	}
}

func splitNUL(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == 0 })
}

// askGit returns the files that should be sent from a folder, and whether one is untracked.
func askGit(t *testing.T, dir string) (files []string, untracked bool) {
	for _, line := range splitNUL(git(t, dir, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")) {
		isOther, name := line[0] == '?', strings.TrimSuffix(line[2:], "/")
		switch info, err := os.Lstat(filepath.Join(dir, name)); {
		case err != nil, isOther && filepath.Base(name) == ".env":
		case !info.IsDir():
			files, untracked = append(files, name), untracked || isOther
		case filepath.Base(name) == "module":
			inner, innerUntracked := askGit(t, filepath.Join(dir, name))
			for _, file := range inner {
				files = append(files, name+"/"+file)
			}
			untracked = untracked || innerUntracked || isOther && len(inner) > 0
		}
	}
	slices.Sort(files)
	return slices.Compact(files), untracked
}

func requireAsGit(t *testing.T, dir string) Listing {
	t.Helper()
	l := list(t, dir, Options{})
	files, untracked := askGit(t, dir)
	require.Equal(t, append([]string{}, files...), append([]string{}, filesOf(l)...))
	status := git(t, dir, "status", "--porcelain", "--untracked-files=no", ".")
	head, _ := gitCommand(t, dir, "rev-parse", "-q", "--verify", "HEAD").Output()
	require.Equal(t, Git{strings.TrimSpace(string(head)), untracked || status != ""}, l.Git, "in %s: %s", dir, status)
	return l
}

func TestRandomRepositoriesAreListedAsGitListsThem(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	for seed := range uint64(testkit.Samples(45)) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := maker{T: t, Rand: rand.New(rand.NewPCG(seed, 13))}
			m.format = "--object-format=" + m.pick("sha1", "sha1", "sha256")
			folders.Write(t, home, folders.Content{
				".config/git/ignore": m.rules(), "mine": m.rules(), "included": "[Core] excludesfile = \"~/mine\" ; comment\n",
				".gitconfig": m.pick("", "[include]\n\tpath = included\n"),
			})
			top, all := m.checkout()
			for range 6 {
				m.change(m.pick(all...))
				requireAsGit(t, top)
				// Git lists nothing new in an ignored folder, but one that is named as the project is sent.
				sub := m.pick("a", "sub", "sub/a", "Up")
				if _, err := os.Stat(filepath.Join(top, sub)); err == nil && gitCommand(t, top, "check-ignore", "--no-index", sub).Run() != nil {
					requireAsGit(t, filepath.Join(top, sub))
				}
			}
		})
	}
}
