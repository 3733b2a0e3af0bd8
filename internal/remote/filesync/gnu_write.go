package filesync

import (
	"archive/tar"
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

func (t *gnuTree) put(ctx context.Context, files []payload, folders []*entry) (placed map[string]*entry, err error) {
	if len(files) == 0 && len(folders) == 0 {
		return nil, nil
	}
	var folderArchive bytes.Buffer
	if err := writeArchive(&folderArchive, folderMembers(folders)); err != nil {
		return nil, err
	}
	c := call{lines: "finish_folders"}
	write := func(w io.Writer) error { _, err := w.Write(folderArchive.Bytes()); return err }
	size := folderArchive.Len() / 50 // headers shrink well
	if len(files) > 0 {
		// These two lie beside the first file, in a folder that is sure to be writable.
		temp, _ := parseTemp(files[0].temp)
		control := func(version string, data []byte) payload {
			temp.version = tag(version + files[0].temp)
			return payload{&entry{kind: regular, perm: 0o600}, temp.beside(files[0].path), data}
		}
		var pairs []byte
		for _, file := range files {
			pairs = fmt.Appendf(pairs, "%s\x00%s\x00", dotted(file.temp), dotted(file.path))
			size += len(file.data) + 50
		}
		members := append([]payload{control("renames", pairs), control("folders", folderArchive.Bytes())}, files...)
		renamer := "rename_with_mv"
		if t.perl {
			renamer = "rename_with_perl" // one process rather than one a file
		}
		c.lines = "receive " + shell.Join(renamer, dotted(members[0].temp), dotted(members[1].temp))
		write = func(w io.Writer) error { return writeArchive(w, members) }
		c.output = func(r *bufio.Reader) (err error) { placed, err = readRecords(r, len(files)); return err }
	}
	c.library, c.lines, c.bulk = gnuLibrary(t.codec), t.enter()+c.lines, size >= bulkFrom
	c.input = func(w io.Writer) error { return t.codec.compress(w, write) }
	if err = t.run(ctx, c); err != nil {
		for _, file := range files {
			err = renamed(err, file.temp, file.path)
		}
	}
	return placed, err
}

func folderMembers(folders []*entry) []payload {
	members := make([]payload, len(folders))
	for i, e := range folders {
		members[i] = payload{entry: e, temp: e.path}
	}
	return members
}

// writeArchive stores each member under its temporary name.
func writeArchive(w io.Writer, members []payload) error {
	archive := tar.NewWriter(w)
	for _, m := range members {
		header := tar.Header{
			Name: dotted(m.temp), Mode: int64(m.perm), Size: int64(len(m.data)), Linkname: m.link,
			ModTime: time.Unix(0, m.mtime), Format: tar.FormatPAX, Typeflag: tar.TypeReg,
		}
		switch m.kind {
		case folder:
			header.Typeflag = tar.TypeDir
		case symlink:
			header.Typeflag = tar.TypeSymlink
		}
		if err := archive.WriteHeader(&header); err != nil {
			return err
		}
		if _, err := archive.Write(m.data); err != nil {
			return err
		}
	}
	return archive.Close()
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
