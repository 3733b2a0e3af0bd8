package cloud

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"golang.org/x/sync/semaphore"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/provider"
)

const (
	maxReplyBytes = 32 << 20
	maxRetries    = 4
	// maxHold is the longest Retry-After that a call waits out.
	maxHold = time.Minute
)

var errTooLarge = errors.New("the reply is larger than 32 MiB")

// Client calls one cloud's API.
type Client struct {
	Timing Timing
	Base   string

	service   Service
	givenKey  string
	logger    *slog.Logger
	transport http.RoundTripper
	// relabelling keeps two extensions from starting at the same deadline.
	relabelling *semaphore.Weighted

	mu        sync.Mutex
	key       apiKey
	queues    map[Pace]queue
	holdUntil time.Time
	addresses map[string]string // of sshd, by reservation
}

// Call is one request.
type Call struct {
	Method string
	Path   string // escaped, and under the base URL
	Query  url.Values
	Body   any    // sent as JSON
	Scheme string // of the Authorization header; "": Bearer
	Pace   Pace
	Slow   bool
	// Listen, for a reply that never ends, is how long to read it.
	Listen time.Duration
	// Creates marks a call that must not happen twice. It is sent again only
	// when it is known to have done nothing, and once sent it outlives its
	// context, since its reply names what it made. An error after which
	// nothing can have been made is marked by provider.Refused.
	Creates bool
	// BeforeSend runs before each try, after any wait.
	BeforeSend func() error
}

// NewClient touches neither the key nor the network.
func NewClient(service Service, settings Settings, logger *slog.Logger) (*Client, error) {
	base, err := service.baseURL(settings.BaseURL)
	if err != nil {
		return nil, err
	}
	return &Client{
		Timing: settings.Timing.filled(), Base: base, service: service, givenKey: settings.APIKey,
		logger:    cmp.Or(logger, slog.New(slog.DiscardHandler)),
		transport: retryablehttp.NewClient().HTTPClient.Transport,
		queues:    map[Pace]queue{},
		addresses: map[string]string{},

		relabelling: semaphore.NewWeighted(1),
	}, nil
}

// Close drops idle connections.
func (c *Client) Close() error {
	(&http.Client{Transport: c.transport}).CloseIdleConnections()
	return nil
}

func (c *Client) apiKey() (apiKey, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var err error
	if c.key.secret == "" {
		c.key, err = c.service.findKey(c.givenKey)
	}
	return c.key, err
}

// KeyPrint tells one key from another, and gives nothing of it away.
func (c *Client) KeyPrint() (string, error) {
	key, err := c.apiKey()
	sum := sha256.Sum256([]byte("gpudev " + key.secret))
	return "key #" + hex.EncodeToString(sum[:6]), err
}

// KeySource says where the key came from.
func (c *Client) KeySource() errs.Text {
	key, _ := c.apiKey()
	return key.source
}

// Do makes a call. A status other than 2xx is an *APIError, returned beside the reply.
func (c *Client) Do(ctx context.Context, call Call) (Reply, error) {
	x := &exchange{client: c, call: call, ctx: ctx}
	reply, err := x.run()
	if err != nil && call.Creates && !x.mayHaveActed {
		err = provider.Refused(err)
	}
	return reply, err
}

// Fetch makes a call and decodes its reply.
func Fetch[T any](ctx context.Context, c *Client, call Call) (T, error) {
	reply, err := c.Do(ctx, call)
	if err != nil {
		return *new(T), err
	}
	return Decode[T](reply)
}

// exchange is a call and its tries. As their transport, it paces and bounds each.
type exchange struct {
	client       *Client
	call         Call
	ctx          context.Context
	last         Reply
	mayHaveActed bool // the last try reached the service, and was not turned down
	final        bool // another try would fail alike
}

