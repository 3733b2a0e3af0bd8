package filesync

import (
	"archive/tar"
	"fmt"
	"io"
	"strconv"
	"strings"
)

const tarBlock = 512

var zeros [2 * tarBlock]byte

// archiveWriter writes a PAX archive of files up to smallFile. Names and times
// always go into the extended header, which has no limit on length or precision.
// archive/tar's choice of a format for each member would be a tenth of an upload's work on this side.
type archiveWriter struct {
	to            io.Writer
	head, records []byte
}

// add stores each member under its temporary name.
func (w *archiveWriter) add(members []payload) error {
	for _, m := range members {
		w.records = appendRecord(appendRecord(w.records[:0], "path", dotted(m.temp)), "mtime", paxTime(m.mtime))
		flag := byte(tar.TypeReg)
		switch m.kind {
		case folder:
			flag = tar.TypeDir
		case symlink:
			flag, w.records = tar.TypeSymlink, appendRecord(w.records, "linkpath", m.link)
		}
		w.head = append(appendHeader(w.head[:0], tar.TypeXHeader, 0, len(w.records)), w.records...)
		w.head = appendHeader(append(w.head, padding(len(w.records))...), flag, uint32(m.perm), len(m.data))
		for _, part := range [][]byte{w.head, m.data, padding(len(m.data))} {
			if _, err := w.to.Write(part); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *archiveWriter) end() error {
	_, err := w.to.Write(zeros[:])
	return err
}

func padding(size int) []byte { return zeros[:-size&(tarBlock-1)] }

func paxTime(nanos int64) string {
	if nanos < 0 {
		return "-" + paxTime(-max(nanos, -1<<63+1))
	}
	return fmt.Sprintf("%d.%09d", nanos/second, nanos%second)
}

// appendRecord adds "length key=value\n", where the length counts its own digits.
func appendRecord(to []byte, key, value string) []byte {
	rest := len(key) + len(value) + len(" =\n")
	length := rest + len(strconv.Itoa(rest+len(strconv.Itoa(rest))))
	to = append(strconv.AppendInt(to, int64(length), 10), ' ')
	return append(append(append(append(to, key...), '='), value...), '\n')
}

// blankHeader is a ustar header whose numbers are zero, and whose checksum is spaces.
var blankHeader = func() (h [tarBlock]byte) {
	copy(h[0:], "x")
	copy(h[100:], strings.Repeat("0000000\x00", 3)+strings.Repeat("00000000000\x00", 2)+"        ")
	copy(h[257:], "ustar\x0000")
	return h
}()

func appendHeader(to []byte, flag byte, mode uint32, size int) []byte {
	h := blankHeader
	putOctal(h[100:107], int(mode))
	putOctal(h[124:135], size)
	h[156] = flag
	sum := 0
	for _, b := range h[:265] {
		sum += int(b)
	}
	putOctal(h[148:154], sum)
	h[154] = 0
	return append(to, h[:]...)
}

func putOctal(field []byte, n int) {
	for i := len(field) - 1; i >= 0; i, n = i-1, n>>3 {
		field[i] = byte('0' + n&7)
	}
}

func writeFolders(w io.Writer, folders []*entry) error {
	archive := &archiveWriter{to: w}
	for _, e := range folders {
		if err := archive.add([]payload{{entry: e, temp: e.path}}); err != nil {
			return err
		}
	}
	return archive.end()
}
