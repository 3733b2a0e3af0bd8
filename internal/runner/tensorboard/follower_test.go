package tensorboard

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

const events = "logs/events.out.tfevents.1"

func TestAFileIsFollowedAsItGrows(t *testing.T) {
	onEachShell(t, func(r *rig) {
		assert.Empty(r, r.run(true))
		r.add(events)
		assert.Empty(r, r.drain())
		r.add(events, opening(1), point(0, "hp_metric", -1), image(5000), loss(1)[:20])
		assert.Empty(r, r.drain())
		made, _ := filepath.Glob(r.local + "*")
		assert.Empty(r, made)

		r.add(events, loss(1)[20:], point(1, "eval/loss", 0.1), loss(1), loss(2)[:5])
		assert.False(r, r.round(false))
		assert.Empty(r, r.run(false))
		assert.Empty(r, r.run(true))
		r.add(events, loss(2)[5:])
		assert.Equal(r, `{"step":1,"loss":1,"eval/loss":0.1}`+"\n"+losses(1, 2), r.drain())
	})
}

func TestNothingIsPrintedWithoutTheStampOrTheFolder(t *testing.T) {
	r := newRig(t)
	r.add(events, opening(1), loss(1))
	require.NoError(t, os.Rename(r.stamp, r.stamp+"2"))
	assert.Empty(t, r.run(true))
	r.stamp, r.dir = r.stamp+"2", r.path("absent")
	assert.Empty(t, r.run(true))
}

func TestAFileMayHaveAnyName(t *testing.T) {
	onEachShell(t, func(r *rig) {
		names := []string{"-n", `it's "a" $(exit) \n`, "a\n\nb\n./c\n", "* [a]", " a:1 ", "gone\n", "é"}
		if runtime.GOOS == "linux" {
			names = append(names, "\xff\xc3")
		}
		for step := range 2 {
			for i, name := range names {
				if name += "/tfevents" + strings.ReplaceAll(name, "/", ""); step == 0 {
					r.add(name, opening(float64(i+1)))
				}
				r.add(name, point(int64(step), fmt.Sprint("tag", i), 1))
			}
			assert.Equal(r, (step+1)*len(names), strings.Count(r.drain(), `"tag`))
			r.follower = NewFollower(r.local)
			assert.Empty(r, r.run(true))
		}
	})
}

func TestASearchLeavesOutWhatIsNotTheRuns(t *testing.T) {
	onEachShell(t, func(r *rig) {
		for i, folder := range []string{".cache", "gpudev-runs/other", "env/lib/site-packages", "miniconda3", "1/2/3/4/5/6/7/8"} {
			r.add(folder+"/tfevents", opening(float64(i+2)), loss(9))
		}
		require.NoError(r, os.Symlink(r.path(".cache"), r.path("link")))
		r.add("1/2/3/4/5/6/7/tfevents", opening(1), loss(1))
		assert.Equal(r, losses(1), r.drain())
	})
}

func TestALargeFolderIsSearchedOnlyIfItHasChanged(t *testing.T) {
	r := newRig(t)
	for i := range 200 {
		r.add(fmt.Sprintf("data/%0200d", i))
	}
	r.add("data/tfevents", opening(1), loss(1))
	r.date(r.path("data"), -10)
	if r.drain() != "" {
		t.Skip("this file system does not tell a folder's size and subfolders")
	}
	r.date(r.path("data"), 10)
	assert.Equal(t, losses(1), r.drain())
}

func TestFilesFromBeforeTheStartAreNotRead(t *testing.T) {
	onEachShell(t, func(r *rig) {
		r.add("sent.tfevents", loss(7))
		r.date(r.path("sent.tfevents"), -5)
		r.add("copied.tfevents", opening(-100), loss(8), image(2*firstWindow), loss(8))
		r.add("whole-second.tfevents", opening(-0.5), loss(1))
		r.add("quick.tfevents", opening(0.1), loss(2))
		r.date(r.path("quick.tfevents"), 0.2)
		assert.Equal(r, losses(1, 2), r.drain())
		r.add("copied.tfevents", loss(9))
		assert.Equal(r, losses(1, 2), r.drain())
	})
}

func TestAFileSentFromAClockThatIsAheadIsNotRead(t *testing.T) {
	r := newRig(t)
	ahead := float64(time.Now().Unix()) - started + 1000
	r.add(events, opening(ahead), loss(1))
	r.date(r.path(events), ahead)
	r.date(r.stamp, ahead-500)
	assert.Empty(t, r.drain())
}

