package filesync

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
)

func (t *gnuTree) apply(ctx context.Context, steps []step) error {
	if len(steps) == 0 {
		return nil
	}
	var lines strings.Builder
	lines.WriteString("export LC_ALL=C\n")
	if steps[0].action == makeRoot {
		lines.WriteString("mkdir -p " + shell.Quote(t.root) + " || exit\n")
		steps = steps[1:]
	}
	lines.WriteString(t.enter() + "umask 077\n")
	for len(steps) > 0 {
		command, suffix := steps[0].command()
		var paths []string
		for ; len(steps) > 0; steps = steps[1:] {
			if c, s := steps[0].command(); c != command || s != suffix {
				break
			}
			paths = append(paths, steps[0].path)
		}
		lines.WriteString(commandLines(command, paths, suffix))
	}
	return t.run(ctx, call{lines: lines.String()})
}

// command is what comes before and after the path.
func (s step) command() (command, suffix string) {
	switch s.action {
	case makeFolder:
		return "mkdir -p", ""
	case createFile:
		return "touch", ""
	case removeFile:
		return "rm -f", ""
	case removeFolder:
		return "rmdir", ""
	case setMode:
		return fmt.Sprintf("chmod %o", s.perm), ""
	case setTime:
		return "touch -c -m -d " + time.Unix(0, s.mtime).UTC().Format(time.RFC3339Nano), ""
	default:
		return "mv -fT", " " + shell.Quote(dotted(s.to))
	}
}

func (t *gnuTree) put(ctx context.Context, files []payload, folders []*entry) (map[string]*entry, error) {
	if len(files) == 0 {
		return nil, t.finishFolders(ctx, folders)
	}
	s := shipment{pack: func(send func([]payload) error) ([]*entry, error) { return folders, send(files) }}
	for _, file := range files {
		s.moves, s.size = append(s.moves, move{file.temp, file.path}), s.size+int64(len(file.data))
	}
	return t.putStream(ctx, s)
}

// packedHeader is about what a member's headers take once compressed.
const packedHeader = 50

func (t *gnuTree) finishFolders(ctx context.Context, folders []*entry) error {
	if len(folders) == 0 {
		return nil
	}
	return t.run(ctx, call{
		library: gnuLibrary(t.codec), lines: t.enter() + "finish_folders", bulk: len(folders)*packedHeader >= bulkFrom,
		input: func(w io.Writer) error {
			return t.codec.compress(w, func(w io.Writer) error { return writeFolders(w, folders) })
		},
	})
}

func (t *gnuTree) putStream(ctx context.Context, s shipment) (placed map[string]*entry, err error) {
	// These two lie beside the first file, in a folder that is sure to be writable.
	control := func(version string) string {
		temp, _ := parseTemp(s.moves[0].temp)
		temp.version = tag(version + s.moves[0].temp)
		return temp.beside(s.moves[0].final)
	}
	renames, folders := control("renames"), control("folders")
	renamer := "rename_with_mv"
	if t.perl {
		renamer = "rename_with_perl" // one process rather than one a file
	}
	err = t.run(ctx, call{
		library: gnuLibrary(t.codec),
		// The line comes once the folders exist.
		lines: "read -r _ || exit\n" + t.enter() + "receive " + shell.Join(renamer, dotted(renames), dotted(folders)),
		bulk:  s.size+int64(len(s.moves))*packedHeader >= bulkFrom,
		input: func(w io.Writer) error {
			held := &heldWriter{ctx: ctx, to: w, until: s.ready, held: []byte("\n")}
			if err := t.codec.compress(held, func(w io.Writer) error { return writeShipment(w, s, renames, folders) }); err != nil {
				return err
			}
			return held.release()
		},
		output: func(r *bufio.Reader) (err error) { placed, err = readRecords(r, len(s.moves)); return err },
	})
	if _, failed := errors.AsType[*toolError](err); failed {
		// A full disk had no room for the list by which the script clears up.
		leftovers := make([]step, len(s.moves))
		for i, m := range s.moves {
			leftovers[i], err = step{action: removeFile, path: m.temp}, renamed(err, m.temp, m.final)
		}
		_ = t.apply(ctx, leftovers)
	}
	return placed, err
}

// writeShipment writes the archive that gnu.sh's receive takes. The names come first, so that a failure can be cleared up.
func writeShipment(w io.Writer, s shipment, renamesFile, foldersFile string) error {
	archive := &archiveWriter{to: w}
	control := func(name string, data []byte) error {
		return archive.add([]payload{{entry: &entry{kind: regular, perm: 0o600}, temp: name, data: data}})
	}
	renames := func(moves []move) error {
		var pairs []byte
		for _, m := range moves {
			pairs = fmt.Appendf(pairs, "./%s\x00./%s\x00", m.temp, m.final)
		}
		return control(renamesFile, pairs)
	}
	if err := renames(s.moves); err != nil {
		return err
	}
	sent := make([]move, 0, len(s.moves))
	folders, err := s.pack(func(files []payload) error {
		for _, file := range files {
			sent = append(sent, move{file.temp, file.path})
		}
		return archive.add(files)
	})
	if err == nil && len(sent) < len(s.moves) {
		err = renames(sent)
	}
	if err != nil {
		return err
	}
	var inner bytes.Buffer
	if err := writeFolders(&inner, folders); err != nil {
		return err
	}
	if err := control(foldersFile, inner.Bytes()); err != nil {
		return err
	}
	return archive.end()
}

func (t *gnuTree) writeRange(ctx context.Context, path string, part span, data io.Reader) error {
	sample := make([]byte, min(part.length, 64<<10))
	if _, err := io.ReadFull(data, sample); err != nil {
		return err
	}
	var packing codec
	if shrinks(sample) {
		packing = t.codec
	}
	return t.run(ctx, call{
		library: gnuLibrary(packing),
		lines:   t.enter() + fmt.Sprintf("unpacked write_range %s %d", shell.Quote(dotted(path)), part.offset),
		bulk:    true,
		input: func(w io.Writer) error {
			return packing.compress(w, func(w io.Writer) error {
				return copyExactly(w, io.MultiReader(bytes.NewReader(sample), data), part.length)
			})
		},
		output: func(r *bufio.Reader) error {
			report, err := io.ReadAll(io.LimitReader(r, 1024))
			if !bytes.Contains(report, fmt.Appendf(nil, "\n%d byte", part.length)) {
				return errors.Join(err, errs.Errorf("%s: %d bytes were sent, and dd reports %q", path, part.length, report))
			}
			return err
		},
	})
}
