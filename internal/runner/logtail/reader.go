package logtail

import (
	"bufio"
	"errors"
	"io"
)

const blockSize = 32 << 10

// Reader copies a log as it grows.
type Reader struct {
	Stdout, Stderr io.Writer // nil skips that stream
	Offset         Offset    // where to begin; Copy advances it

	attempt int    // the number of the one that is being read
	ordered int64  // how much of its order file is done with
	turn    stream // whose turn it is after that
	block   []byte
	err     error
}

// Copy writes what the log has gained since Offset, in order, including bytes that the order
// file does not cover yet. Unless all is true, it stops where the order names bytes of the
// last attempt that have not arrived. After a failure it only repeats the error.
func (r *Reader) Copy(log Log, all bool) error {
	// Measured once, so that a busy stream cannot keep the other one waiting.
	size := log.size()
	files := &[2]lazyFile{{path: log.Stdout}, {path: log.Stderr}}
	defer files[stdout].close()
	defer files[stderr].close()
	for r.err == nil && r.attempt <= len(log.Attempts) {
		attempt, end := log.part(r.attempt, size)
		last := r.attempt == len(log.Attempts)
		if r.Offset.Stdout < end.Stdout || r.Offset.Stderr < end.Stderr {
			r.err = r.copyAttempt(files, attempt, end, last && !all)
		}
		if last {
			break
		}
		r.attempt, r.ordered, r.turn = r.attempt+1, 0, stdout
	}
	return r.err
}

func (r *Reader) copyAttempt(files *[2]lazyFile, attempt Attempt, end Offset, growing bool) error {
	order := lazyFile{path: attempt.Order}
	defer order.close()
	lines := bufio.NewReader(io.NewSectionReader(&order, r.ordered, max(Size(order.path)-r.ordered, 0)))
	for {
		line, err := lines.ReadSlice('\n')
		if errors.Is(err, io.EOF) {
			break // a cut line is read again next time
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
		if s, until, ok := attempt.turn(line); ok {
			if err := r.copyStream(files, s, min(until, *end.of(s))); err != nil {
				return err
			}
			if growing && r.writer(s) != nil && *r.Offset.of(s) < until {
				if r.writer(s.other()) != nil {
					return nil
				}
				break
			}
			r.turn = s.other()
		}
		r.ordered += int64(len(line))
	}
	for _, s := range []stream{r.turn, r.turn.other()} {
		if err := r.copyStream(files, s, *end.of(s)); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) copyStream(files *[2]lazyFile, s stream, until int64) error {
	offset, to := r.Offset.of(s), r.writer(s)
	if to == nil || *offset >= until {
		*offset = max(*offset, until)
		return nil
	}
	if r.block == nil {
		r.block = make([]byte, blockSize)
	}
	// The wrapper hides ReadFrom, with which a file would allocate a block for each turn.
	n, err := io.CopyBuffer(struct{ io.Writer }{to}, io.NewSectionReader(&files[s], *offset, until-*offset), r.block)
	*offset += n
	return err
}

func (r *Reader) writer(s stream) io.Writer {
	if s == stdout {
		return r.Stdout
	}
	return r.Stderr
}