func TestStatMayBeBSDs(t *testing.T) {
	r := newRig(t)
	if runtime.GOOS == "linux" {
		tools := t.TempDir()
		script := "#!/bin/sh\n[ \"$2 $3\" = '-f %z %c %m %Fm' ] || exit 1\nshift 3\nexec " +
			shell.Quote(testkit.Program(t, "stat")) + " -c '%s %Z %Y %.9Y' \"$@\"\n"
		// Written by another process, or a parallel test's fork could hold it open and make it busy.
		require.NoError(t, exec.Command(r.shell, "-c", `printf %s "$0" >"$1" && chmod +x "$1"`, script, filepath.Join(tools, "stat")).Run())
		r.env = []string{"PATH=" + tools + ":" + os.Getenv("PATH")}
	}
	r.add("before.tfevents", opening(-0.1), loss(9))
	r.add(events, opening(0.1), loss(1))
	assert.Equal(t, losses(1), r.drain())
}

func TestLargeRecordsAreSkippedWithoutBeingFetched(t *testing.T) {
	onEachShell(t, func(r *rig) {
		large := image(4 << 20)
		r.add(events, opening(1), loss(1), large, loss(2), large, loss(3), large[:1000])
		assert.Equal(r, losses(1, 2, 3), r.drain())
		r.add(events, large[1000:2<<20])
		assert.False(r, r.round(false))
		r.add(events, large[2<<20:], image(maxRecord-100), loss(4))
		assert.Equal(r, losses(1, 2, 3, 4), r.drain())
		assert.Less(r, r.fetched, 2<<20)
	})
}

func TestARoundIsBoundedAndAFoldersFilesStayInOrder(t *testing.T) {
	r := newRig(t)
	images := bytes.Repeat(image(100<<10), 15)
	for i := range int64(10) {
		r.add(fmt.Sprint("tfevents.", 9-i), opening(float64(i+1)), loss(2*i), images, loss(2*i+1))
	}
	for more := true; more; {
		r.fetched = 0
		more = r.round(true)
		assert.Less(t, r.fetched, roundLimit+maxWindow+11*blockSize)
	}
	assert.Equal(t, losses(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19), r.drain())
}

func TestCorruptRecordsAreSkipped(t *testing.T) {
	r := newRig(t)
	flipped := func(at int) []byte {
		data := loss(9)
		data[at] ^= 1
		return data
	}
	r.add("tfevents.text", []byte(strings.Repeat("no records here\n", 1000)))
	r.add(events, opening(1), loss(1), flipped(0), loss(2), flipped(20), loss(3), loss(9)[:15], loss(4), make([]byte, 9000), loss(5))
	assert.Equal(t, losses(1, 2, 3, 4, 5), r.drain())
	assert.Empty(t, r.run(true))
}

func TestWhatIsSkippedIsWarnedOfOnce(t *testing.T) {
	r := newRig(t)
	var warnings []string
	r.follower.Warn = func(text errs.Text) { warnings = append(warnings, text.String()) }
	r.add(events, opening(1), loss(1), image(2*maxRecord))
	r.drain()
	require.Empty(t, warnings)
	for range 2 {
		r.add(events, loss(9)[:15], loss(2), point(3, strings.Repeat("x", maxTag+1), 3))
		r.drain()
	}
	require.Len(t, warnings, 2)
	assert.Contains(t, warnings[0], "corrupt records")
	assert.Contains(t, warnings[1], "10000 series")
}

func TestAFileMayBeShortenedReplacedOrDeleted(t *testing.T) {
	r := newRig(t)
	r.add(events, opening(1), loss(1), image(9000), loss(2))
	r.drain()
	require.NoError(t, os.Truncate(r.path(events), int64(len(opening(1))+len(loss(1)))))
	r.drain()
	r.add(events, loss(3), image(9000), loss(4))
	assert.Equal(t, losses(1, 2, 3, 4), r.drain())

	require.NoError(t, os.WriteFile(r.path(events), slices.Concat(opening(2), loss(5), image(20000), loss(6)), 0o600))
	assert.Equal(t, losses(1, 2, 3, 4, 5, 6), r.drain())
	require.NoError(t, os.WriteFile(r.path(events), slices.Concat(opening(3), loss(7)), 0o600))
	assert.Equal(t, losses(1, 2, 3, 4, 5, 6, 7), r.drain())

	require.NoError(t, os.Remove(r.path(events)))
	assert.Equal(t, losses(1, 2, 3, 4, 5, 6, 7), r.drain())
	assert.Empty(t, r.run(true))
}

