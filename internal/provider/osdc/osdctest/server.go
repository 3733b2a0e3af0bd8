// Package osdctest is a stand-in for an OSDC deployment. It speaks AWS's wire
// protocols on loopback, leads its tunnel to real SSH servers, and has the real
// server's races and habits. It shares no code with the driver's side of them.
package osdctest

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/tree"
	"github.com/gpudev-go/gpudev/internal/provider/osdc"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/machine"
)

// The deployment's regions, and who its user is.
const (
	Prod    = "us-east-2"
	Spot    = "us-east-1"
	Staging = "us-west-1"

	User       = "dev@example.com"
	GitHubUser = "octocat"
	// KeylessUser is the one GitHub user without keys.
	KeylessUser = "ghost"
)

// Config adjusts a Server. The zero value is quick and has room for everyone.
type Config struct {
	// NoSSH is for tests that log in nowhere. They run without user namespaces.
	NoSSH bool
	// Warm is the number of warm pods of each pooled type. They are refilled.
	Warm int
	// Prices is OSDCConfig.Prices for Provider and Client.
	Prices map[string]float64

	Step      time.Duration // between the server's writes to an item; 0: 20 ms
	Backup    time.Duration // for a snapshot to complete; 0: 300 ms
	IndexLag  time.Duration // how far indexes are behind; 0: not at all
	SSHDelay  time.Duration // from active until sshd listens
	PodChecks time.Duration // from launch until the expiry job looks for the pod; 0: 10 minutes
	// ExpiryGrace stands for the two minutes by which the expiry job is late. 0: 500 ms.
	ExpiryGrace time.Duration
}

// Server is a running deployment.
type Server struct {
	// URL serves STS, SQS, DynamoDB, Lambda and the tunnel.
	URL string
	// Signer is the key on the user's GitHub account.
	Signer ssh.Signer
	// Home is a home folder with that key, the CLI's config file and an AWS profile.
	Home string
	// Pace is what Provider gives the driver.
	Pace osdc.Pace

	t       testing.TB
	config  Config
	dir     string
	ctx     context.Context
	running sync.WaitGroup

	// mu is held by whatever acts on the deployment. A Lambda lets go of it
	// wherever the real one can be overtaken.
	mu       sync.Mutex
	regions  map[string]*region
	fault    func(Call) Fault
	calls    []Call
	holds    map[Stage]*Hold
	expired  map[string]bool // access keys
	inFlight int             // messages not yet handled
	serial   int

	podCalls   int
	podsDenied bool
}

// Start starts a deployment, which stops when the test ends.
func Start(t testing.TB, config Config) *Server {
	t.Helper()
	if !config.NoSSH {
		machine.Require(t)
	}
	config.Step = cmp.Or(config.Step, 20*time.Millisecond)
	config.Backup = cmp.Or(config.Backup, 300*time.Millisecond)
	config.PodChecks = cmp.Or(config.PodChecks, 10*time.Minute)
	config.ExpiryGrace = cmp.Or(config.ExpiryGrace, 500*time.Millisecond)
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{
		t: t, config: config, dir: t.TempDir(), ctx: ctx, Pace: osdc.LivePace,
		regions: map[string]*region{}, holds: map[Stage]*Hold{}, expired: map[string]bool{},
	}
	s.Pace.Delivery, s.Pace.Allocation, s.Pace.Answer = 20*time.Second, 20*time.Second, 15*time.Second
	s.Pace.Settle, s.Pace.Silence, s.Pace.ReadyPoll = 300*time.Millisecond, time.Second, 500*time.Millisecond
	s.Pace.ExpiryLag, s.Pace.Snapshot = time.Second, time.Second
	for _, name := range []string{Prod, Spot, Staging} {
		s.regions[name] = newRegion(s, name)
	}

	mux := http.NewServeMux()
	mux.Handle("/tunnel/", tunnelHandler(ctx, s.reach))
	mux.HandleFunc("/", s.serveAWS)
	web := httptest.NewServer(mux)
	s.URL = web.URL
	s.makeHome()
	s.running.Go(s.runJobs)
	t.Cleanup(func() {
		stop()
		web.Close()
		s.running.Wait()
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, r := range s.regions {
			for name := range r.pods {
				r.deletePod(name)
			}
		}
		_ = tree.Remove(s.dir)
	})
	t.Cleanup(func() { testkit.AwaitAttendants(t, filepath.Join(s.Home, ".local/state/gpudev")) })
	return s
}