func (x *exchange) run() (Reply, error) {
	c := x.client
	x.last.what = fmt.Sprintf("%s: %s %s", c.service.Name, x.call.Method, x.call.Path)
	request, err := x.request()
	if err != nil {
		return x.last, err
	}
	retrier := retryablehttp.Client{
		HTTPClient: &http.Client{
			Transport: x,
			// A redirected DELETE would become a GET, which looks like success.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		RetryMax:     maxRetries,
		RetryWaitMin: c.Timing.Pause(time.Second),
		RetryWaitMax: c.Timing.Pause(8 * time.Second),
		Backoff:      retryablehttp.DefaultBackoff,
		CheckRetry:   x.shouldRetry,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}
	response, err := retrier.Do(request)
	if err != nil {
		if wrapped, is := errors.AsType[*url.Error](err); is {
			err = wrapped.Err
		}
		return x.last, errs.Errorf("%s: %w", x.last.what, err)
	}
	_ = response.Body.Close() // it is in memory
	if x.last.Status/100 != 2 {
		return x.last, c.Failure(x.last)
	}
	return x.last, nil
}

func (x *exchange) request() (*retryablehttp.Request, error) {
	key, err := x.client.apiKey()
	if err != nil {
		return nil, err
	}
	target := x.client.Base + x.call.Path
	if len(x.call.Query) > 0 {
		target += "?" + x.call.Query.Encode()
	}
	request, err := retryablehttp.NewRequestWithContext(x.ctx, x.call.Method, target, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", cmp.Or(x.call.Scheme, "Bearer")+" "+key.secret)
	request.Header.Set("User-Agent", "gpudev")
	if x.call.Body == nil {
		return request, nil
	}
	request.Header.Set("Content-Type", "application/json")
	body, err := json.Marshal(x.call.Body)
	if err != nil {
		return nil, err
	}
	return request, request.SetBody(body)
}

func (x *exchange) shouldRetry(ctx context.Context, response *http.Response, err error) (bool, error) {
	if x.final || x.call.Creates && x.mayHaveActed || err == nil && retryAfter(response) > maxHold {
		return false, nil
	}
	if err == nil && response.StatusCode < http.StatusTooManyRequests {
		return false, nil // an answer stands, even if ctx has ended since
	}
	return retryablehttp.DefaultRetryPolicy(ctx, response, err)
}

// RoundTrip reads the whole reply, so that one cut short is retried like any lost one.
func (x *exchange) RoundTrip(request *http.Request) (*http.Response, error) {
	c := x.client
	x.mayHaveActed, x.last.Status, x.last.Body = false, 0, nil
	err := c.await(x.ctx, x.call.Pace)
	if err == nil && x.call.BeforeSend != nil {
		err = x.call.BeforeSend()
	}
	if err != nil {
		x.final = true
		return nil, err
	}
	ctx, limit := x.ctx, c.Timing.Call
	if x.call.Creates {
		ctx = context.WithoutCancel(ctx)
	}
	if x.call.Creates || x.call.Slow {
		limit = c.Timing.Slow
	}
	// Callers must not take this limit for their own context's.
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errs.Errorf("no reply within %s", limit))
	defer cancel()
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})

	response, err := c.transport.RoundTrip(request.WithContext(ctx))
	x.mayHaveActed = connected.Load()
	if err == nil {
		err = x.read(response, cancel)
	}
	c.logger.Debug("cloud call", "call", x.last.what, "status", x.last.Status)
	if err != nil {
		return nil, c.scrub(cmp.Or(context.Cause(ctx), err))
	}
	x.mayHaveActed = response.StatusCode/100 != 4 || response.StatusCode == http.StatusRequestTimeout
	c.hold(retryAfter(response))
	return response, nil
}

func (x *exchange) read(response *http.Response, stop func()) error {
	listening := x.call.Listen > 0 && response.StatusCode == http.StatusOK
	if listening {
		defer time.AfterFunc(x.call.Listen, stop).Stop()
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes+1))
	_ = response.Body.Close()
	if len(body) > maxReplyBytes {
		x.final = true
		return errTooLarge
	}
	if err != nil && (!listening || x.ctx.Err() != nil) {
		return err
	}
	x.last.Status, x.last.Body = response.StatusCode, body
	response.Body = io.NopCloser(bytes.NewReader(body))
	return nil
}

func retryAfter(response *http.Response) time.Duration {
	seconds, _ := strconv.ParseInt(response.Header.Get("Retry-After"), 10, 32)
	return time.Duration(seconds) * time.Second
}

// hold makes every goroutine wait, since the limit is on the account.
func (c *Client) hold(pause time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if until := time.Now().Add(pause); pause <= maxHold && until.After(c.holdUntil) {
		c.holdUntil = until
	}
}

// Sleep waits for pause, unless ctx ends first.
func Sleep(ctx context.Context, pause time.Duration) error {
	wait.Sleep(ctx, pause, nil)
	return ctx.Err()
}
