//go:build linux || darwin

package sshserver_test

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pkg/sftp"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/ssh/sshserver"
)

type fixture struct {
	*sshserver.Server
	home   string
	login  ssh.ClientConfig
	client *ssh.Client
}

func spawn(path string, argv []string, attr *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	pid, err := syscall.ForkExec(path, argv, attr)
	if err != nil {
		return 0, nil, err
	}
	exited := make(chan syscall.WaitStatus, 1)
	go func() {
		var status syscall.WaitStatus
		_, _ = syscall.Wait4(pid, &status, 0, nil)
		exited <- status
	}()
	return pid, exited, nil
}

func newKey(t *testing.T) ssh.Signer {
	_, key, err := sshserver.NewKey()
	require.NoError(t, err)
	return key
}

func serve(t *testing.T) *fixture {
	t.Parallel()
	host, user := newKey(t), newKey(t)
	f := &fixture{home: t.TempDir()}
	var err error
	f.Server, err = sshserver.Listen(sshserver.Config{
		HostKey: host, User: "dev", Authorize: sshserver.OneOf([][]byte{user.PublicKey().Marshal()}),
		Home: f.home, Shell: "/bin/sh", Env: []string{"PATH=/usr/bin:/bin"}, MaxSessions: 3, Spawn: spawn,
	})
	require.NoError(t, err)
	t.Cleanup(f.Close)
	f.login = ssh.ClientConfig{User: "dev", Auth: []ssh.AuthMethod{ssh.PublicKeys(user)}, HostKeyCallback: ssh.FixedHostKey(host.PublicKey())}
	f.client, err = ssh.Dial("tcp", f.Addr(), &f.login)
	require.NoError(t, err)
	return f
}

func (f *fixture) session(t *testing.T) *ssh.Session {
	session, err := f.client.NewSession()
	require.NoError(t, err)
	return session
}

// start runs script and returns its output, once that has begun with a line.
func start(t *testing.T, session *ssh.Session, script string) (first string, rest io.Reader) {
	pipe, err := session.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, session.Start(script))
	output := bufio.NewReader(pipe)
	first, err = output.ReadString('\n')
	require.NoError(t, err)
	return first, output
}

func (f *fixture) awaitFile(t *testing.T, name string) {
	require.Eventually(t, func() bool {
		_, err := os.Stat(filepath.Join(f.home, name))
		return err == nil
	}, time.Minute, 10*time.Millisecond)
}

func TestOnlyTheNamedUserAndKeyGetIn(t *testing.T) {
	f := serve(t)
	otherKey, otherUser := f.login, f.login
	otherKey.Auth, otherUser.User = []ssh.AuthMethod{ssh.PublicKeys(newKey(t))}, "root"
	for _, login := range []ssh.ClientConfig{otherKey, otherUser} {
		_, err := ssh.Dial("tcp", f.Addr(), &login)
		require.ErrorContains(t, err, "unable to authenticate")
	}
}

func TestBytesAndExitStatusAreExact(t *testing.T) {
	session := serve(t).session(t)
	input := make([]byte, 5<<20)
	_, _ = rand.Read(input)
	var stdout, stderr bytes.Buffer
	session.Stdin, session.Stdout, session.Stderr = bytes.NewReader(input), &stdout, &stderr
	var exit *ssh.ExitError
	require.ErrorAs(t, session.Run("cat; echo oops >&2; exit 255"), &exit)
	require.Equal(t, 255, exit.ExitStatus())
	require.True(t, bytes.Equal(input, stdout.Bytes()))
	require.Equal(t, "oops\n", stderr.String())
}

func TestASessionWithoutACommandReadsOneFromStdin(t *testing.T) {
	session := serve(t).session(t)
	var stdout bytes.Buffer
	session.Stdin, session.Stdout = strings.NewReader("echo $((6*7))\n"), &stdout
	require.NoError(t, session.Shell())
	require.NoError(t, session.Wait())
	require.Equal(t, "42\n", stdout.String())
}

func TestOnlyLocaleVariablesAreAccepted(t *testing.T) {
	session := serve(t).session(t)
	require.NoError(t, session.Setenv("LC_TIME", "C"))
	require.Error(t, session.Setenv("TOKEN", "x"))
	output, err := session.Output(`echo "$LC_TIME,$TOKEN"`)
	require.NoError(t, err)
	require.Equal(t, "C,\n", string(output))
}

func TestASignalReachesTheGroupAndIsReported(t *testing.T) {
	session := serve(t).session(t)
	start(t, session, "(echo ready; exec sleep 600) | cat")
	require.NoError(t, session.Signal(ssh.SIGTERM))
	var exit *ssh.ExitError
	require.ErrorAs(t, session.Wait(), &exit)
	require.Equal(t, "TERM", exit.Signal())
}

