//go:build unix

package workdir

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func TestTrialStartsAsTheBaseWasLeft(t *testing.T) {
	onEachShell(t, func(r rig) {
		r.write(r.base, folders.Content{
			"train.py": "code", "-rf": "", ".hidden": "h", "empty/": "", "almost": large[1:], "weights": large,
			"locked/deep/small": "s", "locked/deep/big": large, "link": "-> locked/deep", "dangling": "-> " + hostile,
			hostile + "/" + hostile: large, hostile + "/small" + hostile: "s", hostile + "/link" + hostile: "-> ../weights",
		})
		r.in(r.base, `chmod 750 train.py empty; chmod 400 almost weights; chmod 555 locked locked/deep
			touch -t 200102030405 train.py weights locked; touch -t 200203040506 empty locked/deep`)
		before := folders.Describe(r, r.base)
		r.start()
		assert.Equal(r, before, folders.Describe(r, r.dir))
		assert.Equal(r, before, folders.Describe(r, r.base))
		assert.ElementsMatch(r, []string{"weights", "locked/deep/big", hostile + "/" + hostile}, r.linked())
		assert.Empty(r, r.sh(Check(r.template)))

		r.sh(Remove(r.dir))
		assert.Empty(r, r.names(r.root+"/trials"))
		assert.Equal(r, before, folders.Describe(r, r.base))
	})
}

func many(content folders.Content, dir string, n int, text string) folders.Content {
	for i := range n {
		content[fmt.Sprint(dir, "/", i)] = text
	}
	return content
}

func TestFilesOfAMebibyteAreLinked(t *testing.T) {
	t.Parallel()
	r := newRig(t, "sh")
	text := strings.Repeat("x", 1<<20)
	r.write(r.base, folders.Content{"linked": text, "copied": text[1:]})
	r.sh(Freeze(r.base, r.template, nil, nil))
	r.sh(Make(r.template, r.dir))
	assert.Equal(t, []string{"linked"}, r.linked())
}

func TestEmptyBase(t *testing.T) {
	onEachShell(t, func(r rig) {
		r.start()
		assert.Empty(r, r.names(r.dir))
	})
}

func TestSmallFilesOverTheBudgetAreLinkedButNotTheCode(t *testing.T) {
	for name, c := range map[string]struct{ files, size, linked int }{
		"within":    {tiny.files - 2, 1, 0},
		"too many":  {tiny.files - 1, 1, tiny.files - 1},
		"too heavy": {21, tiny.large - 1, 21},
	} {
		t.Run(name, func(t *testing.T) {
			onEachShell(t, func(r rig) {
				content := many(folders.Content{"train.py": "t", "src/net/model.py": "m"}, "images", c.files, large[:c.size])
				r.write(r.base, content)
				r.start()
				assert.Equal(r, content, folders.Read(r, r.dir))
				assert.Len(r, r.linked(), c.linked)
				assert.NotContains(r, r.linked(), "train.py")
				assert.NotContains(r, r.linked(), "src/net/model.py")
			})
		})
	}
}

func TestSkippedNamesAreLeftOut(t *testing.T) {
	onEachShell(t, func(r rig) {
		r.template, r.dir = r.base+"/"+hostile+"/template", r.base+"/"+hostile+"/1"
		r.write(r.base, folders.Content{hostile + "/old": large, "a*": large, "ab": "kept", "sub/a*": large, "out": "-> " + hostile + "/old"})
		r.sh(tiny.freeze(r.base, r.template, []string{hostile, "a*"}, nil))
		r.sh(Make(r.template, r.dir))
		want := folders.Content{"ab": "kept", "sub/a*": large, "out": "-> " + r.base + "/" + hostile + "/old"}
		assert.Equal(r, want, folders.Read(r, r.dir))

		r.sh(tiny.freeze(r.base, r.base+"/top", []string{hostile, "top"}, nil))
		assert.Equal(r, []string{"a*", "sub"}, r.names(r.base+"/top/link"))
	})
}

