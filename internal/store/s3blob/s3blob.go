// Package s3blob is a blob.Store in an S3-compatible bucket.
package s3blob

import (
	"io/fs"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/store/blob"
)

// maxPrefix leaves room for the store's own keys within S3's 1,024 bytes.
const maxPrefix = 512

// Bucket is the objects under one prefix. It is safe for concurrent use.
type Bucket struct {
	name   string
	prefix string // empty, or with a final slash

	stallTimeout, firstRetryDelay time.Duration

	mu      sync.Mutex
	current *connection
	region  string // where the server said the bucket is

	reached     atomic.Bool // the server has accepted the region
	conditional atomic.Bool // the server has been seen to honour If-None-Match
}

var (
	_ blob.Store     = (*Bucket)(nil)
	_ blob.Presigner = (*Bucket)(nil)
)

// Old buckets, and those of other services, may have capitals and underscores.
var bucketName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{1,253}[A-Za-z0-9]$`)

// Open checks the text of a location, s3://bucket/prefix. The AWS settings are read by the first request.
func Open(location string) (*Bucket, error) {
	rest, isS3 := strings.CutPrefix(location, "s3://")
	name, prefix, _ := strings.Cut(rest, "/")
	prefix = strings.TrimRight(prefix, "/")
	switch {
	case strings.Contains(location, "?"), strings.Contains(location, "@") && !bucketName.MatchString(name):
		// Not quoted, since it may hold a key.
		return nil, errs.Invalid("a bucket's location takes no keys or options").Hint("write s3://bucket/prefix, and put the rest in the AWS settings")
	case !isS3:
		return nil, errs.Invalid("%q is not a bucket's location", location).Hint("write s3://bucket/prefix")
	case !bucketName.MatchString(name):
		return nil, errs.Invalid("%q is not a bucket's name", name).Hint("write s3://bucket/prefix, and give a server's address as AWS_ENDPOINT_URL_S3")
	case len(prefix) > maxPrefix:
		return nil, errs.Invalid("the prefix in bucket %s is longer than %d bytes", name, maxPrefix)
	case prefix == ".", prefix != "" && !fs.ValidPath(prefix), strings.ContainsFunc(prefix, unicode.IsControl):
		return nil, errs.Invalid(`the prefix %q has an empty part, ".", ".." or an unprintable character`, prefix)
	case prefix != "":
		prefix += "/"
	}
	return &Bucket{name: name, prefix: prefix, stallTimeout: time.Minute, firstRetryDelay: 200 * time.Millisecond}, nil
}

func (b *Bucket) String() string { return strings.TrimSuffix("s3://"+b.name+"/"+b.prefix, "/") }

// Close ends idle connections. The bucket stays usable.
func (b *Bucket) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.current != nil {
		b.current.http.CloseIdleConnections()
	}
	return nil
}

func (b *Bucket) fullKey(key string) *string { return new(b.prefix + key) }
