package machine

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"net/rpc"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/tree"
	"github.com/gpudev-go/gpudev/internal/provider/local/box"
	"github.com/gpudev-go/gpudev/internal/ssh/sshserver"
)

const role = "test-machine"

// plan is what the machine's first process is told.
type plan struct {
	Dir, User, Home, Boot  string // Home is the path inside
	Env, BootEnv           []string
	HostKey                []byte
	Binds, Files, Programs map[string]string
}

func start(config Config) (m *Machine, remove func(), err error) {
	dir, err := os.MkdirTemp("", "gpudev-machine-")
	if err != nil {
		return nil, nil, err
	}
	if m, err = startIn(dir, config); err != nil {
		return nil, nil, errors.Join(err, tree.Remove(dir))
	}
	return m, func() {
		m.Stop()
		_ = tree.Remove(dir)
	}, nil
}

func startIn(dir string, config Config) (m *Machine, err error) {
	if config.HostKey == nil {
		if _, config.HostKey, err = sshserver.NewKey(); err != nil {
			return nil, err
		}
	}
	p := plan{
		Dir: dir, User: cmp.Or(config.User, "root"), Home: "/root", Boot: config.Boot,
		Env: config.Env, BootEnv: config.BootEnv, HostKey: config.HostKey.PublicKey().Marshal(),
		Binds: map[string]string{}, Files: config.Files, Programs: config.Programs,
	}
	spec := box.Spec{Role: role, Name: rand.Text(), Isolation: box.Unprivileged}
	if p.User != "root" {
		p.Home, spec.UID, spec.GID = "/home/"+p.User, 1000, 1000
	}
	maps.Copy(p.Binds, config.Binds)
	m = &Machine{
		home: cmp.Or(config.Home, p.Binds[p.Home], filepath.Join(dir, "home")), log: filepath.Join(dir, "log"),
		hostKey: config.HostKey.PublicKey(), done: make(chan struct{}), dropped: make(chan struct{}, 1),
	}
	p.Binds[p.Home], p.Binds[m.home] = cmp.Or(p.Binds[p.Home], m.home), m.home

	if spec.Log, err = os.Create(m.log); err != nil {
		return nil, err
	}
	orders, theirOrders, errOrders := box.Pair()
	logins, theirLogins, errLogins := box.Pair()
	spec.Files = []*os.File{theirOrders, theirLogins}
	if err = errors.Join(errOrders, errLogins); err == nil {
		err = box.Start(context.Background(), spec, p)
	}
	_, _, _ = spec.Log.Close(), theirOrders.Close(), theirLogins.Close()
	if err == nil {
		err = json.NewDecoder(orders).Decode(&m.addr)
	}
	if err != nil {
		for _, conn := range []net.Conn{orders, logins} {
			if conn != nil {
				_ = conn.Close()
			}
		}
		return nil, err
	}
	m.orders = orders
	go m.attend(logins, config)
	return m, nil
}

// attend answers the machine until it has stopped.
func (m *Machine) attend(logins net.Conn, config Config) {
	defer close(m.done)
	server := rpc.NewServer()
	_ = server.Register(&Logins{config})
	go server.ServeConn(logins)
	for answer := make([]byte, 1); ; {
		if _, err := m.orders.Read(answer); err != nil {
			break
		}
		if answer[0] == orderDrop {
			m.dropped <- struct{}{}
		}
	}
	_, _ = m.orders.Close(), logins.Close()
}

// Logins serves the parts of a Config that cannot leave the test's process.
// It is exported for net/rpc alone.
type Logins struct{ config Config }

// Signing asks for the host key's signature.
type Signing struct {
	Data      []byte
	Algorithm string
}

// Authorize says whether a key in wire format may log in.
func (l *Logins) Authorize(wire []byte, admitted *bool) error {
	key, err := ssh.ParsePublicKey(wire)
	switch {
	case err != nil:
	case l.config.Authorize != nil:
		*admitted = l.config.Authorize(key)
	default:
		*admitted = slices.ContainsFunc(l.config.AuthorizedKeys, func(known ssh.PublicKey) bool {
			return slices.Equal(known.Marshal(), wire)
		})
	}
	return err
}

// Sign signs with the host key.
func (l *Logins) Sign(request Signing, signature *ssh.Signature) (err error) {
	var made *ssh.Signature
	if signer, chooses := l.config.HostKey.(ssh.AlgorithmSigner); chooses {
		made, err = signer.SignWithAlgorithm(rand.Reader, request.Data, request.Algorithm)
	} else {
		made, err = l.config.HostKey.Sign(rand.Reader, request.Data)
	}
	if err == nil {
		*signature = *made
	}
	return err
}
