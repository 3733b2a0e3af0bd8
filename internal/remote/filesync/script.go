package filesync

import (
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"encoding/hex"
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
)

//go:embed posix.sh
var posixScript string

const (
	maxInline = 4 << 10  // longer calls travel on stdin
	maxLine   = 96 << 10 // of one command's arguments
)

// call is one script's run.
type call struct {
	library string // defines functions
	lines   string
	bulk    bool
	input   func(io.Writer) error     // nil: none
	output  func(*bufio.Reader) error // nil: none is expected
}

func (v *visit) run(ctx context.Context, c call) error {
	script := c.library + c.lines
	if c.input == nil && len(c.lines) > maxInline {
		// The braces keep a text that was cut short from running at all.
		script = c.library + `eval "$(cat)"`
		c.input = func(w io.Writer) error { _, err := io.WriteString(w, "{\n"+c.lines+"\n}"); return err }
	}
	stream, err := v.remote.Open(ctx, c.bulk, script)
	if err != nil {
		return err
	}
	defer closeQuietly(stream)
	var inputErr error
	if c.input != nil {
		inputErr = c.input(stream)
	}
	_ = stream.CloseWrite() // fails if the script is done already

	out := bufio.NewReaderSize(stream, 32<<10)
	var outputErr error
	if c.output != nil {
		outputErr = c.output(out)
	}
	if _, err := out.Peek(1); err == nil {
		// It goes on talking, so there is no exit to wait for.
		return cmp.Or[error](outputErr, errs.Errorf("%w: there is more than was asked for", errProtocol))
	} else if !errors.Is(err, io.EOF) {
		return cmp.Or(ctx.Err(), err)
	}
	// Why the script ended explains a failed write or a short answer.
	return cmp.Or(ctx.Err(), diagnose(stream.Wait()), inputErr, outputErr)
}

// commandLines calls a command on paths, on as many lines as they need.
func commandLines(command string, paths []string, suffix string) string {
	var text strings.Builder
	length := 0
	for i, path := range paths {
		if length == 0 {
			text.WriteString(command)
		}
		word := " " + shell.Quote(dotted(path))
		text.WriteString(word)
		if length += len(word); length > maxLine || i == len(paths)-1 {
			text.WriteString(suffix + " || exit\n")
			length = 0
		}
	}
	return text.String()
}

// dotted keeps a name from being taken for an option.
func dotted(path string) string {
	if path == "." {
		return path
	}
	return "./" + path
}

func pathsOf(entries []*entry) []string {
	paths := make([]string, len(entries))
	for i, e := range entries {
		paths[i] = e.path
	}
	return paths
}

// shellTree is what any sandbox with a shell can do for a tree.
type shellTree struct {
	*visit
	root string
}

func (t shellTree) enter() string {
	// Some shells do not say why cd failed.
	root := shell.Quote(t.root)
	return "cd -P " + root + " || { ls -d " + root + "/. >&2; exit 1; }\n"
}

func (t shellTree) hashFiles(ctx context.Context, files []*entry) (map[string]digest, error) {
	var paths []string
	for _, e := range files {
		// Tools differ in how they print such names.
		if !strings.ContainsAny(e.path, "\\\n\r") {
			paths = append(paths, e.path)
		}
	}
	sums := map[string]digest{}
	if t.hash == "" || len(paths) == 0 {
		return sums, nil
	}
	lines := commandLines("hash_files "+shell.Quote(t.hash), paths, "")
	return sums, t.readSums(ctx, lines, len(paths), func(name string, sum digest) { sums[strings.TrimPrefix(name, "./")] = sum })
}

func (t shellTree) hashBlocks(ctx context.Context, path string, size, block int64) ([]digest, error) {
	count := int((size + block - 1) / block)
	if t.hash == "" || count == 0 {
		return nil, nil
	}
	// The file may have grown, so a last, short block is read and hashed here.
	whole := int(size / block)
	var sums []digest
	lines := "hash_blocks " + shell.Join(t.hash, dotted(path), strconv.FormatInt(block, 10), strconv.Itoa(whole))
	err := t.readSums(ctx, lines, whole, func(_ string, sum digest) { sums = append(sums, sum) })
	if err != nil || whole == count || len(sums) != whole {
		return sums, err
	}
	last, err := readBlocks(ctx, t.at(t.root), path, span{size - size%block, size % block}, block)
	return append(sums, last...), err
}

func (t shellTree) readSums(ctx context.Context, lines string, limit int, found func(name string, sum digest)) error {
	return t.run(ctx, call{library: shell.Compact(posixScript), lines: t.enter() + lines, output: func(out *bufio.Reader) error {
		const width = 2 * len(digest{})
		for range limit {
			line, err := out.ReadSlice('\n')
			if errors.Is(err, io.EOF) && len(line) == 0 {
				break
			}
			var sum digest
			if err != nil || len(line) < width+3 {
				return cmp.Or(err, errProtocol)
			}
			if _, err := hex.Decode(sum[:], line[:width]); err != nil {
				return errProtocol
			}
			found(string(line[width+2:len(line)-1]), sum)
		}
		return nil
	}})
}
