package s3blob

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const (
	maxValidity = 7 * 24 * time.Hour // S3's limit
	// renewAfter is the age at which temporary keys are renewed for a URL that would outlast them.
	renewAfter = 5 * time.Minute
)

// PresignGet implements blob.Presigner. The URL needs no headers, and takes a Range.
func (b *Bucket) PresignGet(ctx context.Context, key string, valid time.Duration) (url string, until time.Time, _ error) {
	return b.presign(ctx, key, valid, func(signer *s3.PresignClient) (*v4.PresignedHTTPRequest, error) {
		return signer.PresignGetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: b.fullKey(key)})
	})
}

// PresignPut implements blob.Presigner. The URL needs no headers but Content-Length.
func (b *Bucket) PresignPut(ctx context.Context, key string, valid time.Duration) (url string, until time.Time, _ error) {
	return b.presign(ctx, key, valid, func(signer *s3.PresignClient) (*v4.PresignedHTTPRequest, error) {
		return signer.PresignPutObject(ctx, &s3.PutObjectInput{Bucket: &b.name, Key: b.fullKey(key)})
	})
}

func (b *Bucket) presign(ctx context.Context, key string, valid time.Duration,
	sign func(*s3.PresignClient) (*v4.PresignedHTTPRequest, error),
) (url string, until time.Time, _ error) {
	// A URL for the wrong region is useless, and only the server knows the right one.
	if !b.reached.Load() {
		if err := b.checkExists(ctx, probeKey); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", time.Time{}, err
		}
	}
	valid = min(max(valid, time.Second), maxValidity).Truncate(time.Second)
	c, keys, err := b.keysFor(ctx, key, valid)
	if err != nil {
		return "", time.Time{}, err
	}
	until = time.Now().Truncate(time.Second).Add(valid)
	if end, known := expiry(keys); known && end.Before(until) {
		until = end
		if time.Now().After(end) {
			return "", time.Time{}, errs.Errorf("%w: the AWS credentials for %s have expired", errs.ErrAuth, b).Hint("renew them")
		}
	}
	request, err := sign(s3.NewPresignClient(c.s3, s3.WithPresignExpires(valid), s3.WithPresignClientFromClientOptions(func(o *s3.Options) {
		o.Credentials = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return keys, nil })
	})))
	if err != nil {
		return "", time.Time{}, b.explain(c, "sign a URL for", key, err)
	}
	return request.URL, until, nil
}

// keysFor returns keys that last for valid, or else fresh ones.
func (b *Bucket) keysFor(ctx context.Context, key string, valid time.Duration) (*connection, aws.Credentials, error) {
	for {
		c, err := b.connect(ctx)
		if err != nil {
			return nil, aws.Credentials{}, err
		}
		isFresh := time.Since(c.madeAt) < renewAfter
		keys, err := c.keys.Retrieve(ctx)
		if ctx.Err() != nil {
			return nil, aws.Credentials{}, ctx.Err()
		} else if err != nil {
			b.discard(c, "")
			return nil, aws.Credentials{}, b.explain(c, "sign a URL for", key, err)
		}
		if end, known := expiry(keys); isFresh || keys.SessionToken == "" || known && time.Until(end) >= valid {
			return c, keys, nil
		}
		b.discard(c, "")
	}
}