func TestAFileThatIsCopiedOrMovedIsReadOnce(t *testing.T) {
	r := newRig(t)
	r.add(events, opening(1), loss(1))
	r.drain()
	r.add(events, loss(2))
	require.NoError(t, os.CopyFS(r.path("backup"), os.DirFS(r.path("logs"))))
	assert.Equal(t, losses(1, 2), r.drain())
	r.add(events, loss(3))
	require.NoError(t, os.Rename(r.path("logs"), r.path("final")))
	assert.Equal(t, losses(1, 2, 3), r.drain())
}

func TestTooManyFilesLeaveTheScriptSmall(t *testing.T) {
	r := newRig(t)
	for i := range 200 {
		r.add(fmt.Sprintf("%0240d.tfevents", i))
	}
	r.drain()
	assert.Less(t, len(r.follower.Script(r.dir, r.stamp, true)), 48<<10)
}

func TestANewFollowerGoesOnAfterACrash(t *testing.T) {
	r := newRig(t)
	r.add(events, opening(1), loss(1))
	r.drain()
	r.add(events, loss(2), loss(3))
	r.drain()
	// The place is stored first, so a crash leaves any part of the round's lines.
	for _, size := range []int{len(losses(1)), len(losses(1, 2)) + 5, len(losses(1, 2, 3))} {
		require.NoError(t, os.Truncate(r.local, int64(size)))
		r.follower = NewFollower(r.local)
		assert.Equal(t, losses(1, 2, 3), r.drain())
	}
	r.add(events, loss(4))
	assert.Equal(t, losses(1, 2, 3, 4), r.drain())
}

func TestASuspendedFollowerAddsNothingTwice(t *testing.T) {
	r := newRig(t)
	r.add(events, opening(1), loss(1))
	suspended, output := r.follower, r.run(true)
	r.follower = NewFollower(r.local)
	r.add(events, loss(2))
	r.drain()
	r.follower = suspended
	_, err := suspended.Read(bytes.NewReader(output))
	require.NoError(t, err)
	r.add(events, loss(3))
	assert.Equal(t, losses(1, 2, 3), r.drain())
}

func TestAFailedRoundLosesNothing(t *testing.T) {
	r := newRig(t)
	r.add(events, opening(1), loss(1))
	output := r.run(true)
	for size := 1; size < len(output); size++ {
		_, err := r.follower.Read(bytes.NewReader(output[:size]))
		require.Error(t, err, size)
	}
	require.NoError(t, os.Mkdir(savedPath(r.local), 0o700))
	for range 2 {
		_, err := r.follower.Read(bytes.NewReader(r.run(true)))
		require.Error(t, err)
	}
	require.NoError(t, os.Remove(savedPath(r.local)))
	assert.Equal(t, losses(1), r.drain())
}

func TestSearchesGetRarer(t *testing.T) {
	for _, test := range []struct{ quiet, took, pause time.Duration }{
		{5 * time.Second, 40 * time.Millisecond, 0},
		{time.Minute, 0, 6 * time.Second},
		{time.Hour, 0, 30 * time.Second},
		{5 * time.Second, 2 * time.Second, 40 * time.Second},
		{time.Hour, time.Minute, 5 * time.Minute},
	} {
		now := time.Unix(1e9, 0)
		searches := schedule{found: now.Add(-test.quiet)}
		require.True(t, searches.begin(now.Add(-test.took), false))
		searches.end(now, false)
		assert.False(t, searches.begin(now.Add(test.pause-1), false), test)
		assert.True(t, searches.begin(now.Add(test.pause-1), true), test)
		assert.True(t, searches.begin(now.Add(test.pause), false), test)
	}
}

func TestMoreFilesThanAScriptCanNameAreAllReadInOrder(t *testing.T) {
	onEachShell(t, func(r *rig) {
		const files = 500
		name := func(i int) string { return fmt.Sprintf("%s/events.out.tfevents.%d", strings.Repeat("x", 200), i) }
		var steps []int
		for i := range files {
			r.add(name(i), opening(float64(i+1)), loss(int64(i)))
			steps = append(steps, i)
			if i == files/2 {
				r.round(false)
			}
		}
		require.Equal(r, losses(steps...), r.drain())

		// The oldest is among those that a round leaves out.
		r.add(name(0), loss(files))
		r.follower = NewFollower(r.local)
		assert.Equal(r, losses(append(steps, files)...), r.drain())
	})
}