func (s *Server) makeHome() {
	_, key, err := ed25519.GenerateKey(nil)
	require.NoError(s.t, err)
	s.Signer, err = ssh.NewSignerFromKey(key)
	require.NoError(s.t, err)
	block, err := ssh.MarshalPrivateKey(key, "")
	require.NoError(s.t, err)
	s.Home = filepath.Join(s.dir, "home")
	for name, content := range map[string]string{
		".ssh/id_ed25519":             string(pem.EncodeToMemory(block)),
		".config/gpu-dev/config.json": `{"github_user": "` + GitHubUser + `", "environment": "prod", "region": "us-east-2", "workspace": "prod"}`,
		".aws/credentials":            "[gpu-dev]\naws_access_key_id = " + AccessKey + "\naws_secret_access_key = " + SecretKey + "\n",
	} {
		path := filepath.Join(s.Home, name)
		require.NoError(s.t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(s.t, os.WriteFile(path, []byte(content), 0o600))
	}
}

// TunnelURL is the value for OSDCConfig.TunnelURL.
func (s *Server) TunnelURL() string { return "ws" + strings.TrimPrefix(s.URL, "http") }

// DriverConfig leads the driver here without reading the user's files.
func (s *Server) DriverConfig() osdc.Config {
	return osdc.Config{
		GitHubUser: GitHubUser, Environment: "prod", TunnelURL: s.TunnelURL(), Prices: s.config.Prices, Pace: &s.Pace,
		AWS: &aws.Config{BaseEndpoint: &s.URL, Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: AccessKey, SecretAccessKey: SecretKey}, nil
		})},
	}
}

// Provider is OSDC on this deployment. Its client needs Signer, or Home as $HOME.
func (s *Server) Provider() gpudev.Provider { return gpudev.Provider(osdc.Handle(s.DriverConfig())) }

// Client fills in what config lacks, and returns a client that is closed when the test ends.
func (s *Server) Client(config gpudev.Config) *gpudev.Client {
	s.t.Helper()
	if config.Providers == nil {
		config.Providers = []gpudev.Provider{s.Provider()}
	}
	if config.Signers == nil {
		config.Signers = []ssh.Signer{s.Signer}
	}
	if config.StateDir == "" {
		config.StateDir = s.t.TempDir()
	}
	client, err := gpudev.New(config)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = client.Close() })
	return client
}

// Env makes a process a user of the gpu-dev CLI on this deployment, at the live
// pace. It overrides every variable that could lead elsewhere.
func (s *Server) Env() []string {
	env := []string{
		"HOME=" + s.Home, "USERPROFILE=" + s.Home, "GPUDEV_OSDC_TUNNEL_URL=" + s.TunnelURL(), "AWS_EC2_METADATA_DISABLED=true",
		"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=false",
	}
	for _, service := range []string{"", "_STS", "_SQS", "_DYNAMODB", "_LAMBDA", "_SSO", "_SSO_OIDC"} {
		env = append(env, "AWS_ENDPOINT_URL"+service+"="+s.URL)
	}
	for _, name := range strings.Fields(`SSH_AUTH_SOCK GPU_DEV_ENVIRONMENT GPU_DEV_GITHUB_USER AWS_REGION AWS_DEFAULT_REGION AWS_PROFILE
		AWS_DEFAULT_PROFILE AWS_CONFIG_FILE AWS_SHARED_CREDENTIALS_FILE AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_CA_BUNDLE
		AWS_WEB_IDENTITY_TOKEN_FILE AWS_CONTAINER_CREDENTIALS_FULL_URI AWS_CONTAINER_CREDENTIALS_RELATIVE_URI`) {
		env = append(env, name+"=")
	}
	return env
}

// Setenv gives Env to this process, for the length of the test.
func (s *Server) Setenv() {
	for _, pair := range s.Env() {
		name, value, _ := strings.Cut(pair, "=")
		s.t.Setenv(name, value)
	}
}

// pause lets others act. It reports false once the deployment has stopped.
func (s *Server) pause(d time.Duration) bool {
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-time.After(d):
		return true
	case <-s.ctx.Done():
		return false
	}
}

// invoke runs a Lambda beside all others.
func (s *Server) invoke(handler func()) {
	s.inFlight++
	s.running.Go(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		handler()
		s.inFlight--
	})
}

func (s *Server) next() int {
	s.serial++
	return s.serial
}
