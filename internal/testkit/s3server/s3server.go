// Package s3server gives tests a bucket on a real SeaweedFS, on loopback.
package s3server

import (
	"crypto/rand"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
)

// Server is a place in the bucket, and the way to it.
type Server struct {
	Location string   // s3://bucket/prefix, with nothing in it at first
	Endpoint string   // http://127.0.0.1:PORT
	Env      []string // the AWS_ variables for a child process
	Secret   string   // the secret key in Env, which must never be shown or sent anywhere

	process *Process
	keys    keys
}

// It is found before any test can change PATH.
var weed, errNoWeed = exec.LookPath("weed")

var shared = sync.OnceValues(func() (*Process, error) { return Launch(weed) })

// Start returns a fresh prefix on the one server of this test binary. The first call takes 16 s.
func Start(t testing.TB) *Server {
	t.Helper()
	if !supported {
		t.Skip("the S3 server for tests needs a Unix shell")
	}
	if errNoWeed != nil {
		testkit.Skip(t, "needs an S3 server: put SeaweedFS's weed on PATH (conda-forge has it as seaweedfs)")
	}
	process, err := shared()
	require.NoError(t, err)
	return process.NewServer()
}

// NewServer returns a fresh prefix.
func (p *Process) NewServer() *Server { return p.server(newLocation(), p.endpoint, p.owner) }

func (p *Process) server(location, endpoint string, keys keys) *Server {
	return &Server{Location: location, Endpoint: endpoint, Secret: keys.secret, process: p, keys: keys, Env: []string{
		"AWS_ENDPOINT_URL=" + endpoint, "AWS_ENDPOINT_URL_S3=" + endpoint, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=false", "AWS_REGION=" + region,
		"AWS_ACCESS_KEY_ID=" + keys.id, "AWS_SECRET_ACCESS_KEY=" + keys.secret, "AWS_SESSION_TOKEN=", "AWS_PROFILE=", "AWS_DEFAULT_PROFILE=",
		"AWS_CONFIG_FILE=" + p.emptyFile(), "AWS_SHARED_CREDENTIALS_FILE=" + p.emptyFile(), "AWS_EC2_METADATA_DISABLED=true",
	}}
}

// NewLocation returns another empty prefix, which Env reaches too.
func (*Server) NewLocation() string { return newLocation() }

func newLocation() string { return "s3://" + bucket + "/" + strings.ToLower(rand.Text()[:12]) }

// Setenv sets Env in this process until the test ends.
func (s *Server) Setenv(t testing.TB) {
	t.Helper()
	for _, variable := range s.Env {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

// ReadOnly returns the same place with keys that may only read and list.
func (s *Server) ReadOnly() *Server {
	return s.process.server(s.Location, s.Endpoint, s.process.reader)
}
