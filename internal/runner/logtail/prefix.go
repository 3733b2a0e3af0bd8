package logtail

import (
	"bytes"
	"errors"
	"io"
	"sync"
)

// maxLine bounds what is held back for a line that does not end.
const maxLine = 1 << 20

// Prefixer writes whole lines, each behind a prefix, to a writer that others share.
type Prefixer struct {
	Prefix string
	To     io.Writer
	Turn   *sync.Mutex // held for each write to To

	partial []byte
}

func (p *Prefixer) Write(data []byte) (int, error) {
	var out []byte
	for piece := range bytes.Lines(data) {
		p.partial = append(p.partial, piece...)
		if piece[len(piece)-1] == '\n' || len(p.partial) >= maxLine {
			out = p.endLine(out)
		}
	}
	return len(data), p.send(out)
}

// Flush ends an unfinished last line.
func (p *Prefixer) Flush() error {
	if len(p.partial) == 0 {
		return nil
	}
	return p.send(p.endLine(nil))
}

// Flush flushes those of the writers that are Prefixers.
func Flush(writers ...io.Writer) (err error) {
	for _, to := range writers {
		if lines, ok := to.(*Prefixer); ok {
			err = errors.Join(err, lines.Flush())
		}
	}
	return err
}

// endLine keeps only a progress bar's last state, since a carriage return would erase the prefix.
func (p *Prefixer) endLine(out []byte) []byte {
	line := bytes.TrimRight(p.partial, "\r\n")
	line = line[bytes.LastIndexByte(line, '\r')+1:]
	out = append(append(append(out, p.Prefix...), line...), '\n')
	p.partial = p.partial[:0]
	return out
}

func (p *Prefixer) send(lines []byte) error {
	if len(lines) == 0 {
		return nil
	}
	p.Turn.Lock()
	defer p.Turn.Unlock()
	_, err := p.To.Write(lines)
	return err
}
