package osdc

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const (
	profile        = "gpu-dev"
	resourcePrefix = "pytorch-gpu-dev-"
	requestTimeout = 20 * time.Second
	maxAttempts    = 6
)

// lazy holds a value that is fetched on first use. A failure is not kept.
type lazy[T any] struct {
	mu      sync.Mutex
	value   *T
	pending chan struct{}
}

func (l *lazy[T]) get(ctx context.Context, fetch func(context.Context) (T, error)) (value T, err error) {
	l.mu.Lock()
	for l.pending != nil {
		pending := l.pending
		l.mu.Unlock()
		select {
		case <-pending:
		case <-ctx.Done():
			return value, context.Cause(ctx)
		}
		l.mu.Lock()
	}
	defer l.mu.Unlock()
	if l.value != nil {
		return *l.value, nil
	}
	l.pending = make(chan struct{})
	l.mu.Unlock()
	value, err = fetch(ctx)
	l.mu.Lock()
	if err == nil {
		l.value = &value
	}
	close(l.pending)
	l.pending = nil
	return value, err
}

// account is the user's access to AWS.
type account struct {
	config aws.Config
	http   *http.Client
	keys   *renewable
	caller lazy[caller]
	skew   atomic.Int64 // AWS's clock minus ours
}

type caller struct{ account, user string }

func openAccount(ctx context.Context, home string, given *aws.Config) (*account, error) {
	load := func(ctx context.Context) (aws.Config, error) {
		if given != nil {
			return given.Copy(), nil
		}
		return loadAWS(ctx, home)
	}
	cfg, err := load(ctx)
	if err != nil {
		return nil, errs.Errorf("%w: read the AWS settings: %w", errs.ErrAuth, err)
	}
	builder, custom := cfg.HTTPClient.(*awshttp.BuildableClient) // it carries AWS_CA_BUNDLE
	if !custom {
		builder = awshttp.NewBuildableClient()
	}
	transport := builder.GetTransport()
	transport.MaxIdleConnsPerHost = 64
	// A server that closes an idle connection under a send makes that send unclear.
	transport.IdleConnTimeout = 20 * time.Second

	a := &account{keys: &renewable{load: load, current: cfg.Credentials}}
	a.http = &http.Client{Transport: transport, Timeout: requestTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	cfg.Region, cfg.HTTPClient, cfg.Credentials, cfg.Logger = home, a.http, a.keys, logging.Nop{}
	cfg.RetryMaxAttempts = 0 // AWS_MAX_ATTEMPTS must not turn retries on for a create
	cfg.Retryer = func() aws.Retryer {
		return retry.NewStandard(func(o *retry.StandardOptions) {
			o.MaxAttempts, o.RateLimiter = maxAttempts, ratelimit.None
			o.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) { return backoff(attempt), nil })
		})
	}
	a.config = cfg
	return a, nil
}

// loadAWS prefers the CLI's profile, if that names a source of credentials.
func loadAWS(ctx context.Context, region string) (aws.Config, error) {
	home, _ := os.UserHomeDir()
	configs := []string{cmp.Or(os.Getenv("AWS_CONFIG_FILE"), filepath.Join(home, ".aws", "config"))}
	keys := []string{cmp.Or(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), filepath.Join(home, ".aws", "credentials"))}
	options := []func(*config.LoadOptions) error{
		config.WithRegion(region), config.WithLogger(logging.Nop{}),
		config.WithSharedConfigFiles(configs), config.WithSharedCredentialsFiles(keys),
		config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = time.Minute }),
	}
	shared, err := config.LoadSharedConfigProfile(ctx, profile, func(o *config.LoadSharedConfigOptions) {
		o.ConfigFiles, o.CredentialsFiles = configs, keys
	})
	if err != nil && !errors.As(err, new(config.SharedConfigProfileNotExistError)) {
		return aws.Config{}, err
	}
	if shared.Credentials.HasKeys() || shared.RoleARN+shared.CredentialProcess+shared.SSOAccountID+shared.LoginSession != "" {
		options = append(options, config.WithSharedConfigProfile(profile))
	}
	return config.LoadDefaultConfig(ctx, options...)
}

