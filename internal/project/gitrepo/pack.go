package gitrepo

import (
	"io"
	"math"
	"os"
	"sort"
	"strings"
)

// Git writes no longer chain of deltas.
const maxDeltaDepth = 4095

// pack is a file of objects, with its index of version 2. Few objects are wanted, so neither is read whole.
type pack struct {
	path        string // without an extension
	index, data *os.File
}

func (p *pack) close() {
	closeQuietly(p.index)
	closeQuietly(p.data)
}

// readAt gives what there is; the cursor fails if that is too little.
func readAt(file *os.File, offset int64, size int) *cursor {
	data := make([]byte, size)
	n, _ := file.ReadAt(data, offset)
	return &cursor{rest: string(data[:n])}
}

// find returns an object's offset in the pack.
func (p *pack) find(id ID) (offset int64, found bool) {
	if p.index == nil {
		p.index, _ = open(p.path + ".idx")
	}
	// The header is followed by running counts by first byte, the hashes, checksums, offsets, and large offsets.
	const hashes = 8 + 256*4
	header := readAt(p.index, 0, hashes)
	if len(header.rest) < hashes || header.take(8) != "\xfftOc\x00\x00\x00\x02" {
		return 0, false
	}
	countBelow := func(first int) int64 {
		return int64((&cursor{rest: header.rest[4*max(first-1, 0) : 4*first]}).uint32())
	}
	low, high, count, width := countBelow(int(id[0])), countBelow(int(id[0])+1), countBelow(256), int64(len(id))
	i, found := sort.Find(int(high-low), func(i int) int {
		return strings.Compare(string(id), readAt(p.index, hashes+(low+int64(i))*width, len(id)).rest)
	})
	if !found {
		return 0, false
	}
	offsets := hashes + count*(width+4)
	c := readAt(p.index, offsets+4*(low+int64(i)), 4)
	if offset = int64(c.uint32()); offset >= 1<<31 {
		c = readAt(p.index, offsets+4*count+8*(offset-1<<31), 8)
		offset = int64(c.number(8))
	}
	return offset, !c.failed
}

func (o *objects) unpack(p *pack, offset int64, depth int) (_ string, err error) {
	const deltaByOffset, deltaByID = 6, 7
	if depth > maxDeltaDepth {
		return "", errMalformed
	}
	if p.data == nil {
		if p.data, err = open(p.path + ".pack"); err != nil {
			return "", err
		}
	}
	c := readAt(p.data, offset, 64)
	length, first := len(c.rest), c.number(1)
	if first >= 0x80 {
		c.size()
	}
	var base string
	kind := first >> 4 & 7
	switch kind {
	case deltaByOffset:
		base, err = o.unpack(p, offset-c.offset(), depth+1)
	case deltaByID:
		if id := ID(c.take(o.repo.idSize)); !c.failed {
			base, err = o.read(id, depth+1)
		}
	}
	if err != nil {
		return "", err
	} else if c.failed {
		return "", errMalformed
	}
	start := offset + int64(length-len(c.rest))
	data, err := o.inflate(io.NewSectionReader(p.data, start, math.MaxInt64-start))
	if err != nil || kind < deltaByOffset {
		return data, err
	}
	return applyDelta(base, &cursor{rest: data})
}

func applyDelta(base string, delta *cursor) (string, error) {
	baseSize, size := delta.size(), delta.size()
	if baseSize != int64(len(base)) || size > maxObject {
		return "", errMalformed
	}
	var out strings.Builder
	for delta.rest != "" && int64(out.Len()) <= size {
		op := delta.number(1)
		if op < 0x80 {
			out.WriteString(delta.take(int(op)))
			continue
		}
		// A copy from the base: the low bits say which bytes of its offset (4) and its length (3) follow.
		var both uint64
		for i := range 7 {
			if op>>i&1 != 0 {
				both |= delta.number(1) << (8 * i)
			}
		}
		from, length := both&math.MaxUint32, both>>32
		if length == 0 {
			length = 1 << 16
		}
		if from+length > uint64(len(base)) {
			return "", errMalformed
		}
		out.WriteString(base[from : from+length])
	}
	if delta.failed || int64(out.Len()) != size {
		return "", errMalformed
	}
	return out.String(), nil
}
