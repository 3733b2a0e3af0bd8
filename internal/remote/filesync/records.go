package filesync

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// The readers of what gnu.sh prints. They trust none of it.

// readField reads up to a NUL. It returns io.EOF only between fields.
func readField(r *bufio.Reader) (string, error) {
	field, err := r.ReadSlice(0)
	switch {
	case err == nil:
		return string(field[:len(field)-1]), nil
	case errors.Is(err, bufio.ErrBufferFull), errors.Is(err, io.EOF) && len(field) > 0:
		return "", errs.Errorf("%w: a field has no end", errProtocol)
	default:
		return "", err
	}
}

func parseTime(text string) (int64, error) {
	whole, fraction, _ := strings.Cut(text, ".")
	seconds, err := strconv.ParseInt(whole, 10, 64)
	if err != nil {
		return 0, err
	}
	nanos, err := strconv.ParseUint((fraction + "000000000")[:9], 10, 32)
	return seconds*second + int64(nanos), err
}

// readRecord reads "type mode size mtime ctime inode path", and a link's text.
func readRecord(r *bufio.Reader) (e *entry, letter byte, err error) {
	line, err := readField(r)
	if err != nil {
		return nil, 0, err
	}
	var fields [6]string
	rest := line
	for i := range fields {
		fields[i], rest, _ = strings.Cut(rest, " ")
	}
	e = &entry{path: strings.Clone(strings.TrimPrefix(rest, "./")), kind: special}
	var perm uint64
	var problems [6]error
	perm, problems[0] = strconv.ParseUint(fields[1], 8, 32)
	e.size, problems[1] = strconv.ParseInt(fields[2], 10, 64)
	e.mtime, problems[2] = parseTime(fields[3])
	e.ctime, problems[3] = parseTime(fields[4])
	e.inode, problems[4] = strconv.ParseUint(fields[5], 10, 64)
	e.link, problems[5] = readField(r)
	if cmp.Or(problems[:]...) != nil || len(fields[0]) != 1 || e.size < 0 {
		return nil, 0, errs.Errorf("%w: %.200q", errProtocol, line)
	}
	e.perm, letter = fs.FileMode(perm).Perm(), fields[0][0]
	switch letter {
	case 'f':
		e.kind = regular
		return e, letter, nil
	case 'd', 'D', 'X':
		e.kind = folder
	case 'l':
		e.kind = symlink
	}
	e.size = 0
	return e, letter, nil
}

func readClock(r *bufio.Reader) (int64, error) {
	field, err := readField(r)
	if err != nil {
		return 0, err
	}
	now, err := parseTime(field)
	if err != nil {
		return 0, errs.Errorf("%w: the time is %.50q", errProtocol, field)
	}
	return now, nil
}

func readListing(r *bufio.Reader, q query) (*listing, error) {
	now, err := readClock(r)
	if err != nil {
		return nil, err
	}
	l := newListing(now)
	root, _, err := readRecord(r)
	if errors.Is(err, io.EOF) {
		return l, nil
	} else if err != nil {
		return nil, err
	}
	if root.kind != symlink { // a dangling one
		root.path, l.root = ".", root
	}
	if root.kind != folder {
		return l, expectEnd(r)
	}
	if l.real, err = readField(r); err != nil {
		return nil, err
	}
	for _, dir := range q.folders {
		l.listed(dir)
	}
	l.surveyed = q.writers != never
	for {
		e, letter, err := readRecord(r)
		switch {
		case errors.Is(err, io.EOF):
			return l, nil
		case err != nil:
		case letter == 'G':
			delete(l.folders, e.path)
		case letter == 'L' && slices.Contains(q.apart, e.path):
			l.listed(e.path)
		case letter == 'V':
			l.raced = true
		case letter == 'W':
			err = l.open.add(e.path)
		default:
			err = l.add(e)
		}
		switch {
		case err != nil:
			return nil, err
		case letter == 'D':
			l.listed(e.path)
		case letter == 'X':
			l.denied[e.path] = true
		}
	}
}

func expectEnd(r *bufio.Reader) error {
	_, err := r.Peek(1)
	if errors.Is(err, io.EOF) {
		return nil
	}
	return cmp.Or(err, errProtocol)
}

// readRecords reads to the end, which must come within limit records.
func readRecords(r *bufio.Reader, limit int) (map[string]*entry, error) {
	found := map[string]*entry{}
	for range limit {
		e, _, err := readRecord(r)
		if errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return nil, err
		}
		found[e.path] = e
	}
	return found, expectEnd(r)
}

// tarRecord is the unit in which gnu.sh's tar writes.
const tarRecord = 64 * 512

// skipPadding passes the zeros that fill an archive's last record. The next read reports any error.
func skipPadding(r *bufio.Reader) {
	for range tarRecord {
		if next, err := r.Peek(1); err != nil || next[0] != 0 {
			return
		}
		_, _ = r.Discard(1)
	}
}

// readArchive takes the files that were asked for from an archive, and their
// stamps from the records after it. No name in an archive reaches the disk.
func readArchive(r *bufio.Reader, files []*entry) ([]content, error) {
	contents, err := readMembers(r, files, new(arena))
	if err != nil {
		return nil, err
	}
	after, err := readRecords(r, len(files))
	if err != nil {
		return nil, err
	}
	return withStamps(contents, files, after), nil
}

// readBatch is readArchive for one archive of several. Only its end mark says that tar succeeded.
func readBatch(r *bufio.Reader, files []*entry, memory *arena) ([]content, error) {
	contents, err := readMembers(r, files, memory)
	if err != nil {
		return nil, err
	}
	after := make(map[string]*entry, len(files))
	for range len(files) + 1 {
		e, letter, err := readRecord(r)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if letter == 'E' {
			return withStamps(contents, files, after), nil
		}
		after[e.path] = e
	}
	return nil, errs.Errorf("%w: a batch of files has no end", errProtocol)
}

func readMembers(r *bufio.Reader, files []*entry, memory *arena) ([]content, error) {
	memory.reset(files)
	wanted := make(map[string]int, len(files))
	for i, e := range files {
		wanted[dotted(e.path)] = i
	}
	contents := make([]content, len(files))
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return nil, err
		}
		name := strings.TrimSuffix(header.Name, "/")
		i, ok := wanted[name]
		if !ok {
			return nil, errs.Errorf("%w: its archive holds %.200q, which was not asked for", errProtocol, header.Name)
		}
		delete(wanted, name)
		if header.Size > files[i].size+16*smallFile {
			return nil, errs.Errorf("%q %w", files[i].path, ErrChanged)
		}
		if header.Typeflag == tar.TypeReg && header.Size >= files[i].size {
			contents[i] = content{data: memory.take(files[i].size), whole: true}
			if _, err := io.ReadFull(archive, contents[i].data); err != nil {
				return nil, err
			}
		}
	}
	skipPadding(r)
	return contents, nil
}

func withStamps(contents []content, files []*entry, after map[string]*entry) []content {
	for i, e := range files {
		if now := after[e.path]; now != nil {
			contents[i].after = now.stamp
		} else {
			contents[i] = content{}
		}
	}
	return contents
}