func TestSymbolicLinksMeanWhatTheyDid(t *testing.T) {
	onEachShell(t, func(r rig) {
		real := r.base
		r.base = r.root + "/alias"
		require.NoError(r, os.Symlink(real, r.base))
		content, want := folders.Content{"data/x": "x"}, folders.Content{"data/x": "x"}
		for name, texts := range map[string][2]string{
			"absolute":       {real + "/data/x", "./data/x"},
			"by alias":       {r.base + "/data/", "./data"},
			"top":            {real, "."},
			"a/b/x":          {real + "/data/x", "../../data/x"},
			"a/top":          {real, "../."},
			"a/" + hostile:   {real + "/new" + hostile, "../new" + hostile},
			"a/relative":     {"../a/../data", "../a/../data"},
			"a/out":          {"../../shared", r.root + "/shared"},
			"out and in":     {"../base" + hostile + "/data", "./data"},
			"similar":        {real + "2/x", real + "2/x"},
			"through":        {real + "/../x", real + "/../x"},
			"a -> b":         {"/x\n//y -> z", "/x\n//y -> z"},
			"leads nowhere?": {"1.0", "1.0"},
		} {
			content[name], want[name] = "-> "+texts[0], "-> "+texts[1]
		}
		r.write(real, content)
		r.start()
		assert.Equal(r, want, folders.Read(r, r.dir))
		assert.Equal(r, content, folders.Read(r, real))
	})
}

func TestWhatCannotBeCopiedIsNoFailure(t *testing.T) {
	onEachShell(t, func(r rig) {
		r.write(r.base, folders.Content{"ok": "ok", "secret": "s", "closed/x": large, "blind/x": "x", "theirs": large, "own/x": large})
		r.in(r.base, "mkfifo pipe; chmod 0 secret closed; chmod 400 blind; chmod 700 own")
		if r.user != nil {
			require.NoError(r, os.Chown(r.base+"/theirs", 0, 0))
		}
		r.start()
		r.in(r.dir, `[ -s ok ]; [ -s theirs ]; [ -s own/x ]; [ -d closed ]; [ ! -e pipe ]`)
		assert.Empty(r, r.sh(Check(r.template)))
	})
}

func TestCheckNoticesOnlyWritesInPlace(t *testing.T) {
	onEachShell(t, func(r rig) {
		content := folders.Content{"small": "s"}
		for _, name := range []string{"same", "deleted", "renamed", "replaced", "linked", "grown", "older", "soon", "a/" + hostile} {
			content[name] = large
		}
		r.write(r.base, content)
		then := time.Unix(1e9, 0)
		require.NoError(r, os.Chtimes(r.base+"/soon", then, then))
		r.start()
		r.in(r.dir, `echo >>small; rm deleted; mv renamed other; echo >new; mv new replaced; ln linked again`)
		assert.Empty(r, r.sh("export TZ=EST5\n"+Check(r.template)))

		r.in(r.dir, `echo >>grown; touch -r same grown; cp same old; touch -t 200001010000 old; cp -p old older; echo >>a/`+shell.Quote(hostile))
		require.NoError(r, os.Chtimes(r.dir+"/soon", then, then.Add(time.Microsecond)))
		changed := strings.Split(strings.TrimSuffix(r.sh(Check(r.template)), "\n"), "\n")
		assert.ElementsMatch(r, []string{"grown", "older", "soon", "a/" + strings.ReplaceAll(hostile, "\n", "?")}, changed)

		r.template, r.dir = r.root+"/second", r.root+"/trials/2"
		r.start(changed...)
		assert.ElementsMatch(r, []string{"same", "deleted", "renamed", "replaced", "linked"}, r.linked())
	})
}

func TestPrivateFoldersAndAbsolutePaths(t *testing.T) {
	onEachShell(t, func(r rig) {
		content := folders.Content{"cache/a/b": large, "cache2": large, "db": large, "sub/db": large}
		r.write(r.base, content)
		r.start("cache/", r.base+"/db", "absent")
		assert.ElementsMatch(r, []string{"cache2", "sub/db"}, r.linked())
		assert.Equal(r, content, folders.Read(r, r.dir))
	})
}

func TestManyFilesAndTheLimitOfCheck(t *testing.T) {
	t.Parallel()
	r := newRig(t, "sh")
	content := many(folders.Content{}, strings.Repeat("long", 20), 1100, "")
	r.write(r.base, content)
	r.start()
	r.in(r.dir, "find . -type f -exec touch -t 200001010000 {} +")
	changed := strings.Fields(r.sh(Check(r.template)))
	assert.Len(t, changed, 1000)

	r.template, r.dir = r.root+"/second", r.root+"/trials/2"
	r.start(changed...)
	assert.Equal(t, content, folders.Read(t, r.dir))
	assert.Len(t, r.linked(), 100)
}

