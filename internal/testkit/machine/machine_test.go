package machine_test

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/ssh/sshserver"
	"github.com/gpudev-go/gpudev/internal/testkit/machine"
)

func start(t *testing.T, config machine.Config) (*machine.Machine, func() (*ssh.Client, error)) {
	t.Helper()
	machine.Require(t)
	_, key, err := sshserver.NewKey()
	require.NoError(t, err)
	config.AuthorizedKeys = []ssh.PublicKey{key.PublicKey()}
	m, err := machine.Start(t, config)
	require.NoError(t, err)
	return m, func() (*ssh.Client, error) {
		return ssh.Dial("tcp", m.Addr(), &ssh.ClientConfig{
			User: config.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(key)}, HostKeyCallback: ssh.FixedHostKey(m.HostKey()),
		})
	}
}

func output(t *testing.T, dial func() (*ssh.Client, error), script string) string {
	t.Helper()
	client, err := dial()
	require.NoError(t, err)
	defer func() { _ = client.Close() }()
	session, err := client.NewSession()
	require.NoError(t, err)
	text, err := session.CombinedOutput(script)
	require.NoError(t, err, "%s", text)
	return string(text)
}

func TestAMachineHasItsOwnFiles(t *testing.T) {
	for user, home := range map[string]string{"root": "/root", "dev": "/home/dev"} {
		t.Run(user, func(t *testing.T) {
			volume := t.TempDir()
			m, dial := start(t, machine.Config{
				User: user, Env: []string{"A=1"}, Binds: map[string]string{"/workspace": volume},
				Files: map[string]string{"/etc/greeting": "hello\n"}, Programs: map[string]string{"greet": "cat /etc/greeting"},
			})
			got := output(t, dial, `id -un; pwd; echo $A; bash -lc greet; touch mine /workspace/kept /etc/private /private; test ! -w /usr`)
			require.Equal(t, user+"\n"+home+"\n1\nhello\n", got)
			require.FileExists(t, filepath.Join(m.Home(), "mine"))
			require.FileExists(t, filepath.Join(volume, "kept"))
			require.NoFileExists(t, "/etc/private")
		})
	}
}

func TestBootRunsWithItsOwnEnvironmentAndCanEndTheMachine(t *testing.T) {
	m, dial := start(t, machine.Config{
		User: "root", BootEnv: []string{"WORD=booted"}, Boot: `echo $WORD; until [ -e ~/stop ]; do sleep 0.1; done; kill 1`,
	})
	require.Equal(t, "\n", output(t, dial, `echo $WORD`))
	require.NoError(t, os.WriteFile(filepath.Join(m.Home(), "stop"), nil, 0o600))
	select {
	case <-m.Done():
	case <-time.After(time.Minute):
		t.Fatal("the machine did not stop")
	}
	require.Equal(t, "booted\n", m.BootLog())
}

func TestLoginsAreDecidedByTheTest(t *testing.T) {
	var admit atomic.Bool
	m, dial := start(t, machine.Config{User: "root", Authorize: func(ssh.PublicKey) bool { return admit.Load() }})
	_, err := dial()
	require.ErrorContains(t, err, "unable to authenticate")
	admit.Store(true)
	client, err := dial()
	require.NoError(t, err)
	m.DropConnections()
	require.Error(t, client.Wait())
	require.Equal(t, "up\n", output(t, dial, "echo up"))
	m.Stop()
	_, err = dial()
	require.Error(t, err)
}
