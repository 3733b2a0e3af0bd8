package s3blob

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/store/blob"
)

// List implements blob.Store.
func (b *Bucket) List(ctx context.Context, prefix string) (found []blob.Info, _ error) {
	var token *string
	for {
		var page *s3.ListObjectsV2Output
		err := b.call(ctx, "list", prefix, func(client *s3.Client) (err error) {
			page, err = client.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: b.fullKey(prefix), ContinuationToken: token})
			return err
		})
		if err != nil {
			return nil, err
		}
		// The SDK takes any web page for an empty list.
		if page.Name == nil && page.IsTruncated == nil {
			return nil, errs.Errorf("list %s/%s: the answer is not an S3 server's", b, prefix).Hint("check AWS_ENDPOINT_URL_S3")
		}
		for _, object := range page.Contents {
			key, ours := strings.CutPrefix(aws.ToString(object.Key), b.prefix)
			isFolder := key == "" || strings.HasSuffix(key, "/") // as consoles make them
			if ours && strings.HasPrefix(key, prefix) && !isFolder && key != probeKey {
				found = append(found, blob.Info{Key: key, Size: aws.ToInt64(object.Size), ModTime: aws.ToTime(object.LastModified)})
			}
		}
		if !aws.ToBool(page.IsTruncated) {
			break
		}
		if next := aws.ToString(page.NextContinuationToken); next == "" || next == aws.ToString(token) {
			return nil, errs.Errorf("list %s/%s: the server cut the list short, and gave no way to the rest", b, prefix)
		}
		token = page.NextContinuationToken
	}
	// Not every server sorts by the whole key.
	slices.SortFunc(found, func(a, b blob.Info) int { return strings.Compare(a.Key, b.Key) })
	return slices.CompactFunc(found, func(a, b blob.Info) bool { return a.Key == b.Key }), nil
}