func TestCheckStartsNoProgramWhenNothingIsLinked(t *testing.T) {
	t.Parallel()
	r := newRig(t, "sh")
	r.write(r.base, folders.Content{"small": "s"})
	r.start()
	assert.Empty(t, r.sh("PATH=/absent\n"+Check(r.template)))
}

func TestRepeatsChangeNothing(t *testing.T) {
	onEachShell(t, func(r rig) {
		r.write(r.base, folders.Content{"a": "frozen"})
		r.start()
		r.write(r.base, folders.Content{"a": "later"})
		r.write(r.dir, folders.Content{"a": "the trial's"})
		r.start()
		assert.Equal(r, folders.Content{"a": "the trial's"}, folders.Read(r, r.dir))
		r.sh(Remove(r.dir))
		r.sh(Remove(r.dir))
		r.start()
		assert.Equal(r, folders.Content{"a": "frozen"}, folders.Read(r, r.dir))
	})
}

func TestRemoveOpensFoldersAndFollowsNoLink(t *testing.T) {
	onEachShell(t, func(r rig) {
		r.write(r.base, folders.Content{"a/b/big": large})
		r.in(r.base, "chmod 444 a/b/big; chmod 555 a")
		before := folders.Describe(r, r.base)
		r.start()
		require.NoError(r, os.Symlink(r.base, r.dir+"/base"))
		r.in(r.dir, "chmod 0 a/b a; chmod 500 .")
		r.sh(Remove(r.dir))
		require.NoError(r, os.Symlink(r.base, r.dir))
		r.sh(Remove(r.dir + "/"))
		assert.Empty(r, r.names(r.root+"/trials"))
		assert.Equal(r, before, folders.Describe(r, r.base))
	})
}

func TestPlaceReplacesWhatIsThere(t *testing.T) {
	onEachShell(t, func(r rig) {
		content := folders.Content{hostile: "h", "sub/x": "x", "empty/": "", "link": "-> sub"}
		r.write(r.base, content)
		r.in(r.base, "chmod 555 . sub")
		r.write(r.root, folders.Content{"file": "f", "other/y": "y", "to other": "-> other"})
		for _, dst := range []string{r.root + "/new/" + strings.Repeat("n", 255), r.root + "/to other"} {
			r.sh(Place(r.root+"/file", dst))
			assert.True(r, os.SameFile(r.stat(r.root+"/file"), r.stat(dst)))
			r.sh(Place(r.root+"/other", dst))
			r.sh(Place(r.base, dst))
			assert.Equal(r, content, folders.Read(r, dst))
			assert.True(r, os.SameFile(r.stat(r.base+"/sub/x"), r.stat(dst+"/sub/x")))

			first := r.stat(dst)
			r.sh(Place(r.base, dst))
			assert.True(r, os.SameFile(first, r.stat(dst)), "a repeat leaves the folder in place")
			r.sh(Place(r.root+"/file", dst))
			r.sh(Place(r.root+"/file", dst))
			r.fails(Place(r.root+"/absent", dst), "No such file")
			assert.True(r, os.SameFile(r.stat(r.root+"/file"), r.stat(dst)))
		}
		assert.Equal(r, folders.Content{"y": "y"}, folders.Read(r, r.root+"/other"))
		assert.Len(r, r.names(r.root+"/new"), 1)
	})
}

func TestWrongPathsAreRefused(t *testing.T) {
	onEachShell(t, func(r rig) {
		r.write(r.root, folders.Content{"file": "f", "full/x": "x"})
		r.fails(Make(r.template, r.dir), "No such file")
		r.fails(Check(r.template), "is not a template")
		r.fails(Freeze(r.root+"/absent", r.template, nil, nil), "absent")
		r.fails(Freeze(r.base, r.root+"/full", nil, nil), "is not a template")
		r.sh(r.freeze())
		r.fails(Make(r.template, r.root+"/file"), "is not a folder")
		r.in(r.root+"/full", "! (\n"+Remove("x")+") 2>/dev/null; [ -e x ]")
		assert.Empty(r, r.names(r.root+"/trials"))
	})
}