// renewable reads the AWS settings again once credentials have been refused:
// the SDK renews SSO and roles, but not keys that a tool rewrites in a file.
type renewable struct {
	load    func(context.Context) (aws.Config, error)
	mu      sync.Mutex
	current aws.CredentialsProvider
}

var errNoCredentials = errors.New("no usable AWS credentials")

func (r *renewable) Retrieve(ctx context.Context) (aws.Credentials, error) {
	source, err := r.source(ctx)
	var keys aws.Credentials
	if err == nil {
		keys, err = source.Retrieve(ctx)
	}
	if err != nil && ctx.Err() == nil {
		r.forget()
		return keys, errs.Errorf("%w: %v", errNoCredentials, err) // not wrapped, since the SDK must not retry the cause
	}
	return keys, err
}

func (r *renewable) source(ctx context.Context) (aws.CredentialsProvider, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.current == nil {
		cfg, err := r.load(ctx)
		if err != nil {
			return nil, err
		}
		r.current = cfg.Credentials
	}
	return r.current, nil
}

func (r *renewable) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current = nil
}

func hasCode(err error, codes ...string) bool {
	var api smithy.APIError
	return errors.As(err, &api) && slices.Contains(codes, api.ErrorCode())
}

func staleKeys(err error) bool {
	return hasCode(err, "ExpiredToken", "ExpiredTokenException", "InvalidClientTokenId", "UnrecognizedClientException",
		"InvalidSignatureException", "SignatureDoesNotMatch", "InvalidSecurity")
}

func denied(err error) bool { return hasCode(err, "AccessDenied", "AccessDeniedException") }

func undeployed(err error) bool {
	return hasCode(err, "ResourceNotFoundException", "QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue")
}

// call runs one AWS request, again with fresh credentials if those had expired.
// right names the IAM action and its resource.
func (a *account) call(right string, request func() error) error {
	err := request()
	if staleKeys(err) {
		a.keys.forget()
		err = request()
	}
	switch {
	case err == nil:
		return nil
	case staleKeys(err), errors.Is(err, errNoCredentials):
		return errs.Errorf("%w: OSDC needs current AWS credentials: run `aws sso login --profile %s`, or renew your keys: %w", errs.ErrAuth, profile, err)
	case denied(err):
		return errs.Errorf("%w: your AWS role lacks %s: ask the deployment's operator for that right: %w", errs.ErrAuth, right, err)
	case undeployed(err):
		return errs.Invalid("%s found no OSDC deployment that you may use: check AWS_REGION, GPU_DEV_ENVIRONMENT and the AWS profile: %w", right, err)
	}
	return errs.Errorf("%s: %w", right, err)
}

// whoami derives the user's id exactly as the CLI does.
func (a *account) whoami(ctx context.Context) (caller, error) {
	return a.caller.get(ctx, func(ctx context.Context) (who caller, err error) {
		err = a.call("sts:GetCallerIdentity", func() error {
			out, err := sts.NewFromConfig(a.config).GetCallerIdentity(ctx, nil)
			if err == nil {
				arn := aws.ToString(out.Arn)
				who = caller{account: aws.ToString(out.Account), user: arn[strings.LastIndexByte(arn, '/')+1:]}
			}
			return err
		})
		return who, err
	})
}

// now is the time by the server's clock, to compare with the times in items.
func (a *account) now() time.Time { return time.Now().Add(time.Duration(a.skew.Load())) }

func (a *account) setClock(server time.Time) {
	skew := time.Until(server)
	if skew.Abs() < 5*time.Second { // a Date header has whole seconds, and takes time to arrive
		skew = 0
	}
	a.skew.Store(int64(skew))
}
