package filesync

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/remote"
)

//go:embed gnu.sh
var gnuScript string

// gnuTree is a folder on a sandbox with GNU tools. Each of its methods takes one round trip.
type gnuTree struct{ shellTree }

func gnuLibrary(c codec) string { return shell.Call(gnuScript, string(c)) }

func (t *gnuTree) list(ctx context.Context, q query) (l *listing, err error) {
	var lines string
	packing := t.codec
	switch {
	case q.only != "":
		lines, packing = commandLines("list_only", []string{q.only}, ""), ""
	case q.deep:
		lines = deepLines(q)
	default:
		lines = listingLines(q.folders)
	}
	if q.writers == beforeAndAfter {
		lines = "list_writers\n" + lines
	}
	if q.writers != never {
		lines += "list_writers\n"
	}
	lines = "list() {\ndescribe_root " + shell.Quote(t.root) + " || return 0\n" + lines + "}\npacked list"
	err = t.run(ctx, call{library: gnuLibrary(packing), lines: lines, output: packing.reading(func(r *bufio.Reader) (err error) {
		l, err = readListing(r, q)
		return err
	})})
	return l, vanished(err)
}

// manyFolders is from where a second process saves more time than it takes to start.
const manyFolders = 100

func listingLines(folders []string) string {
	if len(folders) < manyFolders {
		return existingLines(folders)
	}
	// They take turns, since folders of one depth tend to be of one size.
	var halves [2][]string
	for i, dir := range folders {
		halves[i%2] = append(halves[i%2], dir)
	}
	return sideBySide(existingLines(halves[0]), existingLines(halves[1]))
}

func sideBySide(one, other string) string {
	return "one_half() {\n" + one + "}\nother_half() {\n" + other + "}\nside_by_side one_half other_half || exit\n"
}

func deepLines(q query) string {
	tests := " -ignore_readdir_race -mindepth 1 -type d '(' -false"
	for _, glob := range q.prune {
		tests += " -o -name " + shell.Quote(glob)
	}
	if len(tests) > maxLine {
		tests = " -ignore_readdir_race -mindepth 1 -type d '(' -true"
	}
	var others, leftOut string
	for _, dir := range q.apart {
		others += "racing list_apart " + shell.Quote(dotted(dir)) + tests + " ')' || exit\n"
		leftOut += " -o -path " + shell.Quote(dotted(dir))
	}
	lines := commandLines("racing list_trees", q.folders, tests+leftOut+" ')'")
	if others == "" {
		return lines
	}
	return sideBySide(lines, others)
}

func existingLines(folders []string) (lines string) {
	// Short lines, since the shell sifts each in quadratic time.
	for some := range slices.Chunk(folders, 600) {
		lines += commandLines("racing list_existing", some, "")
	}
	return lines
}

func (t *gnuTree) stat(ctx context.Context, paths []string) (found map[string]*entry, err error) {
	lines := t.enter() + commandLines("describe", paths, "")
	err = t.run(ctx, call{library: gnuLibrary(""), lines: lines, output: func(r *bufio.Reader) (err error) {
		found, err = readRecords(r, len(paths))
		return err
	}})
	return found, err
}

func (t *gnuTree) realPaths(ctx context.Context, paths []string) ([]string, error) {
	reals := make([]string, len(paths))
	return reals, t.run(ctx, call{lines: t.enter() + commandLines("realpath -mz", paths, ""), output: func(r *bufio.Reader) (err error) {
		for i := 0; i < len(reals) && err == nil; i++ {
			reals[i], err = readField(r)
		}
		return err
	}})
}

func (t *gnuTree) readFiles(ctx context.Context, files []*entry) (contents []content, err error) {
	var size int64
	words := make([]string, len(files))
	for i, e := range files {
		size, words[i] = size+e.size, dotted(e.path)
	}
	lines := t.enter() + "packed send_files " + shell.Join(words...)
	err = t.run(ctx, call{library: gnuLibrary(t.codec), lines: lines, bulk: size >= bulkFrom, output: t.codec.reading(func(r *bufio.Reader) (err error) {
		contents, err = readArchive(r, files)
		return err
	})})
	if contents == nil {
		return nil, err
	}
	// An I/O error in mid-file makes tar send zeros, so its failure counts
	// unless all that it complains of is files that have gone.
	if err != nil && !onlyVanished(err, files, contents) {
		return nil, err
	}
	return contents, nil
}

