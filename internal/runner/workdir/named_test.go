//go:build unix

package workdir

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

// at puts dir in place of each "@".
func at(dir string, content folders.Content) folders.Content {
	filled := folders.Content{}
	for name, text := range content {
		filled[name] = strings.ReplaceAll(text, "@", dir)
	}
	return filled
}

// text reads a trial's file, however long.
func (r rig) text(name string) string {
	r.Helper()
	data, err := os.ReadFile(r.dir + "/" + name)
	require.NoError(r, err)
	return string(data)
}

func TestTextsThatNameTheBaseNameTheTrial(t *testing.T) {
	onEachShell(t, func(r rig) {
		replaced := folders.Content{
			"bare": "@", "script": "#!@/bin/python\n\n\r\n", "list": "PATH=\"@/a:@:${B:-@}\"\n@\n", "flags": `-I@/x -L@ "a\n@"`,
			"url": "file://@ sqlite:///@/db", "locked/" + hostile + "\x01": hostile + "@/" + hostile, "long": strings.Repeat("@/x\n", 1000),
		}
		kept := at(r.base, folders.Content{
			"longer": "@2 @.old @é", "deeper": "/mnt@ ${ROOT}@", "out": "@/../x", "nul": "@\x00", "late nul": "@\n\x00\n@", "control": "@ \x01",
			"huge": "@ " + strings.Repeat("x", 1<<20),
		})
		r.write(r.base, at(r.base, replaced))
		r.write(r.base, kept)
		r.in(r.base, "chmod 750 script; chmod 444 bare; chmod 555 locked; touch -t 200102030405 script bare locked; touch -t 200203040506 list")
		before := folders.Describe(r, r.base)
		for _, dir := range []string{r.dir, r.root + "/trials/\x01second"} {
			r.dir = dir
			r.start()
			for _, want := range []folders.Content{at(dir, replaced), kept} {
				for name, text := range want {
					assert.True(r, text == r.text(name), "%q holds %.300q", name, r.text(name))
				}
			}
			for name := range before {
				old, made := r.stat(r.base+"/"+name), r.stat(dir+"/"+name)
				assert.Equal(r, old.Mode(), made.Mode(), name)
				assert.Equal(r, old.ModTime().Unix(), made.ModTime().Unix(), name)
			}
			r.in(dir, "echo >>long")
			assert.Empty(r, r.sh(Check(r.template)))
		}
		assert.Equal(r, before, folders.Describe(r, r.base))
		assert.Equal(r, os.FileMode(0o600), r.stat(r.template+"/pieces").Mode())
	})
}

func TestRewrittenFilesKeepTheirOrderInTime(t *testing.T) {
	t.Parallel()
	r := newRig(t, "dash")
	r.write(r.base, folders.Content{"a": r.base, "b": r.base})
	require.NoError(t, os.Chtimes(r.base+"/a", time.Time{}, time.Unix(1e9, 1e6)))
	require.NoError(t, os.Chtimes(r.base+"/b", time.Time{}, time.Unix(1e9, 2e6)))
	r.start()
	if _, err := os.Stat(r.template + "/gnu-cp"); err != nil {
		t.Skip("only GNU's cp keeps parts of a second")
	}
	assert.True(t, r.stat(r.dir+"/a").ModTime().Before(r.stat(r.dir+"/b").ModTime()))
}

func TestThePhysicalPathIsReplacedToo(t *testing.T) {
	onEachShell(t, func(r rig) {
		real := r.base
		r.write(r.root, folders.Content{"alias\x01": "-> " + real, "trials": "-> disk", "disk/": ""})
		r.base, r.dir = r.root+"/alias\x01", r.root+"/trials/1"
		r.write(real, folders.Content{"both": r.base + "/x " + real + "/y"})
		r.start()
		assert.Equal(r, r.dir+"/x "+r.root+"/disk/1/y", r.text("both"))
	})
}

func TestOfAHomeFolderOnlyWhatTheTemplateHoldsIsReplaced(t *testing.T) {
	onEachShell(t, func(r rig) {
		r.template, r.dir = r.base+"/runs/template", r.base+"/runs/1"
		const held = "@/env/bin:@/env '@/a b' @/rc\n"
		others := strings.ReplaceAll("@ @/ @/.cache/x @/runs @/absent @/env2 @/env old/x @/../env @", "@", r.base)
		r.write(r.base, folders.Content{"env/": "", "a b": "", ".cache/x": "", "env old/x": "", "rc": strings.ReplaceAll(held, "@", r.base) + others})
		r.sh(tiny.freeze(r.base, r.template, []string{"runs", ".cache", "env old"}, nil))
		r.sh(Make(r.template, r.dir))
		assert.Equal(r, strings.ReplaceAll(held, "@", r.dir)+others, r.text("rc"))
	})
}

func TestEnvironmentsAreRewrittenFirstAndLoseStaleBytecode(t *testing.T) {
	onEachShell(t, func(r rig) {
		const site = "a/env/lib/python3/site-packages/"
		first := folders.Content{"a/env/pyvenv.cfg": "@", "a/env/bin/pip": "@", site + "x.pth": "@", site + "finder.py": "@"}
		r.write(r.base, at(r.base, first))
		r.write(r.base, many(folders.Content{site + "__pycache__/finder.cpython-311.pyc": large, site + "__pycache__/other.cpython-311.pyc": large}, "data", 30, r.base))
		r.start()
		for name := range first {
			assert.Equal(r, r.dir, r.text(name))
		}
		rewritten := len(first)
		for _, name := range r.names(r.dir + "/data") {
			if r.text("data/"+name) == r.dir {
				rewritten++
			}
		}
		assert.Equal(r, tiny.named, rewritten)
		assert.Equal(r, []string{"other.cpython-311.pyc"}, r.names(r.dir+"/"+site+"__pycache__"))
	})
}

func TestMakeNeedsAwkOnlyToRewrite(t *testing.T) {
	t.Parallel()
	r := newRig(t, "dash")
	r.write(r.base, project)
	r.sh(r.freeze())
	r.write(r.base, folders.Content{"named": r.base})
	r.sh(tiny.freeze(r.base, r.root+"/second", nil, nil))
	for _, tool := range []string{"awk", "touch", "chmod"} {
		r.replace(tool, `case $1 in +x) exec "$real" "$@";; esac; echo broken >&2; exit 1`)
	}
	r.sh(Make(r.template, r.dir))
	r.fails(Make(r.root+"/second", r.root+"/new"), "broken")
	assert.NoDirExists(t, r.root+"/new")
	r.assertNoStage(r.root)
}
