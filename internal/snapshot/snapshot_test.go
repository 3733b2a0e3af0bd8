package snapshot

import (
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func TestMain(m *testing.M) {
	_ = os.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	_ = os.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	os.Exit(testkit.Isolated(m.Run))
}

type shelf struct {
	store.Store
	t        testing.TB
	stateDir string
	notices  []string
}

func newShelf(t testing.TB) *shelf {
	dir := t.TempDir()
	return &shelf{Store: store.Open(dir), t: t, stateDir: dir}
}

func (s *shelf) take(dir string) Snapshot {
	writer, err := s.Write(s.t.Context())
	require.NoError(s.t, err)
	defer writer.Close()
	s.notices = nil
	taken, err := Take(s.t.Context(), writer, Source{Dir: dir, Notice: func(text errs.Text) { s.notices = append(s.notices, text.String()) }})
	require.NoError(s.t, err)
	return taken
}

func (s *shelf) content(taken Snapshot) folders.Content {
	tree, err := Open(s.t.Context(), s.Store, taken.Tree, "")
	require.NoError(s.t, err)
	content := folders.Content{}
	for _, entry := range tree {
		if entry.Link != "" {
			content[entry.Path] = "-> " + entry.Link
		} else if entry.Mode.IsRegular() {
			text, err := s.Read(entry.Content)
			require.NoError(s.t, err)
			content[entry.Path] = string(text)
		}
	}
	return content
}

func (s *shelf) objects() int {
	paths, err := filepath.Glob(filepath.Join(s.stateDir, "store/objects/*/*"))
	require.NoError(s.t, err)
	return len(paths)
}

func git(t testing.TB, dir string, args ...string) {
	output, err := exec.Command(testkit.Program(t, "git"), append([]string{"-C", dir, "-c", "gc.auto=0"}, args...)...).CombinedOutput()
	require.NoError(t, err, string(output))
}

// settle lets the files' stamps be trusted.
func settle() { time.Sleep(50 * time.Millisecond) }

func TestUnchangedFilesAreStoredOnce(t *testing.T) {
	s := newShelf(t)
	content := folders.Content{"a.py": "same", "pkg/b.py": "same", "empty": "", "big": folders.Noise(1, 3<<20)}
	dir := folders.New(t, content)
	settle()
	first := s.take(dir)
	assert.Equal(t, 3+1, s.objects(), "three contents and a tree")
	stored := folders.Describe(t, s.stateDir)
	assert.Equal(t, first, s.take(dir))
	assert.Equal(t, stored, folders.Describe(t, s.stateDir))

	assert.Equal(t, first.ID, s.take(folders.New(t, content)).ID, "another clone")
	assert.Equal(t, 3+2, s.objects())
	folders.Write(t, dir, folders.Content{"a.py": "other"})
	assert.NotEqual(t, first.ID, s.take(dir).ID)
	assert.Equal(t, 4+3, s.objects())
	assert.Equal(t, content, s.content(first))
}

func TestAnEditThatKeepsSizeAndTimeIsSeen(t *testing.T) {
	s, dir := newShelf(t), t.TempDir()
	path, then := filepath.Join(dir, "lr"), time.Unix(1e9, 0)
	for i := range 20 {
		require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, "%02d", i), 0o644))
		require.NoError(t, os.Chtimes(path, then, then))
		if i%10 == 5 {
			settle()
		}
		require.Equal(t, folders.Content{"lr": fmt.Sprintf("%02d", i)}, s.content(s.take(dir)))
	}
}

func TestWhatIsLeftOutOrLooksWrongIsSaidEachTime(t *testing.T) {
	key, err := ssh.MarshalPrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), "")
	require.NoError(t, err)
	pointer := "version https://git-lfs.github.com/spec/v1\noid sha256:" + strings.Repeat("0", 64) + "\nsize 48000000\n"
	s, dir := newShelf(t), folders.New(t, folders.Content{
		"deploy": string(pem.EncodeToMemory(key)), ".env": "A=1", "lab/pyvenv.cfg": "", "base.pt": pointer,
		"src/a": "a", "inside": "-> src/a", "outside": "-> " + t.TempDir(), "dangling": "-> nowhere",
	})
	folders.Write(t, dir, folders.Content{"src/absolute": "-> " + filepath.Join(dir, "base.pt")})
	settle()
	for range 2 {
		assert.Equal(t, folders.Content{"base.pt": pointer, "src/a": "a", "inside": "-> src/a", "src/absolute": "-> ../base.pt"}, s.content(s.take(dir)))
		require.Len(t, s.notices, 3)
		assert.Contains(t, s.notices[0], `".env", "deploy" (credentials); "lab" (a virtual environment)`)
		assert.Regexp(t, `LFS.*"base.pt"`, s.notices[1])
		assert.Contains(t, s.notices[2], `"dangling", "outside"`)
		assert.Equal(t, 2+1, s.objects(), "the key is not stored")
	}
	folders.Write(t, dir, folders.Content{".gpudevignore": "!deploy\n"})
	assert.Contains(t, s.content(s.take(dir)), "deploy")
}

