package conformance

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

const orderVariable = "GPUDEV_TEST_OWNER"

// order is what an owner process is to reserve. Spec's OnEvent has no JSON.
type order struct {
	StateDir string
	Spec     struct {
		gpudev.Spec
		OnEvent struct{}
	}
}

// Main is a package's TestMain. When StartOwner has started the test binary,
// it reserves on the provider that fromEnv gives, and waits to be killed.
func Main(m *testing.M, fromEnv func() gpudev.Provider) {
	ServeAsOwner(fromEnv)
	os.Exit(m.Run())
}

// ServeAsOwner is the first half of Main, for a TestMain that does more. It
// returns unless this process is an owner.
func ServeAsOwner(fromEnv func() gpudev.Provider) {
	text := os.Getenv(orderVariable)
	if text == "" {
		return
	}
	if err := own(text, fromEnv()); err != nil {
		fmt.Println("failed:", strings.ReplaceAll(err.Error(), "\n", " "))
	}
	os.Exit(1)
}

func own(text string, provider gpudev.Provider) error {
	var o order
	if err := json.Unmarshal([]byte(text), &o); err != nil {
		return err
	}
	client, err := gpudev.New(gpudev.Config{Providers: []gpudev.Provider{provider}, StateDir: o.StateDir, NoAttendant: true})
	if err != nil {
		return err
	}
	sb, err := client.Reserve(context.Background(), o.Spec.Spec)
	if err != nil {
		return err
	}
	fmt.Println(sb.ID())
	_, err = io.Copy(io.Discard, os.Stdin) // ends with the test, if that dies first
	return err
}

// Owner is another process, which reserves one sandbox and never cancels it.
type Owner struct {
	t      testing.TB
	stdout *bufio.Reader
	kill   func()
}

// StartOwner starts an owner, with env added to this process's variables.
func StartOwner(t testing.TB, stateDir string, env []string, spec gpudev.Spec) *Owner {
	t.Helper()
	o := order{StateDir: stateDir}
	o.Spec.Spec = spec
	text, err := json.Marshal(o)
	require.NoError(t, err)
	self, err := os.Executable()
	require.NoError(t, err)

	cmd := exec.Command(self)
	cmd.Env = append(append(os.Environ(), env...), orderVariable+"="+string(text))
	cmd.Stderr = os.Stderr
	_, err = cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	owner := &Owner{t: t, stdout: bufio.NewReader(stdout), kill: sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})}
	t.Cleanup(owner.kill)
	return owner
}

// WaitReady returns the sandbox's id once the owner's Reserve has returned.
func (o *Owner) WaitReady() string {
	o.t.Helper()
	defer time.AfterFunc(10*patience, o.kill).Stop()
	line, err := o.stdout.ReadString('\n')
	require.NoError(o.t, err, "the owner ended without a sandbox")
	require.NotContains(o.t, line, "failed:")
	return strings.TrimSpace(line)
}

// Kill is kill -9, and returns once the process is gone.
func (o *Owner) Kill() { o.kill() }
