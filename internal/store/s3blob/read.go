package s3blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
)

// Get implements blob.Store. If the connection breaks, the reader goes on from where it was.
func (b *Bucket) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	if length == 0 {
		if err := b.checkExists(ctx, key); err != nil {
			return nil, err
		}
		return http.NoBody, nil
	}
	r := &reader{ctx: ctx, bucket: b, key: key, next: offset, end: math.MaxInt64}
	if length > 0 && length < math.MaxInt64-offset {
		r.end = offset + length
	}
	if err := r.open(); errors.Is(err, errPastEnd) {
		return http.NoBody, nil
	} else if err != nil {
		return nil, err
	}
	return r, nil
}

// checkExists uses a GET, since the answer to a HEAD cannot say whether the key or the bucket is missing.
func (b *Bucket) checkExists(ctx context.Context, key string) error {
	body, err := b.Get(ctx, key, 0, 1)
	if err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, body) // keeps the connection
	return body.Close()
}

// reader reads the bytes from next up to end.
type reader struct {
	ctx       context.Context
	bucket    *Bucket
	key       string
	next, end int64

	body   io.ReadCloser
	etag   string
	breaks int   // since the last byte came
	err    error // final
}

func (r *reader) open() error {
	request := &s3.GetObjectInput{Bucket: &r.bucket.name, Key: r.bucket.fullKey(r.key)}
	switch {
	case r.end < math.MaxInt64:
		request.Range = new(fmt.Sprintf("bytes=%d-%d", r.next, r.end-1))
	case r.next > 0:
		request.Range = new(fmt.Sprintf("bytes=%d-", r.next))
	}
	var object *s3.GetObjectOutput
	err := r.bucket.call(r.ctx, "read", r.key, func(client *s3.Client) (err error) {
		object, err = client.GetObject(r.ctx, request)
		return err
	})
	if err != nil {
		return err
	}
	etag := aws.ToString(object.ETag)
	switch {
	case r.body != nil && (etag != r.etag || etag == ""):
		err = r.failure("it changed while it was being read")
	case r.next > 0 && !strings.HasPrefix(aws.ToString(object.ContentRange), fmt.Sprintf("bytes %d-", r.next)):
		err = r.failure("the server did not send the range that was asked for")
	default:
		r.body, r.etag = object.Body, etag
		return nil
	}
	_ = object.Body.Close()
	return err
}

func (r *reader) Read(p []byte) (n int, _ error) {
	for n == 0 && len(p) > 0 && r.err == nil {
		var err error
		n, err = r.body.Read(p[:min(int64(len(p)), r.end-r.next)])
		r.next += int64(n)
		if n > 0 {
			r.breaks = 0
		}
		if err == io.EOF || r.next == r.end {
			r.err = io.EOF
		} else if err != nil {
			r.err = r.reopen(err)
		}
	}
	if n > 0 {
		return n, nil
	}
	return 0, r.err
}

func (r *reader) reopen(cause error) error {
	_ = r.body.Close()
	r.breaks++
	if r.breaks == maxAttempts {
		return r.failure("the connection keeps breaking: " + networkCause(cause))
	}
	if !wait.Sleep(r.ctx, r.bucket.retryDelay(r.breaks), nil) {
		return errs.Errorf("read %s/%s: %w", r.bucket, r.key, r.ctx.Err())
	}
	return r.open()
}

func (r *reader) failure(words string) error {
	return errs.Errorf("read %s/%s: %s", r.bucket, r.key, words)
}

func (r *reader) Close() error {
	r.err = http.ErrBodyReadAfterClose
	return r.body.Close()
}
