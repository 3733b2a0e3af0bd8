package s3blob

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const (
	// probeKey is an object that stays, so that one refused write shows that the server honours If-None-Match.
	probeKey = "conditional-write-probe"
	// writerTag is metadata by which Create knows its own object.
	writerTag = "writer"
)

// Put implements blob.Store.
func (b *Bucket) Put(ctx context.Context, key string, data []byte) error {
	return b.call(ctx, "write", key, func(client *s3.Client) error {
		_, err := client.PutObject(ctx, &s3.PutObjectInput{Bucket: &b.name, Key: b.fullKey(key), Body: bytes.NewReader(data)}, protectBody)
		return err
	})
}

// protectBody has the server check an upload that TLS does not protect. The SDK would
// sign the body's SHA-256, which SeaweedFS does not check. Every server checks Content-MD5.
func protectBody(o *s3.Options) {
	if !strings.HasPrefix(aws.ToString(o.BaseEndpoint), "http://") {
		return
	}
	o.APIOptions = append(o.APIOptions, smithyhttp.AddContentChecksumMiddleware, v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)
}

// Create implements blob.Store.
func (b *Bucket) Create(ctx context.Context, key string, data []byte) error {
	if err := b.checkConditional(ctx); err != nil {
		return err
	}
	writer := rand.Text()
	refused := b.putIfAbsent(ctx, key, data, writer)
	if !errors.Is(refused, fs.ErrExist) {
		return refused
	}
	// If an answer was lost, the request that was sent again has met its own object.
	var winner string
	err := b.call(ctx, "read", key, func(client *s3.Client) error {
		head, err := client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &b.name, Key: b.fullKey(key)})
		if err == nil {
			winner = head.Metadata[writerTag]
		} else if answerOf(err).is("NotFound", "NoSuchKey") {
			return nil
		}
		return err
	})
	if err != nil || winner == writer {
		return err
	}
	return refused
}

func (b *Bucket) putIfAbsent(ctx context.Context, key string, data []byte, writer string) error {
	return b.call(ctx, "create", key, func(client *s3.Client) error {
		_, err := client.PutObject(ctx, &s3.PutObjectInput{
			Bucket: &b.name, Key: b.fullKey(key), Body: bytes.NewReader(data),
			IfNoneMatch: new("*"), Metadata: map[string]string{writerTag: writer},
		}, protectBody)
		return err
	})
}

// checkConditional refuses a server that ignores If-None-Match, where two publishers could get one version.
func (b *Bucket) checkConditional(ctx context.Context) error {
	if b.conditional.Load() {
		return nil
	}
	for range 2 {
		err := b.putIfAbsent(ctx, probeKey, []byte("gpudev checks with this object that the server honours If-None-Match.\n"), "probe")
		if errors.Is(err, fs.ErrExist) {
			b.conditional.Store(true)
			return nil
		}
		if err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	return errs.Unsupported("the server of %s has no conditional writes (If-None-Match), so two publishers could get the same version", b).
		Hint("upgrade it, or use another")
}

// Copy implements blob.Store, for objects of up to 5 GiB.
func (b *Bucket) Copy(ctx context.Context, from, to string) error {
	if from == to {
		return b.checkExists(ctx, from) // S3 refuses such a copy
	}
	// Servers disagree on what a plus sign means, so none is sent.
	source := strings.NewReplacer("+", "%20", "%2F", "/").Replace(url.QueryEscape(b.name + "/" + b.prefix + from))
	err := b.call(ctx, "copy", from, func(client *s3.Client) error {
		_, err := client.CopyObject(ctx, &s3.CopyObjectInput{Bucket: &b.name, Key: b.fullKey(to), CopySource: &source})
		return err
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		// Some servers call a missing source an invalid argument.
		if missing := b.checkExists(ctx, from); errors.Is(missing, fs.ErrNotExist) {
			return missing
		}
	}
	return err
}
