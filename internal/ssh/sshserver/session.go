//go:build linux || darwin

package sshserver

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"
)

// sftpMaxRead is the most that OpenSSH returns for one read.
const sftpMaxRead = 255 << 10

type session struct {
	config   *Config
	channel  ssh.Channel
	env      []string
	terminal *terminal
	started  bool

	pid     int
	exited  chan struct{} // nil until a process runs
	outputs []*os.File
}

// serveSession returns once the channel is closed and its process has exited.
func serveSession(config *Config, conn net.Conn, asked ssh.NewChannel) {
	channel, requests, err := asked.Accept()
	if err != nil {
		return
	}
	s := &session{config: config, channel: channel, env: slices.Concat(config.Env, connectionEnv(conn))}
	for request := range requests {
		work, ok := s.handle(request)
		_ = request.Reply(ok, nil)
		if work != nil {
			go work() // after the reply, which a quick command's close must not overtake
		}
	}
	closeAll(s.outputs...)
	if s.terminal != nil {
		s.terminal.close()
	}
	if s.exited != nil {
		<-s.exited
	}
}

func connectionEnv(conn net.Conn) []string {
	from, fromPort, _ := net.SplitHostPort(conn.RemoteAddr().String())
	to, toPort, _ := net.SplitHostPort(conn.LocalAddr().String())
	return []string{
		fmt.Sprintf("SSH_CLIENT=%s %s %s", from, fromPort, toPort),
		fmt.Sprintf("SSH_CONNECTION=%s %s %s %s", from, fromPort, to, toPort),
	}
}

func (s *session) handle(request *ssh.Request) (work func(), ok bool) {
	var text struct{ Value string }
	hasText := ssh.Unmarshal(request.Payload, &text) == nil
	switch kind := request.Type; {
	case kind == "window-change":
		return nil, s.terminal != nil && s.terminal.resize(request.Payload) == nil
	case kind == "signal" && hasText:
		return nil, s.signal(text.Value)
	case s.started:
		return nil, false
	case kind == "env":
		return nil, s.acceptEnv(request.Payload)
	case kind == "pty-req":
		return nil, s.openTerminal(request.Payload)
	case kind == "shell" && s.config.Login:
		work = s.start("-" + filepath.Base(s.config.Shell))
	case kind == "shell":
		work = s.start(filepath.Base(s.config.Shell))
	case kind == "exec" && hasText:
		work = s.start(filepath.Base(s.config.Shell), "-c", text.Value)
	case kind == "subsystem" && text.Value == "sftp":
		work = s.serveSFTP
	}
	s.started = work != nil
	return work, s.started
}

func (s *session) acceptEnv(payload []byte) bool {
	var variable struct{ Name, Value string }
	if ssh.Unmarshal(payload, &variable) != nil || variable.Name != "LANG" && !strings.HasPrefix(variable.Name, "LC_") {
		return false
	}
	s.setEnv(variable.Name, variable.Value)
	return true
}

