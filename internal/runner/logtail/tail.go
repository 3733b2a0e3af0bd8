package logtail

import (
	"bytes"
	"slices"
)

// Tail returns the offset from which a Reader gives the last lines of both
// streams together, as `2>&1 | tail -n` would, except that each redraw of a progress
// bar is a line: a bar can be megabytes long. It reads from the end, and no further than that.
func (l Log) Tail(lines int) (Offset, error) {
	size := l.size()
	t := tail{at: size, lines: lines, files: [2]backward{{lazyFile: lazyFile{path: l.Stdout}}, {lazyFile: lazyFile{path: l.Stderr}}}}
	defer t.files[stdout].close()
	defer t.files[stderr].close()
	for n := len(l.Attempts); n >= 0 && t.lines > 0; n-- {
		attempt, _ := l.part(n, size)
		if err := t.rewindAttempt(attempt); err != nil {
			return Offset{}, err
		}
	}
	return t.at, nil
}

// tail undoes a Reader's steps, from the last one, until it has passed enough lines.
type tail struct {
	files [2]backward
	at    Offset
	lines int  // how many line starts are still to be found
	moved bool // the very last byte has been passed
}

func (t *tail) rewindAttempt(attempt Attempt) error {
	order := backward{lazyFile: lazyFile{path: attempt.Order}}
	defer order.close()
	end, err := order.lastOf("\n", 0, Size(order.path))
	for err == nil && end >= 0 && t.lines > 0 {
		var line []byte
		if line, end, err = order.lineBefore(end); err != nil {
			return err
		}
		if s, until, ok := attempt.turn(line); ok {
			err = t.rewind(s, until)
		}
	}
	for _, s := range []stream{stderr, stdout} {
		if err == nil {
			err = t.rewind(s, *attempt.Start.of(s))
		}
	}
	return err
}

func (t *tail) rewind(s stream, floor int64) error {
	at := t.at.of(s)
	if t.lines <= 0 || *at <= floor {
		return nil
	}
	before := *at
	if !t.moved {
		before-- // a newline at the very end starts no line
		t.moved = true
	}
	for ; t.lines > 0; t.lines-- {
		var err error
		if before, err = t.files[s].lastLineEnd(floor, before); err != nil || before < 0 {
			*at = floor
			return err
		}
	}
	*at = before + 1
	return nil
}

// backward reads a file from its end, a block at a time.
type backward struct {
	lazyFile
	block []byte
	start int64 // of block
}

// lastLineEnd is lastOf for a newline, or a carriage return that no newline follows.
func (b *backward) lastLineEnd(floor, before int64) (int64, error) {
	for {
		at, err := b.lastOf("\r\n", floor, before)
		if err != nil || at < 0 || b.block[at-b.start] == '\n' {
			return at, err
		}
		var next [1]byte
		_, _ = b.ReadAt(next[:], at+1) // there is none at the file's end
		if next[0] != '\n' {
			return at, nil
		}
		before = at
	}
}

// lastOf returns the place of the last of these characters from floor up to before, or -1.
func (b *backward) lastOf(characters string, floor, before int64) (int64, error) {
	for before > floor {
		if err := b.load(before-1, before); err != nil {
			return -1, err
		}
		from := max(floor, b.start)
		if i := bytes.LastIndexAny(b.block[from-b.start:before-b.start], characters); i >= 0 {
			return from + int64(i), nil
		}
		before = from
	}
	return -1, nil
}

// lineBefore returns the line whose newline is at end, unless it is too long
// for an order file, and the place of the newline before it, or -1.
func (b *backward) lineBefore(end int64) (line []byte, previous int64, err error) {
	if previous, err = b.lastOf("\n", 0, end); err != nil || end-previous > maxTurnLine {
		return nil, previous, err
	}
	if err := b.load(previous+1, end); err != nil {
		return nil, -1, err
	}
	return b.block[previous+1-b.start : end-b.start], previous, nil
}

// load makes the block hold these bytes.
func (b *backward) load(from, to int64) error {
	if from >= b.start && to <= b.start+int64(len(b.block)) {
		return nil
	}
	b.start = max(to-blockSize, 0)
	b.block = slices.Grow(b.block[:0], blockSize)[:to-b.start]
	_, err := b.ReadAt(b.block, b.start)
	return err
}
