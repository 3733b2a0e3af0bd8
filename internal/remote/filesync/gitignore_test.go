package filesync

import (
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func scanned(t *testing.T, source reader, options Options) (files []string) {
	s := newScan(source, options, false, place{})
	require.NoError(t, s.run(t.Context()))
	for _, e := range s.entries {
		if e.kind != folder {
			files = append(files, e.path)
		}
	}
	return files
}

func randomIgnoreFile(random *rand.Rand) string {
	pieces := []string{
		"a", "b", "sub", "*", "**", "?", "*.log", "x.*", "[a-b]", "[!a]", "[[:digit:]]*", "[]a]", "[", `\#c`, "#c", `\!d`, `e\ `, "e ", "é", "??", `\`, "s*b", "*b",
	}
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	text, newline := pick("", "", "\ufeff"), pick("\n", "\r\n")
	for range random.IntN(5) {
		line := pick(pieces...)
		for random.IntN(3) == 0 {
			line += "/" + pick(pieces...)
		}
		text += pick("", "", "!") + pick("", "", "", "/") + line + pick("", "", "", "/", "  ") + newline
	}
	return strings.TrimSuffix(text, pick("", "\n"))
}

func TestIgnoreFilesMeanWhatTheyDoToGit(t *testing.T) {
	t.Parallel()
	program := testkit.Program(t, "git")
	content := folders.Content{}
	for _, dir := range []string{"", "sub/", "sub/sub/", "sub/a/", "a/", "a/sub/", "a/a/sub/"} {
		for _, name := range []string{"b", "x.log", "1.txt", "#c", "!d", "e ", "e", "é", "]"} {
			content[dir+name] = ""
		}
	}
	repo := folders.New(t, content)
	git := func(dir string, args ...string) []string {
		cmd := exec.Command(program, append([]string{"-c", "core.ignoreCase=false"}, args...)...)
		cmd.Dir, cmd.Env = repo+dir, []string{"HOME=" + repo, "GIT_CONFIG_NOSYSTEM=1"}
		out, err := cmd.Output()
		require.NoError(t, err)
		return strings.FieldsFunc(string(out), func(r rune) bool { return r == 0 })
	}
	git("", "init", "-q")

	for seed := range uint64(230) {
		random := rand.New(rand.NewPCG(seed, 2))
		rules := folders.Content{}
		for _, name := range []string{".gitignore", "sub/.gitignore", "a/sub/.gitignore", ".git/info/exclude"} {
			rules[name] = randomIgnoreFile(random)
		}
		folders.Write(t, repo, rules)
		for _, dir := range []string{"", "/a/sub"} {
			// Git lists nothing in an ignored folder, but one that is named as the source is copied.
			if want := git(dir, "ls-files", "-z", "--others", "--exclude-standard"); len(want) > 0 || dir == "" {
				require.ElementsMatch(t, want, scanned(t, &localTree{root: repo + dir}, Options{GitIgnore: true}), "seed %d in %q: %q", seed, dir, rules)
			}
		}
	}
}

func TestIgnoreFilesHoldInBothDirections(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig) {
		utf16 := "\xff\xfe.\x00e\x00n\x00v\x00\r\x00\n\x00"
		kept := folders.Content{".gitignore": "*.log\r\n/build/\r\n", "a/.gitignore": "!keep.log", "a/keep.log": "", "a/build/f": "", "w/.gitignore": utf16, "back.log": ""}
		content := folders.Content{".git/HEAD": "", "a/.git": "", "x.log": "", "build/f": "", "w/.env": "", "a/also": ""}
		maps.Copy(content, kept)
		r.eachWay(t, content, func(t *testing.T, w way, sync func(Options) Result) {
			sync(Options{GitIgnore: true, Exclude: []string{"also", "!back.log"}})
			require.Equal(t, kept, folders.Read(t, w.to))
		})
	})
}

func TestRulesAboveTheSourceHoldUnlessTheyIgnoreIt(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig) {
		r.put(t, folders.Content{"repo/.git/": "", "repo/.gitignore": "*.pyc\nout/", "repo/src/a.py": "", "repo/src/a.pyc": "", "repo/out/b.pyc": ""})
		for source, want := range map[string]string{"repo/src": "a.py", "repo/out": "b.pyc"} {
			dest := t.TempDir()
			_, err := r.Download(t.Context(), source, dest, Options{GitIgnore: true})
			require.NoError(t, err)
			require.Equal(t, []string{want}, slices.Collect(maps.Keys(folders.Read(t, dest))))
		}
	})
}

func TestAnUploadFollowsTheRulesOfAProjectButHoldsNothingBack(t *testing.T) {
	program := testkit.Program(t, "git")
	eachPath(t, func(t *testing.T, r *rig) {
		main, branch := folders.New(t, folders.Content{"logsetup.py": "", "logs/kept": "", "out/gone": "", "notes": ""}), t.TempDir()
		for _, args := range [][]string{{"init"}, {"add", "."}, {"commit", "-m", "code"}, {"worktree", "add", branch}} {
			cmd := exec.Command(program, append([]string{"-c", "user.name=t", "-c", "user.email=t@example.invalid"}, args...)...)
			cmd.Dir, cmd.Env = main, []string{"HOME=" + main, "GIT_CONFIG_NOSYSTEM=1"}
			require.NoError(t, cmd.Run())
		}
		folders.Write(t, main, folders.Content{".git/info/exclude": "private\nlog*\ndata/\nout/"})
		sent := folders.Content{
			"logsetup.py": "", "logs/kept": "", "data/small.csv": "", ".env": "", "venv/pyvenv.cfg": "", ".gpudevignore": "./notes\n!data/small.csv",
		}
		folders.Write(t, branch, sent)
		folders.Write(t, branch, folders.Content{"private": "", "logs/new": "", "data/large.csv": "", "out/new": ""})
		require.NoError(t, os.Remove(branch+"/out/gone"))

		r.put(t, folders.Content{"dest/out/result": "", "dest/out/gone": ""})
		_, err := r.Upload(t.Context(), branch, "dest", Options{GitIgnore: true, Mirror: true})
		require.NoError(t, err)
		sent["out/result"] = ""
		require.Equal(t, sent, folders.Read(t, r.path("dest")))
	})
}

func TestAPatternThatBeginsWithDotSlashStartsAtTheSource(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig) {
		kept := folders.Content{"a/data/f": "", "a/out/f": "", "x.bin": ""}
		content := folders.Content{"data/f": "", "out/f": "", "a/x.bin": "", "a/b/f": ""}
		maps.Copy(content, kept)
		r.eachWay(t, content, func(t *testing.T, w way, sync func(Options) Result) {
			for _, gitIgnore := range []bool{false, true} {
				sync(Options{GitIgnore: gitIgnore, Exclude: []string{"./data", "./out/", ".//a/./b", "*.bin", "!./x.bin"}})
				require.Equal(t, kept, folders.Read(t, w.to))
			}
		})
	})
}

func TestNamesThatTheDestinationCannotHoldAreSkipped(t *testing.T) {
	t.Parallel()
	source := answering(listingOf(record("f", "./A", ""), record("f", "./a", ""), record("f", `./..\x`, ""), record("f", "./c:x", "")), "", "")
	s := newScan((&visit{tools: source.tools, remote: source.config.Remote}).at("/src"), Options{}, true, place{system: "windows"})
	require.NoError(t, s.run(t.Context()))
	require.Equal(t, []string{"A"}, pathsOf(s.entries))
	require.Len(t, s.skipped, 3)
}
