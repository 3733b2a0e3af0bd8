package filesync

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const (
	minBlock  = 256 << 10
	maxBlocks = 1024
	minStripe = 2 << 20
	maxStripe = 128 << 20
	maxFile   = 1 << 44
)

// blockSize is the unit in which a file is verified and resumed.
func blockSize(size int64) int64 {
	block := int64(minBlock)
	for size/block > maxBlocks {
		block *= 2
	}
	return block
}

// copyLarge sends each file in stripes, since one SSH channel's window cannot fill a distant link.
func (a *attempt) copyLarge(ctx context.Context, jobs []*job) error {
	channels := semaphore.NewWeighted(int64(a.stripes))
	return each(ctx, a.stripes, jobs, func(groupCtx context.Context, j *job) error {
		if j.size > maxFile {
			return errs.Invalid("%q is larger than 16 TiB", j.path).Hint("exclude it")
		}
		temp := a.tempOf(j)
		err := a.copyStripes(groupCtx, j, temp, channels)
		if err == nil || groupCtx.Err() != nil || errors.Is(err, errs.ErrConnectionLost) {
			return err // what has arrived stays, to go on from
		}
		cleanCtx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		_ = a.dest.apply(cleanCtx, []step{{action: removeFile, path: temp}})
		if errors.Is(err, ErrChanged) || errors.Is(err, fs.ErrNotExist) {
			a.leaveOut(j)
			return nil
		}
		return renamed(err, temp, j.to)
	})
}

func (a *attempt) copyStripes(ctx context.Context, j *job, temp string, channels *semaphore.Weighted) error {
	have, err := a.claim(ctx, j, temp)
	if err != nil {
		return err
	}
	err = each(ctx, a.stripes, stripes(j.size, have, a.stripes), func(ctx context.Context, part span) error {
		if err := channels.Acquire(ctx, 1); err != nil {
			return err
		}
		defer channels.Release(1)
		return a.copyRange(ctx, j.path, temp, part)
	})
	if err != nil {
		return err
	}
	if err := a.confirm(ctx, j, temp); err != nil {
		return err
	}
	err = a.dest.apply(ctx, []step{
		{action: setTime, path: temp, mtime: j.mtime},
		{action: setMode, path: temp, perm: j.perm},
		{action: rename, path: temp, to: j.to},
	})
	if err != nil {
		return err
	}
	placed, err := a.dest.stat(ctx, []string{j.to})
	a.delivered(j, placed[j.to])
	return err
}

// claim creates the temporary file, or takes over a partial one and says which of its blocks are right.
func (a *attempt) claim(ctx context.Context, j *job, temp string) ([]bool, error) {
	if j.partial == nil {
		return nil, a.dest.apply(ctx, []step{{action: createFile, path: temp}})
	}
	err := a.dest.apply(ctx, []step{{action: rename, path: j.partial.path, to: temp}, {action: setMode, path: temp, perm: 0o600}})
	if err != nil {
		return nil, err
	}
	block, size := blockSize(j.size), j.partial.size
	if size < j.size {
		size -= size % block
	}
	// Stripes leave holes, so the size alone says nothing of what has arrived.
	have, err := a.equalBlocks(ctx, j, temp, size)
	if err != nil {
		return nil, err
	}
	var kept int64
	for i, equal := range have {
		if equal {
			kept += min(block, j.size-int64(i)*block)
		}
	}
	a.meter.add(kept)

	a.mu.Lock()
	defer a.mu.Unlock()
	if name, _ := parseTemp(j.partial.path); !slices.Contains(a.tokens, name.token) {
		a.inherited[j.to] = kept
	}
	if kept > a.resumed[j.to] {
		a.resumed[j.to] = kept
		a.arrived++
	}
	return have, nil
}

func (a *attempt) equalBlocks(ctx context.Context, j *job, temp string, size int64) ([]bool, error) {
	block := blockSize(j.size)
	var want, got []digest
	err := both(ctx,
		func(ctx context.Context) (err error) {
			want, err = hashBlocks(ctx, a.source, j.path, size, block)
			return err
		},
		func(ctx context.Context) (err error) {
			got, err = hashBlocks(ctx, a.dest, temp, size, block)
			return err
		})
	if err != nil {
		return nil, err
	}
	equal := make([]bool, len(want))
	for i := range equal {
		equal[i] = want[i] == got[i]
	}
	return equal, nil
}

// stripes cuts the missing blocks into ranges, about as many as can run at once, or a multiple.
func stripes(size int64, have []bool, atOnce int) []span {
	block := blockSize(size)
	missing := size
	for _, has := range have {
		if has {
			missing -= block
		}
	}
	rounds := max(missing-1, 0)/(maxStripe*int64(atOnce)) + 1
	length := max(missing/(rounds*int64(atOnce)), minStripe)

	var parts []span
	for i, offset := 0, int64(0); offset < size; i, offset = i+1, offset+block {
		if i < len(have) && have[i] {
			continue
		}
		last := len(parts) - 1
		if last < 0 || parts[last].length >= length || parts[last].offset+parts[last].length != offset {
			parts, last = append(parts, span{offset: offset}), last+1
		}
		parts[last].length += min(block, size-offset)
	}
	return parts
}

func (a *attempt) copyRange(ctx context.Context, from, to string, part span) error {
	data, err := a.source.readRange(ctx, from, part)
	if err != nil {
		return err
	}
	defer closeQuietly(data)
	counted := &metered{Reader: data, meter: &a.meter}
	err = a.dest.writeRange(ctx, to, part, counted)
	switch {
	case counted.count == part.length || counted.err == nil:
		return err
	case errors.Is(counted.err, io.EOF):
		return ErrChanged
	default:
		return counted.err
	}
}

// confirm fails with ErrChanged unless the copy is of one version of the source.
func (a *attempt) confirm(ctx context.Context, j *job, temp string) error {
	for verified := false; ; verified = true {
		now, err := a.source.stat(ctx, []string{j.path})
		if err != nil {
			return err
		}
		if now[j.path] == nil {
			return ErrChanged
		}
		ok, confirm := a.acceptable(j, now[j.path].stamp)
		if !ok {
			return ErrChanged
		}
		if !confirm || verified {
			return nil
		}
		if err := a.letClockTick(ctx); err != nil {
			return err
		}
		equal, err := a.equalBlocks(ctx, j, temp, j.size)
		if err != nil {
			return err
		}
		if slices.Contains(equal, false) {
			return ErrChanged
		}
	}
}