func TestTheStatusComesWhileADescendantHoldsTheOutput(t *testing.T) {
	f := serve(t)
	channel, requests, err := f.client.OpenChannel("session", nil)
	require.NoError(t, err)
	_, err = channel.SendRequest("exec", true, ssh.Marshal(struct{ Script string }{"mkfifo gate; cat gate & exit 0"}))
	require.NoError(t, err)
	require.Equal(t, "exit-status", (<-requests).Type)
	require.NoError(t, os.WriteFile(filepath.Join(f.home, "gate"), []byte("late"), 0o600))
	output, err := io.ReadAll(channel)
	require.NoError(t, err)
	require.Equal(t, "late", string(output))
}

func TestADroppedConnectionKillsNothing(t *testing.T) {
	f := serve(t)
	session := f.session(t)
	_, err := session.StdinPipe()
	require.NoError(t, err)
	start(t, session, "echo ready; cat; touch survived")
	f.DropConnections()
	require.ErrorAs(t, session.Wait(), new(*ssh.ExitMissingError))
	f.awaitFile(t, "survived")
}

func TestATerminalHasItsSizeModesAndChanges(t *testing.T) {
	session := serve(t).session(t)
	require.NoError(t, session.RequestPty("vt100", 24, 80, ssh.TerminalModes{ssh.ECHO: 0, ssh.ONLCR: 0}))
	stdin, err := session.StdinPipe()
	require.NoError(t, err)
	first, rest := start(t, session, `echo $TERM $(stty size); read word; until [ "$(stty size)" = "50 132" ]; do sleep 0.05; done; echo got $word`)
	require.Equal(t, "vt100 24 80\n", first)
	require.NoError(t, session.WindowChange(50, 132))
	_, err = io.WriteString(stdin, "it\n")
	require.NoError(t, err)
	output, err := io.ReadAll(rest)
	require.NoError(t, err)
	require.Equal(t, "got it\n", string(output))
	require.NoError(t, session.Wait())
}

func TestATerminalDeliversAllOutputAndThenCloses(t *testing.T) {
	session := serve(t).session(t)
	require.NoError(t, session.RequestPty("vt100", 24, 80, nil))
	output, err := session.Output(`trap '' HUP; while [ -t 1 ]; do sleep 0.1; done & seq 50000`)
	require.NoError(t, err)
	require.Equal(t, 50000, bytes.Count(output, []byte("\r\n")))
}

func TestClosingATerminalHangsUp(t *testing.T) {
	f := serve(t)
	session := f.session(t)
	require.NoError(t, session.RequestPty("vt100", 24, 80, nil))
	start(t, session, `trap 'touch hung-up; exit' HUP; echo ready; while :; do sleep 0.1; done`)
	require.NoError(t, session.Close())
	f.awaitFile(t, "hung-up")
}

func TestSFTPStartsAtHomeAndHasOpenSSHsExtensions(t *testing.T) {
	f := serve(t)
	files, err := sftp.NewClient(f.client)
	require.NoError(t, err)
	for _, name := range []string{"old", "new"} {
		file, err := files.Create(name)
		require.NoError(t, err)
		_, err = file.Write([]byte(name))
		require.NoError(t, err)
		require.NoError(t, file.Close())
	}
	require.Error(t, files.Rename("new", "old"))
	require.NoError(t, files.PosixRename("new", "old"))
	require.NoError(t, files.Link("old", "twin"))
	content, err := os.ReadFile(filepath.Join(f.home, "twin"))
	require.NoError(t, err)
	require.Equal(t, "new", string(content))
	space, err := files.StatVFS(f.home)
	require.NoError(t, err)
	require.Positive(t, space.TotalSpace())
}

func TestAForwardedPortPassesAHalfClose(t *testing.T) {
	f := serve(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go sshserver.Accept(listener, func(conn net.Conn) {
		text, _ := io.ReadAll(conn)
		_, _ = conn.Write(bytes.ToUpper(text))
		_ = conn.Close()
	})
	conn, err := f.client.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	_, err = io.WriteString(conn, "hello")
	require.NoError(t, err)
	require.NoError(t, conn.(interface{ CloseWrite() error }).CloseWrite())
	answer, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.Equal(t, "HELLO", string(answer))

	require.NoError(t, listener.Close())
	_, err = f.client.Dial("tcp", listener.Addr().String())
	require.ErrorContains(t, err, "refused")
}

func TestKeepalivesAreAnsweredAndSessionsLimited(t *testing.T) {
	f := serve(t)
	_, _, err := f.client.SendRequest("keepalive@openssh.com", true, nil)
	require.NoError(t, err)
	for range 3 {
		f.session(t)
	}
	_, err = f.client.NewSession()
	require.ErrorAs(t, err, new(*ssh.OpenChannelError))
}
