package s3blob

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// errPastEnd is the server's answer to a range that begins after the last byte.
var errPastEnd = errors.New("range past the end")

// answer is what a server said to a request that failed. It is zero if there was none.
type answer struct {
	status                int
	code, message, region string
}

func answerOf(err error) (a answer) {
	if failed, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && failed.Response != nil && failed.Response.Response != nil {
		a.status, a.region = failed.Response.StatusCode, failed.Response.Header.Get("X-Amz-Bucket-Region")
	}
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		a.code, a.message = api.ErrorCode(), api.ErrorMessage()
	}
	return a
}

func (a answer) is(codes ...string) bool { return slices.Contains(codes, a.code) }

func (a answer) isMisdirected() bool {
	return a.status == http.StatusMovedPermanently || a.status == http.StatusTemporaryRedirect || a.status == http.StatusBadRequest
}

func (a answer) isStaleKeys() bool {
	return a.is("ExpiredToken", "InvalidToken", "TokenRefreshRequired")
}

func (a answer) isDenied() bool {
	return a.isStaleKeys() || a.is("AccessDenied") || a.status == http.StatusForbidden || a.status == http.StatusUnauthorized
}

func (a answer) isFull() bool {
	return a.status == http.StatusInsufficientStorage || strings.Contains(a.code, "QuotaExceeded") || strings.HasSuffix(a.code, "StorageFull")
}

func (a answer) String() string {
	words := cmp.Or(a.code, fmt.Sprintf("HTTP %d", a.status))
	if a.message == "" || a.message == a.code {
		return words
	}
	return words + ": " + a.message
}

func isUntrusted(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return untrusted
}

// explain never wraps the SDK's error: it holds the signed request, and may match fs.ErrNotExist for a file of the SDK's own.
func (b *Bucket) explain(c *connection, verb, key string, err error) error {
	what := fmt.Sprintf("%s %s/%s", verb, b, key)
	answer := answerOf(err)
	said := c.keys.redact(answer.String())
	const checkKeys = "check AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
	if missing, ok := errors.AsType[keysError](err); ok {
		return errs.OfKind(errs.ErrAuth, "%s: %s", b, c.keys.redact(missing.Error())).Hint(checkKeys)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return errs.Errorf("%s: cannot reach %s: %s", what, hostOf(failed.URL), networkCause(failed.Err))
	}
	switch {
	case answer.is("NoSuchKey"):
		return errs.Errorf("%s: %w", what, fs.ErrNotExist)
	case answer.is("NoSuchBucket"):
		return errs.Errorf("%s: there is no bucket %s", b, b.name).Hint("create it, or check its name and AWS_ENDPOINT_URL_S3")
	case answer.status == http.StatusPreconditionFailed:
		return errs.Errorf("%s: %w", what, fs.ErrExist)
	case answer.status == http.StatusRequestedRangeNotSatisfiable:
		return errs.Errorf("%s: %w", what, errPastEnd)
	case answer.isFull():
		return errs.OfKind(syscall.ENOSPC, "%s: the bucket is full (%s)", what, said).Hint("delete something, or raise its quota")
	case answer.is("RequestTimeTooSkewed"):
		return errs.Errorf("%s: %s", what, said).Hint("set this computer's clock")
	case answer.isStaleKeys():
		return errs.Errorf("%w: %s: %s", errs.ErrAuth, what, said).Hint("renew the AWS credentials")
	case answer.is("InvalidAccessKeyId", "SignatureDoesNotMatch"):
		return errs.Errorf("%w: %s: %s", errs.ErrAuth, what, said).Hint(checkKeys)
	case answer.isDenied():
		return errs.Errorf("%w: %s: %s", errs.ErrAuth, what, said).
			Hint("the store needs s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject")
	case answer.is("PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException"), answer.status/100 == 3:
		return errs.Errorf("%s: %s", what, said).Hint("the bucket is not in %s, or not at this address: check AWS_REGION and AWS_ENDPOINT_URL_S3", c.region)
	case answer.status == http.StatusNotImplemented:
		return errs.Unsupported("%s: %s", what, said)
	case answer.code != "", answer.status >= http.StatusBadRequest:
		return errs.Errorf("%s: the server said %s", what, said)
	}
	return errs.Errorf("%s: %s", what, c.keys.redact(err.Error()))
}

func hostOf(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return "the server"
	}
	return parsed.Host
}

func networkCause(err error) string {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return "the connection stalled"
	case isUntrusted(err):
		return err.Error() + " (AWS_CA_BUNDLE can name its authority)"
	}
	return err.Error()
}
