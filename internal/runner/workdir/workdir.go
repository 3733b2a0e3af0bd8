// Package workdir gives each trial on a reused machine a folder of its own,
// which starts as a base folder was left, with no copy of large files.
//
// Freeze splits the base into a template of two trees. Make copies one and
// hard-links the other, so a write into a linked file reaches every folder,
// which Check notices.
//
//	copy/     every folder, with its mode and time; symbolic links; the files to copy
//	link/     the files to link, in writable folders; absent if there are none
//	stamps    their sizes and times
//	reflink   present if cp takes --reflink
//	rewrite   shell that puts a trial's path in the files that name the base; absent if there are none
//	pieces    the texts of those files, cut where they name it
//	gnu-cp    present if cp can restore their times
//
// Each function returns a script for plain sh, to be run in a subshell. It is
// safe to repeat after being cut off, and to run beside any other, or itself.
// Paths are absolute. Unfinished work lies beside its target, under a name that
// begins with ".gpudev-stage-", until the next script for that target.
package workdir

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/shell"
)

var (
	//go:embed stage.sh
	stageScript string
	//go:embed stamps.sh
	stampsScript string
	//go:embed place.sh
	placeScript string
	//go:embed freeze.sh
	freezeScript string
	//go:embed make.sh
	makeScript string
	//go:embed check.sh
	checkScript string
	//go:embed remove.sh
	removeScript string
	//go:embed plan.awk
	planProgram string
	//go:embed named.awk
	namedProgram string
	//go:embed rewrite.awk
	rewriteProgram string
	//go:embed changed.awk
	changedProgram string
)

const stagePrefix = ".gpudev-stage-"

// limits decide which files are linked, and how many are rewritten.
type limits struct {
	large        int // a file of this size is
	files, bytes int // so are most of the smaller ones, if together they pass either
	named        int // the most files in which the base's path is replaced
}

var defaultLimits = limits{large: 1 << 20, files: 10_000, bytes: 64 << 20, named: 2000}

// Place puts the file or folder src at dst (making parents, replacing what is
// there) by hard links, or copies where links fail.
func Place(src, dst string) string { return staged(placeScript, dst, src) }

// Freeze records base, as it is now, in the folder template, which is on the
// same file system. It does nothing if template exists. Base stays where it is,
// since binary files and servers may name it.
//
// Skip lists top-level names to leave out, among them any that holds template.
// Private lists files and folders that are copied whatever their size, by their
// absolute paths or as Check prints them.
//
// Files of 1 MiB or more are linked. If the others pass 64 MiB or 10,000 files,
// only those of the folders nearest the top are copied, up to a quarter of that.
// A symbolic link into base leads into the trial's folder, and one out of base
// to where it did. Sockets, pipes, devices and what cannot be read may be left out.
//
// Text files under 1 MiB that name base, or its physical path, are copied, and
// name the trial's folder instead: up to 2,000 files and 32 MiB, out of the first
// 1 GiB read, those of Python environments first. Their bytecode is left out.
// With skip, only paths into a top-level name of the template are replaced.
func Freeze(base, template string, skip, private []string) string {
	return defaultLimits.freeze(base, template, skip, private)
}

func (l limits) freeze(base, template string, skip, private []string) string {
	base = path.Clean(base)
	// The first records of plan.awk's input. No path holds "//", so that can separate them.
	var records strings.Builder
	for _, name := range private {
		name = strings.TrimPrefix(path.Clean(name)+"/", base+"/")
		records.WriteString("private 0 0 " + strings.TrimSuffix("./"+name, "/") + "//")
	}
	leftOut := []string{"-name", stagePrefix + "*"}
	for _, name := range skip {
		name = "./" + path.Clean(name)
		records.WriteString("skip 0 0 " + name + "//")
		leftOut = append(leftOut, "-o", "-path", globEscaper.Replace(name))
	}
	args := []string{
		base, shell.Compact(namedProgram + planProgram),
		strconv.Itoa(l.large), strconv.Itoa(l.files), strconv.Itoa(l.bytes), strconv.Itoa(l.named), records.String(),
	}
	return staged(stampsScript+freezeScript, template, slices.Concat(args, leftOut)...)
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// Make creates dir from template, whole or not at all. It does nothing if dir exists.
func Make(template, dir string) string {
	return staged(makeScript, dir, template, shell.Compact(rewriteProgram))
}

// Check prints the paths (from base) of linked files whose size or modification
// time has changed since Freeze, one a line, at most 1,000. A newline in a name
// is printed as "?".
func Check(template string) string {
	return shell.Call(stampsScript+checkScript, template, shell.Compact(changedProgram))
}

// Remove deletes a trial's folder, read-only subfolders too, without touching
// the modes of linked files.
func Remove(dir string) string { return staged(removeScript, dir) }

// staged calls a script that builds on stage.sh.
func staged(script, target string, args ...string) string {
	target = path.Clean(target)
	parent, name := path.Split(target)
	// A hash, because the name may be as long as names can be.
	sum := sha256.Sum256([]byte(name))
	stages := fmt.Sprintf("%s%s%x", parent, stagePrefix, sum[:8])
	return shell.Call(stageScript+script, slices.Concat([]string{target, stages}, args)...)
}
