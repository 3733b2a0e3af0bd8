package s3blob

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"golang.org/x/sync/errgroup"
)

const (
	deleteBatch     = 1000 // S3's limit
	parallelDeletes = 16
)

// Delete implements blob.Store. The keys go in no particular order.
func (b *Bucket) Delete(ctx context.Context, keys ...string) error {
	for batch := range slices.Chunk(keys, deleteBatch) {
		left, err := b.deleteTogether(ctx, batch)
		if err != nil {
			return err
		}
		if err := b.deleteEach(ctx, left); err != nil {
			return err
		}
	}
	return nil
}

// deleteTogether returns the keys that need a request of their own, which has retries and gives a reason.
func (b *Bucket) deleteTogether(ctx context.Context, keys []string) (left []string, _ error) {
	if len(keys) == 1 {
		return keys, nil
	}
	objects := make([]types.ObjectIdentifier, len(keys))
	for i, key := range keys {
		objects[i].Key = b.fullKey(key)
	}
	var result *s3.DeleteObjectsOutput
	err := b.call(ctx, "delete", keys[0], func(client *s3.Client) (err error) {
		request := &s3.DeleteObjectsInput{Bucket: &b.name, Delete: &types.Delete{Objects: objects, Quiet: new(true)}}
		result, err = client.DeleteObjects(ctx, request, s3.WithAPIOptions(useContentMD5))
		return err
	})
	if errors.Is(err, errors.ErrUnsupported) {
		return keys, nil
	} else if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(result.Errors, func(e types.Error) bool { return aws.ToString(e.Code) != "NoSuchKey" }) {
		return keys, nil
	}
	return nil, nil
}

// useContentMD5 replaces the SDK's CRC32 with the one checksum that every server takes here.
func useContentMD5(stack *middleware.Stack) error {
	_, _ = stack.Initialize.Remove("AWSChecksum:SetupInputContext") // without it, the CRC32 is sent as well
	return smithyhttp.AddContentChecksumMiddleware(stack)
}

func (b *Bucket) deleteEach(ctx context.Context, keys []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDeletes)
	for _, key := range keys {
		group.Go(func() error {
			err := b.call(ctx, "delete", key, func(client *s3.Client) error {
				_, err := client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.name, Key: b.fullKey(key)})
				return err
			})
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		})
	}
	return group.Wait()
}
