package s3blob

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const (
	defaultRegion = "us-east-1"
	maxAttempts   = 6 // unless AWS_MAX_ATTEMPTS says otherwise
	maxRetryDelay = 20 * time.Second
)

// connection is a client made from one reading of the AWS settings.
type connection struct {
	s3     *s3.Client
	http   *http.Client
	keys   *credentials
	region string
	madeAt time.Time
}

func (b *Bucket) connect(ctx context.Context) (*connection, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.current != nil {
		return b.current, nil
	}
	settings, err := config.LoadDefaultConfig(ctx,
		config.WithDefaultRegion(defaultRegion), config.WithLogger(logging.Nop{}),
		config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = time.Minute }),
		// A presigned URL ends with its keys. Every role allows an hour, and the SDK asks for 15 minutes.
		config.WithAssumeRoleCredentialOptions(func(o *stscreds.AssumeRoleOptions) { o.Duration = cmp.Or(o.Duration, time.Hour) }))
	if err != nil {
		return nil, errs.Errorf("%w: read the AWS settings for %s: %v", errs.ErrAuth, b, err) // a missing file is no missing object
	}
	c := &connection{
		http: newHTTPClient(settings, b.stallTimeout), keys: &credentials{source: settings.Credentials},
		region: cmp.Or(b.region, settings.Region), madeAt: time.Now(),
	}
	c.s3 = s3.NewFromConfig(settings, func(o *s3.Options) {
		o.Region, o.HTTPClient, o.Credentials, o.Retryer = c.region, c.http, c.keys, b.retryer()
		o.UsePathStyle = o.BaseEndpoint != nil
		// Many servers refuse the SDK's own checksums. See protectBody for uploads; readers check hashes themselves.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	})
	if endpoint := aws.ToString(c.s3.Options().BaseEndpoint); endpoint != "" && !strings.Contains(endpoint, "://") {
		return nil, errs.Invalid("the endpoint of %s has no scheme", b).Hint("start AWS_ENDPOINT_URL_S3 with https:// or http://")
	}
	b.current = c
	return c, nil
}

// discard makes the next request read the settings again.
func (b *Bucket) discard(c *connection, region string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.region = cmp.Or(region, b.region)
	if b.current == c {
		b.current = nil
	}
	c.http.CloseIdleConnections()
}

func (b *Bucket) retryer() aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts, o.RateLimiter = maxAttempts, ratelimit.None
		o.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) { return b.retryDelay(attempt), nil })
		o.Retryables = append([]retry.IsErrorRetryable{retry.IsErrorRetryableFunc(isRetryable)}, o.Retryables...)
	})
}

func isRetryable(err error) aws.Ternary {
	switch answer := answerOf(err); {
	case answer.isStaleKeys(), answer.isFull(), isUntrusted(err):
		return aws.FalseTernary
	case answer.is("ConditionalRequestConflict", "OperationAborted", "XAmzContentSHA256Mismatch", "BadDigest", "IncompleteBody"),
		answer.status == http.StatusTooManyRequests:
		return aws.TrueTernary
	}
	return aws.UnknownTernary
}

func (b *Bucket) retryDelay(attempt int) time.Duration {
	most := min(b.firstRetryDelay<<min(max(attempt-1, 0), 10), maxRetryDelay)
	return most/2 + rand.N(most/2)
}

// A server's word for a region becomes part of a host name.
var regionName = regexp.MustCompile(`^[a-z0-9-]{1,40}$`)

// call makes one request, and explains its failure. It repeats the request if the bucket is in
// another region, or if the keys have expired, since a tool may have written new ones to their file.
func (b *Bucket) call(ctx context.Context, verb, key string, request func(*s3.Client) error) error {
	for tries := 1; ; tries++ {
		c, err := b.connect(ctx)
		if err != nil {
			return err
		}
		err = request(c.s3)
		answer := answerOf(err)
		if err == nil || answer.is("NoSuchKey") {
			b.reached.Store(true)
		}
		again := false
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return errs.Errorf("%s %s/%s: %w", verb, b, key, ctx.Err())
		case answer.isMisdirected() && answer.region != c.region && regionName.MatchString(answer.region):
			b.discard(c, answer.region)
			again = true
		case answer.isDenied(), errors.Is(err, errNoKeys):
			b.discard(c, "")
			again = answer.isStaleKeys()
		}
		if !again || tries == 3 {
			return b.explain(c, verb, key, err)
		}
	}
}
