package direct

import (
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
	"github.com/gpudev-go/gpudev/internal/store/blob"
)

// The script has these two as well.
const (
	requestSize   = 32 << 20
	largestObject = 4 << 30 // S3 takes 5 GiB in one PUT
)

// NewSlots names n objects for a machine to write. No name comes twice, so no machine can write over an earlier call's work.
func NewSlots(prefix string, n int) []string {
	batch, slots := prefix+strings.ToLower(rand.Text()[:16])+"-", make([]string, n)
	for i := range slots {
		slots[i] = batch + strconv.Itoa(i)
	}
	return slots
}

func presignerOf(artifacts *artifact.Store) (blob.Presigner, error) {
	bucket, isBucket := artifacts.Presigner()
	if !isBucket {
		return nil, errs.Unsupported("no machine can reach the folder %v", artifacts.Blobs())
	}
	return bucket, nil
}

// PresignSlots returns a URL for each slot, and when the first of them ends.
func PresignSlots(ctx context.Context, bucket blob.Presigner, slots []string, valid time.Duration) (urls []string, until time.Time, _ error) {
	for _, slot := range slots {
		url, ends, err := bucket.PresignPut(ctx, slot, valid)
		if err != nil {
			return nil, time.Time{}, err
		}
		if urls = append(urls, url); until.IsZero() || ends.Before(until) {
			until = ends
		}
	}
	return urls, until, nil
}

// slotsFor prefers small objects, since an interruption loses those that are on their way.
func slotsFor(size int64) int {
	const plenty = 2048
	return int(max(min(size/requestSize, plenty), size/(largestObject-store.PieceSize)) + 1)
}

// validFor is short, since a URL outlasts its use. A transfer that takes longer gets new ones.
func validFor(size int64) time.Duration {
	const bytesPerHour = 32 << 30
	return time.Duration(min(1+size/bytesPerHour, 12)) * time.Hour
}