func TestASubmoduleThatIsNotCheckedOutIsNamed(t *testing.T) {
	s, dir := newShelf(t), folders.New(t, folders.Content{"vendor/lib/": "", "empty/": ""})
	git(t, dir, "init")
	git(t, dir, "update-index", "--add", "--cacheinfo", "160000,"+strings.Repeat("1", 40)+",vendor/lib")
	s.take(dir)
	require.Len(t, s.notices, 1)
	assert.Contains(t, s.notices[0], `not checked out: "vendor/lib".`)
}

func TestAnyNameSurvives(t *testing.T) {
	content := folders.Content{"new\nline": "1", `"q\`: "2", "é <&>": "3"}
	if os.WriteFile(filepath.Join(t.TempDir(), "\xff"), nil, 0o600) == nil {
		content["latin-\xe9"] = "4"
	}
	s := newShelf(t)
	assert.Equal(t, content, s.content(s.take(folders.New(t, content))))
}

func TestChangesAreNamedAndNotStored(t *testing.T) {
	s, dir := newShelf(t), folders.New(t, folders.Content{"edited": "1", "gone": "2", "touched": "3", "program": "4"})
	taken := s.take(dir)
	before := s.objects()
	folders.Write(t, dir, folders.Content{"edited": "5", "touched": "3", "new/file": "6", "empty/": ""})
	require.NoError(t, os.Remove(filepath.Join(dir, "gone")))
	require.NoError(t, os.Chmod(filepath.Join(dir, "program"), 0o755))
	changes, err := Changes(t.Context(), s.Store, Source{Dir: dir}, taken.Tree)
	require.NoError(t, err)
	assert.Equal(t, []string{"edited", "gone", "new/file", "program"}, changes)
	assert.Equal(t, before, s.objects())
}

func TestADamagedCopyIsRepairedFromTheFolderOrRefused(t *testing.T) {
	s, dir := newShelf(t), folders.New(t, folders.Content{"train.py": "good"})
	taken := s.take(dir)
	tree, err := s.ReadTree(taken.Tree)
	require.NoError(t, err)
	damage := func() { require.NoError(t, os.WriteFile(s.Path(tree[0].Content), []byte("evil"), 0o600)) }

	require.NoError(t, os.WriteFile(s.Path(taken.Tree), nil, 0o600))
	assert.Equal(t, taken, s.take(dir), "the list is stored again")

	damage()
	_, err = Open(t.Context(), s.Store, taken.Tree, dir)
	require.NoError(t, err)
	assert.Equal(t, folders.Content{"train.py": "good"}, s.content(taken))

	damage()
	folders.Write(t, dir, folders.Content{"train.py": "newer"})
	_, err = Open(t.Context(), s.Store, taken.Tree, dir)
	require.ErrorIs(t, err, store.ErrDamaged)
	assert.ErrorContains(t, err, "train.py")
}

func TestPruneSparesWhatIsNamedOrPinned(t *testing.T) {
	s := newShelf(t)
	named := s.take(folders.New(t, folders.Content{"shared": "1", "own": "2"}))
	dir := folders.New(t, folders.Content{"shared": "1", "own": "3"})
	settle()
	pinned := s.take(dir)
	writer, err := s.Write(t.Context())
	require.NoError(t, err)
	release, err := writer.Pin(pinned.Tree)
	require.NoError(t, err)
	writer.Close()
	prune := func(dryRun bool) int64 {
		freed, err := s.Prune(t.Context(), func() ([]store.Hash, error) { return []store.Hash{named.Tree}, nil }, dryRun)
		require.NoError(t, err)
		return freed
	}

	assert.Zero(t, prune(false))
	release()
	wouldFree := prune(true)
	assert.Equal(t, 3+2, s.objects())
	assert.Equal(t, wouldFree, prune(false))
	assert.Equal(t, 2+1, s.objects())
	assert.Equal(t, folders.Content{"shared": "1", "own": "2"}, s.content(named))
	assert.Equal(t, folders.Content{"shared": "1", "own": "3"}, s.content(s.take(dir)), "stored again")
}

// BenchmarkUnchanged takes a second snapshot of 7,000 committed files, beside git status.
func BenchmarkUnchanged(b *testing.B) {
	content := folders.Content{".gitignore": strings.Repeat("*.py[cod]\nbuild/\n/docs/_build\n.cache\n", 40)}
	for i := range 7000 {
		content[fmt.Sprintf("package%d/module%d/source_file_%d.py", i%20, i%700, i)] = strings.Repeat(fmt.Sprintln("x =", i), 400)
	}
	s, dir := newShelf(b), folders.New(b, content)
	time.Sleep(time.Second) // git reads a file again if it is as young as the index
	git(b, dir, "init")
	git(b, dir, "add", ".")
	git(b, dir, "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-qm", "code")
	b.Run("first snapshot", func(b *testing.B) {
		for b.Loop() {
			newShelf(b).take(dir)
		}
	})
	s.take(dir)
	b.Run("second snapshot", func(b *testing.B) {
		before := s.objects()
		for b.Loop() {
			s.take(dir)
		}
		b.ReportMetric(float64(s.objects()-before), "new-objects")
	})
	b.Run("git status", func(b *testing.B) {
		for b.Loop() {
			git(b, dir, "status")
		}
	})
}