func (s *session) setEnv(name, value string) {
	s.env = slices.DeleteFunc(s.env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	s.env = append(s.env, name+"="+value)
}

func (s *session) openTerminal(payload []byte) bool {
	if s.terminal != nil {
		return false
	}
	terminal, err := newTerminal(payload)
	if err != nil {
		return false
	}
	s.terminal = terminal
	s.setEnv("TERM", terminal.kind)
	s.setEnv("SSH_TTY", terminal.slave.Name())
	return true
}

func (s *session) signal(name string) bool {
	signal := unix.SignalNum("SIG" + name)
	if signal == 0 || s.exited == nil {
		return false
	}
	select {
	case <-s.exited:
		return false // the number may be another process's by now
	default:
		return syscall.Kill(-s.pid, signal) == nil
	}
}

// start runs the shell, and returns the work of attending to it.
func (s *session) start(argv ...string) (work func()) {
	start := s.startOnPipes
	if s.terminal != nil {
		start = s.startOnTerminal
	}
	work, err := start(argv)
	if err != nil {
		return func() {
			fmt.Fprintf(s.channel.Stderr(), "%s: %v\n", s.config.Shell, err)
			s.sendStatus(1)
			s.finish()
		}
	}
	return work
}

func (s *session) spawn(argv []string, stdin, stdout, stderr *os.File) (<-chan syscall.WaitStatus, error) {
	attr := &syscall.ProcAttr{
		Dir:   s.config.Home,
		Env:   s.env,
		Files: []uintptr{stdin.Fd(), stdout.Fd(), stderr.Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: s.terminal != nil},
	}
	pid, status, err := s.config.Spawn(s.config.Shell, argv, attr)
	if err != nil {
		return nil, err
	}
	s.pid, s.exited = pid, make(chan struct{})
	return status, nil
}

func (s *session) startOnPipes(argv []string) (work func(), err error) {
	childIn, stdin, errIn := os.Pipe()
	stdout, childOut, errOut := os.Pipe()
	stderr, childErr, errErr := os.Pipe()
	defer closeAll(childIn, childOut, childErr)
	var status <-chan syscall.WaitStatus
	if err = errors.Join(errIn, errOut, errErr); err == nil {
		status, err = s.spawn(argv, childIn, childOut, childErr)
	}
	if err != nil {
		closeAll(stdin, stdout, stderr)
		return nil, err
	}
	s.outputs = []*os.File{stdout, stderr}
	return func() {
		go func() {
			_, _ = io.Copy(stdin, s.channel)
			closeAll(stdin)
			_, _ = io.Copy(io.Discard, s.channel) // a writer must not wait for a window that never opens
		}()
		var output sync.WaitGroup
		output.Go(func() { _, _ = io.Copy(s.channel, stdout) })
		output.Go(func() { _, _ = io.Copy(s.channel.Stderr(), stderr) })
		reported := make(chan struct{})
		go func() {
			defer close(reported)
			s.reportExit(<-status)
			closeAll(stdin)
		}()
		output.Wait()
		_ = s.channel.CloseWrite()
		<-reported
		_ = s.channel.Close()
	}, nil
}

func (s *session) startOnTerminal(argv []string) (work func(), err error) {
	t := s.terminal
	status, err := s.spawn(argv, t.slave, t.slave, t.slave)
	closeAll(t.slave)
	if err != nil {
		return nil, err
	}
	return func() {
		go func() { _, _ = io.Copy(t.master, s.channel) }()
		var output sync.WaitGroup
		output.Go(func() { t.copyTo(s.channel, s.exited) })
		s.reportExit(<-status)
		t.wake()
		output.Wait()
		s.finish()
	}, nil
}

func (s *session) reportExit(status syscall.WaitStatus) {
	close(s.exited)
	if !status.Signaled() {
		s.sendStatus(status.ExitStatus())
		return
	}
	name := strings.TrimPrefix(unix.SignalName(status.Signal()), "SIG")
	if name == "" {
		name = "SIG@openssh.com"
	}
	_, _ = s.channel.SendRequest("exit-signal", false, ssh.Marshal(struct {
		Signal            string
		CoreDumped        bool
		Message, Language string
	}{Signal: name, CoreDumped: status.CoreDump()}))
}

func (s *session) sendStatus(code int) {
	_, _ = s.channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Code uint32 }{uint32(code)}))
}

func (s *session) finish() {
	_ = s.channel.CloseWrite()
	_ = s.channel.Close()
}

func (s *session) serveSFTP() {
	server, err := sftp.NewServer(s.channel, sftp.WithServerWorkingDirectory(s.config.Home), sftp.WithMaxTxPacket(sftpMaxRead))
	if err == nil {
		err = server.Serve()
	}
	if err != nil {
		s.sendStatus(1)
	} else {
		s.sendStatus(0)
	}
	s.finish()
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
