package project

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func TestALinkedWorktreeObeysInfoExclude(t *testing.T) {
	main, linked := committed(t, empty("train.py")), t.TempDir()
	git(t, main, "worktree", "add", linked)
	folders.Write(t, main, folders.Content{".git/info/exclude": "private"})
	folders.Write(t, linked, empty("private"))
	assert.Equal(t, []string{"train.py"}, leaves(requireAsGit(t, linked)))

	remove(t, main, ".git")
	assert.Equal(t, Git{Dirty: true}, list(t, linked, Options{}).Git, "a worktree without its repository")
}

func TestEveryStateOfACheckoutIsReadAsGitReadsIt(t *testing.T) {
	for name, c := range map[string]struct {
		steps string // commands of git, and "write NAME"
		dirty bool
	}{
		"clean":                   {"", false},
		"no commit yet":           {"checkout --orphan new", true},
		"conflict":                {"checkout -b other; write a/f; commit -am 1; checkout main; write a/f; commit -am 2; merge other", true},
		"intent to add":           {"write new; add -N new", true},
		"assumed unchanged":       {"update-index --assume-unchanged top; write top", false},
		"skipped":                 {"update-index --skip-worktree top; write top", false},
		"sparse":                  {"sparse-checkout set a", false},
		"sparse index":            {"sparse-checkout set --sparse-index a", false},
		"sparse index, restaged":  {"sparse-checkout set --sparse-index a; rm --cached top; add top", false},
		"sparse index, staged":    {"write b/f; commit -am 1; sparse-checkout set --sparse-index a; reset --soft HEAD~", true},
		"outside the sparse part": {"sparse-checkout set --sparse-index a; write b/c/f.log", true},
		"split index":             {"config splitIndex.maxPercentChange 100; update-index --split-index; rm -r b; write a/f; write new; add .; commit -m 1", false},
		"the case differs":        {"config core.ignoreCase true; mv top Top; commit -m 1", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := committed(t, folders.Content{".gitignore": "*.log", "top": "", "a/f": "", "b/f": "", "b/c/f.log": "", "b/d/f": ""})
			for i, step := range strings.FieldsFunc(c.steps, func(r rune) bool { return r == ';' }) {
				if words := strings.Fields(step); words[0] == "write" {
					folders.Write(t, dir, folders.Content{words[1]: fmt.Sprint(i)})
				} else if err := gitCommand(t, dir, words...).Run(); words[0] != "merge" {
					require.NoError(t, err, step)
				}
			}
			assert.Equal(t, c.dirty, requireAsGit(t, dir).Git.Dirty)
			requireAsGit(t, dir+"/a")
		})
	}
}

func TestTreesAreReadFromDeltasAndAlternates(t *testing.T) {
	for _, byOffset := range []string{"true", "false"} {
		content := folders.Content{}
		for i := range 200 {
			content[fmt.Sprint("d/file", i)] = fmt.Sprint(i)
		}
		origin, clone := committed(t, content), t.TempDir()
		git(t, origin, "config", "splitIndex.maxPercentChange", "100")
		git(t, origin, "update-index", "--split-index")
		for _, pattern := range []string{"d/file1??", "d/file7", "d/file8"} {
			git(t, origin, "rm", pattern)
			git(t, origin, "commit", "-m", "less")
		}
		git(t, origin, "-c", "repack.useDeltaBaseOffset="+byOffset, "repack", "-adf")
		git(t, origin, "clone", "--shared", origin, clone)
		for _, dir := range []string{origin, clone} {
			git(t, dir, "rm", "--cached", "d/file0")
			git(t, dir, "add", "d/file0")
			assert.False(t, requireAsGit(t, dir).Git.Dirty)
		}
		remove(t, origin, ".git/objects/pack")
		assert.True(t, list(t, clone, Options{}).Git.Dirty, "it cannot be known")
	}
}

func TestHeadIsReadFromReftables(t *testing.T) {
	dir, linked := folders.New(t, empty("a")), t.TempDir()
	if gitCommand(t, dir, "init", "--ref-format=reftable").Run() != nil {
		t.Skip("git is older than 2.45")
	}
	requireAsGit(t, dir)
	commit(t, dir)
	update, refs := gitCommand(t, dir, "update-ref", "--stdin"), ""
	for i := range 500 {
		refs += fmt.Sprintf("create refs/heads/b%d HEAD\n", i)
	}
	update.Stdin = strings.NewReader(refs)
	require.NoError(t, update.Run())
	git(t, dir, "worktree", "add", linked)
	commit(t, linked)
	for range 2 {
		assert.NotEqual(t, requireAsGit(t, dir).Git, requireAsGit(t, linked).Git)
		git(t, dir, "pack-refs")
	}
}

func TestARecordedReftableIsReadWithAnyGit(t *testing.T) {
	// Written by git 2.56: HEAD, refs/heads/machine and refs/heads/main.
	table, err := hex.DecodeString("5245465401001000000000000000000100000000000000037200007e002348454144000f726566732f68656164732f6d61696e008011726566732f68" +
		"656164732f6d616368696e65024216ec61d64abc4e1da14ebb2a1b4307e10cf8100d11696e014216ec61d64abc4e1da14ebb2a1b4307e10cf8100000" +
		"1c0000330002524546540100100000000000000000010000000000000003000000000000000000000000000000000000000000000000000000000000" +
		"00000000000000000000bde1d089")
	require.NoError(t, err)
	dir := folders.New(t, folders.Content{".git/HEAD": "ref: refs/heads/.invalid", ".git/reftable/tables.list": "a.ref\n", ".git/reftable/a.ref": string(table)})
	assert.Equal(t, "4216ec61d64abc4e1da14ebb2a1b4307e10cf810", list(t, dir, Options{}).Git.Commit)
	folders.Write(t, dir, folders.Content{".git/reftable/a.ref": string(table[:60])})
	assert.Equal(t, Git{Dirty: true}, list(t, dir, Options{}).Git)
}

