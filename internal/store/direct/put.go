package direct

import (
	"context"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// File is one version of a regular file on a machine, as filesync.File describes it.
type File struct {
	Path          string
	Mode          fs.FileMode
	Size, ModTime int64
	Inode         uint64 // 0: unknown
	Log           bool   // if it has grown, its first Size bytes will do
}

// Put says what a machine is to send.
type Put struct {
	Dir      string
	Files    []File
	Progress Progress
}

// Put has the machine add files to an upload, less the pieces that it knows or that an earlier call has sent.
// A file that is no longer the version asked for is left out. One that is renamed or deleted on its way still arrives.
func (l *Link) Put(ctx context.Context, to *artifact.Store, upload *artifact.Upload, put Put) (Report, error) {
	bucket, err := presignerOf(to)
	if err != nil || len(put.Files) == 0 {
		return Report{}, err
	}
	t := &task{bucket: to.Location(), dir: put.Dir, progress: put.Progress}
	p := &putting{asked: make(map[string]File, len(put.Files)), ledger: newLedger(to.Blobs(), upload.Prefix())}
	files := make([]orderedFile, len(put.Files))
	for i, file := range put.Files {
		if _, twice := p.asked[file.Path]; twice || !isInside(file.Path) || file.Size < 0 {
			return Report{}, errs.Invalid("%.200q is asked for twice, or is not a file inside a folder", file.Path)
		}
		files[i] = orderedFile{Path: []byte(file.Path), Mode: file.Mode.Perm(), Size: file.Size, ModTime: file.ModTime, Inode: file.Inode, Log: file.Log}
		p.asked[file.Path] = file
		t.total += file.Size
	}
	pieces, err := p.ledger.read(ctx)
	if err != nil {
		return Report{}, err
	}
	maps.Copy(pieces, upload.Known())

	probe := upload.Prefix() + "probe"
	t.hear = p.hear
	t.order = func(ctx context.Context) (order, error) {
		slots := NewSlots(upload.Prefix(), slotsFor(t.total))
		p.receipt, p.room = newReceipt(slots, pieces), t.total
		urls, _, err := PresignSlots(ctx, bucket, append(slots, probe), validFor(t.total))
		if err != nil {
			return order{}, err
		}
		known := slices.AppendSeq([]store.Hash{}, maps.Keys(pieces))
		return order{Verb: "put", Files: files, URLs: urls[:len(slots)], Probe: urls[len(slots)], Known: known}, nil
	}
	_, err = l.carryOut(ctx, t)
	if err != nil || t.total >= worthNoting {
		p.ledger.write(ctx) // the upload may yet be interrupted before its commit
	}
	if err != nil {
		return Report{}, err
	}
	_ = to.Blobs().Delete(ctx, probe) // else a sweep frees it
	if left := len(p.asked) - len(p.receipt.files) - len(p.receipt.changed); left > 0 {
		return Report{}, errs.Errorf("%w: it says nothing of %d of the files", errReport, left)
	}
	return p.receipt.report()
}

// putting holds a machine's report against what it was asked for.
type putting struct {
	asked   map[string]File
	ledger  *ledger
	receipt *receipt // of the present attempt
	room    int64    // bytes that it may still send
}

func (p *putting) hear(ctx context.Context, said line) error {
	switch {
	case said.Object != nil:
		for _, piece := range said.Object.Pieces {
			p.room -= piece.Size
		}
		if p.room < 0 {
			return errs.Errorf("%w: it has more bytes than were asked for", errReport)
		}
	case said.File != nil:
		asked, found := p.asked[string(said.File.Path)]
		if !found || asked.Size != said.File.Size {
			return errs.Errorf("%w: %.200q was not asked for, or not with that size", errReport, said.File.Path)
		}
		said.File.Mode, said.File.ModTime = asked.Mode, asked.ModTime
	case said.Changed != nil:
		if _, found := p.asked[string(said.Changed)]; !found {
			return errs.Errorf("%w: %.200q was not asked for", errReport, said.Changed)
		}
	case said.End != nil:
		return p.checkArrived(ctx)
	}
	if err := p.receipt.add(said); err != nil {
		return err
	}
	if said.Object != nil {
		for _, sent := range said.Object.Pieces {
			if piece, found := p.receipt.pieces[sent.Hash]; found {
				p.ledger.add(piece)
			}
		}
	}
	p.ledger.writeIfDue(ctx)
	return nil
}

// checkArrived asks the bucket, since a proxy may have answered for it. What is not there is sent again.
func (p *putting) checkArrived(ctx context.Context) error {
	objects, err := p.ledger.list(ctx)
	if err != nil {
		return err
	}
	before := len(p.receipt.pieces)
	maps.DeleteFunc(p.receipt.pieces, func(_ store.Hash, piece store.Piece) bool {
		return strings.HasPrefix(piece.Object, p.ledger.prefix) && !objects.hold(piece)
	})
	if len(p.receipt.pieces) < before {
		return &failure{Kind: refused, Text: "what it sends does not arrive"}
	}
	return nil
}
