// Package sshd runs the real OpenSSH server on loopback, with its default
// limits, for a made-up user. The server has mount and pid namespaces of its
// own, so it changes nothing on the machine and leaves no process. It needs
// Linux and root.
package sshd

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

//go:embed boot.sh
var bootScript string

// ErrUnavailable says that this machine cannot run such a server.
var ErrUnavailable = errors.New("cannot run sshd here")

// Config describes a server. The zero value is a non-root user with bash.
type Config struct {
	Root           bool
	Shell          string          // the login shell: "bash" (the default), "zsh" or "sh"
	Noisy          bool            // start-up files print to stdout and stderr
	Busybox        bool            // busybox is the only program, and the shell
	NoTools        bool            // a plain sh is the only program
	Without        []string        // programs to hide, such as "zstd"
	SmallDisk      int64           // bytes of a file system at Server.SmallDir; 0: none
	AuthorizedKeys []ssh.PublicKey // admitted besides Server.Key
	Options        []string        // lines of sshd_config, which win over the defaults

	// HostName makes it a machine of its own, with that name, Server.Tmp and Server.Programs.
	HostName string
	HomeOf   *Server // whose home folder it shares, as over NFS
	HidePIDs bool    // users see only their own processes
}

// Server is a running sshd.
type Server struct {
	Addr     string // 127.0.0.1:port
	User     string
	UID      int
	Home     string // the same folder inside and outside
	SmallDir string // Home/small; its content is seen only from inside
	HostKey  ssh.PublicKey
	Key      ssh.Signer // a client key that is admitted
	KeyFile  string     // Key in OpenSSH's format
	// With Config.HostName, these are its /tmp and /usr/local/bin, and a second user whom Key admits.
	Tmp, Programs, OtherUser string

	config  Config
	dir     string
	init    *exec.Cmd
	stdin   io.Closer
	drained chan struct{}
	stop    sync.Once

	log testkit.Buffer
}

// Start runs a server until the test ends, or skips the test.
func Start(t testing.TB, config Config) *Server {
	t.Helper()
	server, err := Launch(config)
	if errors.Is(err, ErrUnavailable) {
		testkit.Skip(t, err.Error())
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Stop)
	return server
}

// Launch runs a server until Stop is called or this process ends.
func Launch(config Config) (*Server, error) {
	if !supported || os.Geteuid() != 0 {
		return nil, fmt.Errorf("%w: it needs Linux and root, to make up a user in a private namespace", ErrUnavailable)
	}
	dir, err := os.MkdirTemp("", "sshd")
	if err != nil {
		return nil, err
	}
	s := &Server{dir: dir, config: config}
	if err = s.prepare(config); err == nil {
		// Another process may take the port between choosing and binding it.
		for range 5 {
			if err = s.boot(config); err == nil {
				return s, nil
			}
		}
	}
	return nil, errors.Join(err, os.RemoveAll(dir))
}

func (s *Server) boot(config Config) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	s.Addr = listener.Addr().String()
	if err := errors.Join(listener.Close(), s.writeConfig(config)); err != nil {
		return err
	}
	return s.PowerOn()
}

// PowerOff kills the server and all that it started, and keeps its files.
func (s *Server) PowerOff() { s.halt() }

// PowerOn starts it again at the same address.
func (s *Server) PowerOn() error {
	program, err := findProgram("sshd")
	if err != nil {
		return err
	}
	config, procOptions := s.config, "rw"
	if config.HidePIDs {
		procOptions = "hidepid=2"
	}
	args := []string{"-c", bootScript, "sh", s.dir, program, s.SmallDir, strconv.FormatInt(config.SmallDisk, 10), config.HostName, s.Home, procOptions}
	for _, name := range config.Without {
		args = append(args, filepath.Join("/usr/bin", name))
	}
	s.init = exec.Command("/bin/sh", args...)
	s.init.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	s.init.SysProcAttr = namespaces()
	if s.stdin, err = s.init.StdinPipe(); err != nil {
		return err
	}
	stderr, err := s.init.StderrPipe()
	if err != nil {
		return err
	}
	if err := s.init.Start(); err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}

	listening := make(chan bool, 1)
	s.drained = make(chan struct{})
	go s.record(stderr, listening)
	if !<-listening {
		s.halt()
		return fmt.Errorf("sshd did not start:\n%s", s.Log())
	}
	return nil
}

func (s *Server) record(stderr io.Reader, listening chan<- bool) {
	defer close(s.drained)
	var first sync.Once
	defer first.Do(func() { listening <- false })
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		fmt.Fprintln(&s.log, lines.Text())
		if up := strings.HasPrefix(lines.Text(), "Server listening"); up || lines.Text() == "sshd has ended" {
			first.Do(func() { listening <- up })
		}
	}
}

func (s *Server) halt() {
	_ = s.stdin.Close()
	<-s.drained
	_ = s.init.Wait()
}

// Stop ends the server and all that it started, and removes the home folder.
func (s *Server) Stop() {
	s.stop.Do(func() {
		s.halt()
		_ = os.RemoveAll(s.dir)
	})
}

// Log returns what sshd has logged so far.
func (s *Server) Log() string { return s.log.String() }

// KnownHostsLine trusts this server at addr, which is its own or a relay's.
func (s *Server) KnownHostsLine(addr string) string {
	return knownhosts.Line([]string{addr}, s.HostKey) + "\n"
}

// Access is the way in through addr, which is the server's own or a relay's.
func (s *Server) Access(addr string) provider.Access {
	return provider.Access{
		Dial:    func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", addr) },
		Addr:    addr,
		User:    s.User,
		HostKey: ssh.FixedHostKey(s.HostKey),
		RunDir:  filepath.Join(s.Home, ".run"),
	}
}

// Own gives everything in the home folder to the user, after a test has written there.
func (s *Server) Own() error {
	return filepath.WalkDir(s.Home, func(path string, d os.DirEntry, err error) error {
		var info os.FileInfo
		if err == nil {
			info, err = d.Info()
		}
		// A needless chown would change the file's ctime.
		if err == nil && owner(info) != s.UID {
			err = os.Lchown(path, s.UID, s.UID)
		}
		if errors.Is(err, os.ErrNotExist) {
			return nil
		}
		return err
	})
}
