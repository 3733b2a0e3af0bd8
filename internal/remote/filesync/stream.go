package filesync

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
)

// Starting a session and its programs costs a sandbox as much as a hundred files do.
// So a large tree travels in a few long streams, of which only a piece is in memory at a time.
const (
	streamsAtOnce = 4
	pieceBytes    = 512 << 10
	// An uploaded stream's files take room beside their old copies until it ends.
	streamBytes = 64 << 20
	// streamTime ends an uploaded stream early on a slow link, since a cut loses all of it.
	streamTime    = 2 * time.Second
	streamBatches = 8 // of a download, whose names all go into one script
	// fileWeight is how many bytes cost as much to copy as one more file does.
	fileWeight = 12 << 10
)

// streamReader is a tree that can read several batches for the price of one call.
type streamReader interface {
	// readStream is readFiles for each batch in turn, none of them empty. Any trouble with a file ends it.
	// The data is good only until got returns.
	readStream(ctx context.Context, batches [][]*entry, got func([]content) error) error
}

// streamWriter is a tree whose put can take the files as they are read.
type streamWriter interface {
	putStream(ctx context.Context, s shipment) (map[string]*entry, error)
}

// shipment is the files and folders of one putStream.
type shipment struct {
	moves []move // of all files that may be sent; at least one
	size  int64
	ready gate // nothing may be written before it opens
	// pack sends some or all of the files, in order, and returns the folders to finish.
	pack func(send func([]payload) error) ([]*entry, error)
}

type move struct{ temp, final string }

func workOf(jobs []*job) (work int64) {
	for _, j := range jobs {
		work += j.size + fileWeight
	}
	return work
}

// arena is memory that one piece after another is read into, which spares the garbage collector.
type arena struct{ all, free []byte }

// reset takes back what was handed out, and makes room for files.
func (m *arena) reset(files []*entry) {
	var size int64
	for _, e := range files {
		size += e.size
	}
	m.all = slices.Grow(m.all, int(size))
	m.free = m.all[:size]
}

func (m *arena) take(size int64) (data []byte) {
	data, m.free = m.free[:size:size], m.free[size:]
	return data
}

// inShares cuts jobs into parts of about equal work, as many as run at once or a multiple.
func inShares(jobs []*job, atOnce int) (shares [][]*job) {
	total, done := workOf(jobs), int64(0)
	share := total / ((total/(streamBytes*int64(atOnce)) + 1) * int64(atOnce))
	start := 0
	for i, j := range jobs {
		// A cut between folders lets each share finish its own, and is worth some imbalance.
		over := done - share*int64(len(shares)+1)
		if i > start && over >= 0 && (over > share/4 || parent(j.to) != parent(jobs[i-1].to)) {
			shares, start = append(shares, jobs[start:i]), i
		}
		done += j.size + fileWeight
	}
	return append(shares, jobs[start:])
}

// streamTo sends a batch of any size, in as many streams as its time calls for. It reads no further piece once stopped fails.
func (a *attempt) streamTo(ctx context.Context, dest streamWriter, b batch, ready gate, stopped func() error) error {
	var memory arena
	for pieces := inBatches(b.jobs, pieceBytes, jobEntry); len(pieces) > 0; {
		if err := stopped(); err != nil {
			return err
		}
		s := shipment{ready: ready}
		for _, piece := range pieces {
			for _, j := range piece {
				s.moves, s.size = append(s.moves, move{a.tempOf(j), j.to}), s.size+j.size
			}
		}
		var sent []*job
		var readErr error
		s.pack = func(send func([]payload) error) ([]*entry, error) {
			for began := time.Now(); ; {
				var data map[*job][]byte
				if data, readErr = a.readPiece(ctx, pieces[0], &memory); readErr != nil {
					return nil, readErr
				}
				payloads, files := a.payloads(pieces[0], data)
				if err := send(payloads); err != nil {
					return nil, err
				}
				for _, j := range files {
					a.meter.add(j.size)
				}
				if sent, pieces = append(sent, files...), pieces[1:]; len(pieces) == 0 {
					return b.folders, nil
				} else if time.Since(began) >= a.streamTime || stopped() != nil {
					return nil, nil
				}
			}
		}
		placed, err := dest.putStream(ctx, s)
		if err = cmp.Or(readErr, err); err != nil {
			return err
		}
		for _, j := range sent {
			a.delivered(j, placed[j.to])
		}
	}
	return nil
}

// readPiece is readSteady, for data that is needed only until the next piece is read.
func (a *attempt) readPiece(ctx context.Context, piece []*job, memory *arena) (_ map[*job][]byte, err error) {
	var first []content
	if source, isLocal := a.source.(*localTree); isLocal {
		_, files := regularFiles(piece)
		if first, err = source.readInto(ctx, files, memory); err != nil {
			return nil, err
		}
	}
	return a.readSteady(ctx, piece, first)
}

// deal gives each batch to the stream with the least work. There are as many as run at once, or a multiple.
func deal(batches []batch) [][]batch {
	hands := make([][]batch, ((len(batches)-1)/(streamBatches*streamsAtOnce)+1)*streamsAtOnce)
	work := make([]int64, len(hands))
	for _, b := range batches {
		i := slices.Index(work, slices.Min(work))
		hands[i], work[i] = append(hands[i], b), work[i]+workOf(b.jobs)
	}
	return hands
}

// streamFrom copies batches that are read in one stream. If that fails, the rest are
// read one by one, which tells a file that has gone from one that cannot be read.
func (a *attempt) streamFrom(ctx context.Context, source streamReader, batches []batch, ready gate) error {
	var streamed, single []batch
	var wanted [][]*entry
	for _, b := range batches {
		if _, files := regularFiles(b.jobs); len(files) > 0 {
			streamed, wanted = append(streamed, b), append(wanted, files)
		} else {
			single = append(single, b)
		}
	}
	if len(wanted) > 0 {
		var copyErr error
		streamCtx, stop := context.WithCancel(ctx)
		defer stop()
		err := source.readStream(streamCtx, wanted, func(first []content) error {
			if copyErr = a.copyBatch(ctx, streamed[0], first, ready); copyErr != nil {
				stop()
			}
			streamed = streamed[1:]
			return copyErr
		})
		if copyErr != nil || ctx.Err() != nil || sshconn.Transient(err) || err != nil && len(streamed) == 0 {
			return cmp.Or(copyErr, err, ctx.Err())
		}
	}
	return each(ctx, 1, append(streamed, single...), func(ctx context.Context, b batch) error { return a.copyBatch(ctx, b, nil, ready) })
}
