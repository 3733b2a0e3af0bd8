package osdc

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
)

const maxReply = 1 << 20

var errForbidden = errors.New("403 Forbidden")

// findFunction gives the processor's Function URL. A refusal is not kept, since expired keys cause one too.
// It is one signed GET, for which the SDK's Lambda client would be a large import.
func (r *region) findFunction(ctx context.Context) (string, error) {
	return r.functionURL.get(ctx, func(ctx context.Context) (string, error) {
		base := cmp.Or(os.Getenv("AWS_ENDPOINT_URL_LAMBDA"), aws.ToString(r.config.BaseEndpoint), "https://lambda."+r.name+".amazonaws.com")
		url := strings.TrimRight(base, "/") + "/2021-10-31/functions/" + resourcePrefix + "reservation-processor/url?Qualifier=live"
		var reply struct {
			URL string `json:"FunctionUrl"`
		}
		err := signedCall(ctx, r, http.MethodGet, url, nil, &reply)
		return reply.URL, err
	})
}

type claimReply struct {
	Claimed *bool  `json:"claimed"`
	Reason  string `json:"reason"`
}

// postClaim asks for a warm pod, once. An error is marked provider.Refused if
// the handler cannot have run.
func (r *region) postClaim(ctx context.Context, m message) (claimReply, error) {
	var reply claimReply
	url, err := r.findFunction(ctx)
	if url == "" {
		return reply, provider.Refused(errors.Join(errors.New("no Function URL"), err))
	}
	body, err := r.encode(m)
	if err != nil {
		return reply, provider.Refused(err)
	}
	ctx, done := outlive(ctx)
	defer done()
	err = signedCall(ctx, r, http.MethodPost, url, body, &reply)
	if err == nil && reply.Claimed == nil {
		err = errors.New("the reply to the claim has no verdict")
	}
	return reply, err
}

// signedCall retries a GET, and never a POST.
func signedCall[T any](ctx context.Context, r *region, method, url string, body []byte, reply *T) error {
	keys, err := r.keys.Retrieve(ctx)
	if err != nil {
		return provider.Refused(err)
	}
	var watched watchedClient
	request, err := retryablehttp.NewRequestWithContext(watched.watch(ctx), method, url, body)
	if err != nil {
		return provider.Refused(err)
	}
	client := &retryablehttp.Client{
		HTTPClient: r.http, RetryWaitMin: 50 * time.Millisecond, RetryWaitMax: time.Second,
		CheckRetry: retryablehttp.DefaultRetryPolicy, Backoff: retryablehttp.DefaultBackoff,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}
	if method == http.MethodGet {
		client.RetryMax = 2
	} else {
		request.Header.Set("Content-Type", "application/json")
	}
	sum := sha256.Sum256(body)
	if err := v4.NewSigner().SignHTTP(ctx, keys, request.Request, hex.EncodeToString(sum[:]), "lambda", r.name, r.now()); err != nil {
		return provider.Refused(err)
	}

	response, err := client.Do(request)
	if response == nil {
		if !watched.connected.Load() {
			err = provider.Refused(err)
		}
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusOK {
		return json.NewDecoder(io.LimitReader(response.Body, maxReply)).Decode(reply)
	}
	err = errs.Errorf("%s %s: %s", method, url, response.Status)
	if response.StatusCode == http.StatusForbidden {
		err = errs.Errorf("%s %s: %w", method, url, errForbidden)
	}
	if response.StatusCode/100 == 4 {
		err = provider.Refused(err)
	}
	return err
}