func TestOnlyWhatIsSentOrTrackedMakesATreeDirty(t *testing.T) {
	for name, c := range map[string]struct {
		content folders.Content
		options Options
		dirty   bool
	}{
		"a credential":           {content: empty(".env venv/pyvenv.cfg")},
		"a key by its content":   {content: folders.Content{"deploy": "-----BEGIN PRIVATE KEY-----\nabc\n"}},
		"an empty folder":        {content: empty("new/")},
		"an excluded new file":   {content: empty("out/a"), options: Options{Exclude: []string{"out", "docs"}}},
		"a tracked entry":        {options: Options{Exclude: []string{"docs"}, Always: []string{"docs/a"}}},
		"an ignored entry":       {content: empty("scratch.py"), options: Options{Always: []string{"scratch.py"}}, dirty: true},
		"an excluded, edited":    {content: folders.Content{"docs/a": "2"}, options: Options{Exclude: []string{"docs"}}, dirty: true},
		"the same, written anew": {content: folders.Content{"docs/a": "1"}},
	} {
		dir := committed(t, folders.Content{"docs/a": "1", ".gitignore": "scratch*"})
		folders.Write(t, dir, c.content)
		assert.Equal(t, c.dirty, list(t, dir, c.options).Git.Dirty, name)
	}
}

func TestAFileThatGitConvertsIsCleanAfterATouch(t *testing.T) {
	const weights = "weights"
	pointer := fmt.Sprintf("version https://git-lfs.github.com/spec/v1\noid sha256:%x\nsize %d\n", sha256.Sum256([]byte(weights)), len(weights))
	dir := committed(t, folders.Content{".gitattributes": "*.txt text\n*.pt filter=lfs", "pointer": pointer})
	folders.Write(t, dir, folders.Content{"a.txt": "a\r\nb\r\n", "a.pt": weights})
	git(t, dir, "config", "filter.lfs.clean", "cat >/dev/null; cat pointer")
	for _, hour := range []int64{1, 2} {
		for _, name := range []string{"a.txt", "a.pt"} {
			require.NoError(t, os.Chtimes(filepath.Join(dir, name), time.Time{}, time.Unix(1e9+3600*hour, 0)))
		}
		if hour == 1 {
			commit(t, dir)
		}
	}
	assert.False(t, requireAsGit(t, dir).Git.Dirty)
	folders.Write(t, dir, folders.Content{"a.pt": strings.ToUpper(weights)})
	assert.True(t, list(t, dir, Options{}).Git.Dirty)
}

func TestADamagedIndexNeverGivesAShorterList(t *testing.T) {
	dir := committed(t, folders.Content{".gitignore": "*", "a/b": "", "a/c": ""})
	for _, version := range []string{"2", "4"} {
		git(t, dir, "update-index", "--index-version", version)
		whole, err := os.ReadFile(dir + "/.git/index")
		require.NoError(t, err)
		for i := range len(whole) - 20 {
			flipped := []byte(string(whole))
			flipped[i] ^= 0xff
			for _, damaged := range [][]byte{whole[:i], flipped} {
				folders.Write(t, dir, folders.Content{".git/index": string(damaged)})
				_, err := List(t.Context(), dir, Options{})
				require.ErrorContains(t, err, "git index", "byte %d", i)
			}
			// With index.skipHash the damage can go unnoticed, but must not crash.
			clear(flipped[len(whole)-20:])
			folders.Write(t, dir, folders.Content{".git/index": string(flipped)})
			_, _ = List(t.Context(), dir, Options{})
		}
		folders.Write(t, dir, folders.Content{".git/index": string(whole)})
	}
}

func TestTreesThatHoldNoFileAreNotWalked(t *testing.T) {
	dir := committed(t, nil)
	tree := git(t, dir, "rev-parse", "HEAD^{tree}")
	for range 40 {
		double := gitCommand(t, dir, "mktree")
		double.Stdin = strings.NewReader(fmt.Sprintf("040000 tree %s\ta\n040000 tree %[1]s\tb\n", tree))
		out, err := double.Output()
		require.NoError(t, err)
		tree = strings.TrimSpace(string(out))
	}
	head := git(t, dir, "commit-tree", "-m", "empty folders", tree)
	git(t, dir, "update-ref", "HEAD", head)
	assert.Equal(t, Git{Commit: head, Dirty: true}, list(t, dir, Options{}).Git)
}

// BenchmarkUnchanged lists 7,000 tracked files, beside git status.
func BenchmarkUnchanged(b *testing.B) {
	content := folders.Content{".gitignore": strings.Repeat("*.py[cod]\nbuild/\n/docs/_build\n.cache\n", 40)}
	for i := range 7000 {
		content[fmt.Sprintf("package%d/module%d/source_file_%d.py", i%20, i%700, i)] = fmt.Sprint(i)
	}
	dir := folders.New(b, content)
	time.Sleep(time.Second) // git reads a file again if it is as young as the index
	git(b, dir, "init")
	commit(b, dir)
	b.Run("List", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			if l, err := List(b.Context(), dir, Options{}); err != nil || l.Git.Dirty {
				b.Fatal(l.Git, err)
			}
		}
	})
	b.Run("git status", func(b *testing.B) {
		for b.Loop() {
			git(b, dir, "status", "--porcelain")
		}
	})
}
