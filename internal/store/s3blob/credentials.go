package s3blob

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
)

var errNoKeys = errors.New("no usable AWS credentials")

// keysError hides its cause from the SDK, which would retry a search that takes seconds.
type keysError struct{ cause string }

func (e keysError) Error() string { return errNoKeys.Error() + e.cause }
func (keysError) Unwrap() error   { return errNoKeys }

// RetryableError is for the SDK.
func (keysError) RetryableError() bool { return false }

// credentials remembers the keys that it gave out, so that they can be kept out of messages.
type credentials struct {
	source aws.CredentialsProvider
	last   atomic.Pointer[aws.Credentials]
}

func (c *credentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	keys, err := c.source.Retrieve(ctx)
	if err == nil {
		c.last.Store(&keys)
		return keys, nil
	}
	if _, ok := errors.AsType[*processcreds.ProviderError](err); ok {
		return keys, keysError{": the profile's credential_process failed"} // the SDK's words may quote its output
	}
	if aws.IsCredentialsProvider(c.source, (*ec2rolecreds.Provider)(nil)) {
		return keys, keysError{} // the last resort: nothing is set up
	}
	return keys, keysError{": " + err.Error()}
}

// expiry is when keys end, if that is known.
func expiry(keys aws.Credentials) (_ time.Time, known bool) {
	if keys.CanExpire {
		return keys.Expires, true
	}
	if keys.SessionToken == "" || keys.Source != config.CredentialsSourceName {
		return time.Time{}, false
	}
	// "aws configure export-credentials" sets this, and the SDK ignores it.
	end, err := time.Parse(time.RFC3339, os.Getenv("AWS_CREDENTIAL_EXPIRATION"))
	return end, err == nil
}

var signature = regexp.MustCompile(`[0-9a-f]{64}`)

// redact makes a server's words fit to show.
func (c *credentials) redact(words string) string {
	if keys := c.last.Load(); keys != nil {
		for _, secret := range []string{keys.SessionToken, keys.SecretAccessKey, keys.AccessKeyID} {
			if secret != "" {
				words = strings.ReplaceAll(words, secret, "***")
			}
		}
	}
	words = strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, signature.ReplaceAllString(words, "***"))
	return fmt.Sprintf("%.300s", strings.TrimRight(words, ". "))
}