func (t *gnuTree) readStream(ctx context.Context, batches [][]*entry, got func([]content) error) error {
	var size int64
	var lines strings.Builder
	for _, files := range batches {
		lines.WriteString("send_batch")
		for _, e := range files {
			size += e.size
			lines.WriteString(" " + shell.Quote(dotted(e.path)))
		}
		lines.WriteString(" || exit\n")
	}
	script := t.enter() + "batches() {\n" + lines.String() + "}\npacked batches"
	return t.run(ctx, call{library: gnuLibrary(t.codec), lines: script, bulk: size >= bulkFrom, output: t.codec.reading(func(r *bufio.Reader) error {
		var memory arena
		for _, files := range batches {
			contents, err := readBatch(r, files, &memory)
			if err == nil {
				err = got(contents)
			}
			if err != nil {
				return err
			}
		}
		return expectEnd(r)
	})})
}

func onlyVanished(err error, files []*entry, contents []content) bool {
	exit, exited := errors.AsType[*remote.ExitError](err)
	if !exited {
		return false
	}
	complaints := 0
	for line := range strings.Lines(exit.Stderr) {
		if strings.Contains(line, "tar: ./") {
			if !strings.Contains(line, ": No such file or directory") && !strings.Contains(line, ": Not a directory") {
				return false
			}
			complaints++
		}
	}
	for i, c := range contents {
		if !c.whole && c.after == files[i].stamp {
			return false
		}
	}
	return complaints > 0
}

func (t *gnuTree) readRange(ctx context.Context, path string, part span) (io.ReadCloser, error) {
	lines := t.enter() + fmt.Sprintf("send_range %s %d %d", shell.Quote(dotted(path)), part.offset, part.length)
	stream, err := t.remote.Open(ctx, part.length >= bulkFrom, gnuLibrary(t.codec)+lines)
	if err != nil {
		return nil, err
	}
	r := &gnuRange{stream: stream, raw: bufio.NewReader(stream), left: part.length, release: func() {}}
	r.data = r.raw
	form, err := r.raw.ReadByte()
	if err == nil && form == 'z' {
		r.data, r.release, err = t.codec.decompress(r.raw)
	}
	if err != nil {
		defer closeQuietly(r)
		return nil, r.explain(err)
	}
	return r, nil
}

type gnuRange struct {
	stream    Stream
	raw, data *bufio.Reader
	left      int64
	release   func()
}

func (r *gnuRange) Read(p []byte) (int, error) {
	if r.left == 0 {
		return 0, io.EOF
	}
	n, err := r.data.Read(p[:min(int64(len(p)), r.left)])
	if r.left -= int64(n); r.left == 0 || err == nil {
		return n, nil
	}
	return n, r.explain(err)
}

// explain says why the data ended early.
func (r *gnuRange) explain(err error) error {
	if _, more := r.raw.Peek(1); more == nil {
		return errs.Errorf("%w: %w", errProtocol, err)
	} else if !errors.Is(more, io.EOF) {
		return more // a decompressor hides it, and the exit status may have come before the cut
	}
	return cmp.Or(diagnose(r.stream.Wait()), err)
}

func (r *gnuRange) Close() error {
	r.release()
	return r.stream.Close()
}

func (t *gnuTree) readWhole(ctx context.Context) (result reading, err error) {
	lines := "send_whole " + shell.Quote(t.root)
	err = t.run(ctx, call{library: gnuLibrary(""), lines: lines, output: func(r *bufio.Reader) (err error) {
		if result.now, err = readClock(r); err != nil {
			return err
		}
		if result.before, _, err = readRecord(r); err != nil {
			return err
		}
		if err := checkWhole(t.root, result.before); err != nil {
			return err
		}
		data, err := readAll(t.root, r, result.before.size)
		if err != nil {
			return err
		}
		// The data ends with a NUL and a record, whose last field is empty.
		end := bytes.LastIndexByte(bytes.TrimSuffix(data, []byte{0, 0}), 0)
		after, _, err := readRecord(bufio.NewReaderSize(bytes.NewReader(data[end+1:]), 2*maxPath))
		if err != nil || end < 0 {
			return errors.Join(errProtocol, err)
		}
		result.data, result.after = data[:end:end], after.stamp
		return nil
	}})
	return result, err
}
