package sshkeys

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

const (
	listTimeout = 3 * time.Second
	signTimeout = time.Minute // the agent may ask for a touch or a click
	pipePrefix  = `\\.\pipe\`
	deadAgent   = "no ssh-agent" // the source of such a problem
)

func agentKeys(ctx context.Context) []key {
	if address := os.Getenv("SSH_AUTH_SOCK"); address != "" {
		return keysOfAgent(ctx, address, "SSH_AUTH_SOCK")
	}
	if runtime.GOOS == "windows" {
		return keysOfAgent(ctx, pipePrefix+"openssh-ssh-agent", "")
	}
	return nil
}

// keysOfAgent reports a dead agent only if a setting named it.
func keysOfAgent(ctx context.Context, address, setting string) []key {
	var listed []*agent.Key
	err := withAgent(ctx, address, listTimeout, func(client agent.ExtendedAgent) (err error) {
		listed, err = client.List()
		return err
	})
	if err != nil && setting != "" {
		return []key{{source: deadAgent, problem: fmt.Sprintf("ssh-agent at %s does not answer (%v): check %s", address, err, setting)}}
	}
	var keys []key
	for _, held := range listed {
		if public, err := ssh.ParsePublicKey(held.Blob); err == nil {
			keys = append(keys, key{
				source: strings.TrimSuffix("ssh-agent: "+held.Comment, ": "),
				signer: agentSigner{address: address, public: public},
			})
		}
	}
	return keys
}

// withAgent connects anew each time, so that a restarted or hung agent spoils one call only.
func withAgent(ctx context.Context, address string, timeout time.Duration, use func(agent.ExtendedAgent) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var conn io.ReadWriteCloser
	var err error
	if strings.HasPrefix(address, pipePrefix) {
		conn, err = os.OpenFile(address, os.O_RDWR, 0)
	} else {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", address)
	}
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return use(agent.NewClient(conn))
}

type agentSigner struct {
	ctx     context.Context // set by within, since ssh.Signer takes none
	address string
	public  ssh.PublicKey

	certificate *ssh.Certificate // shown in place of public, which is all that the agent knows
}

// within makes signing through an agent end with ctx.
func within(ctx context.Context, signer ssh.Signer) ssh.Signer {
	if held, ok := signer.(agentSigner); ok {
		held.ctx = ctx
		return held
	}
	return signer
}

func (s agentSigner) PublicKey() ssh.PublicKey {
	if s.certificate != nil {
		return s.certificate
	}
	return s.public
}

func (s agentSigner) Sign(random io.Reader, data []byte) (*ssh.Signature, error) {
	return s.SignWithAlgorithm(random, data, "")
}

func (s agentSigner) SignWithAlgorithm(_ io.Reader, data []byte, algorithm string) (signature *ssh.Signature, err error) {
	var flags agent.SignatureFlags
	switch algorithm {
	case ssh.KeyAlgoRSASHA256:
		flags = agent.SignatureFlagRsaSha256
	case ssh.KeyAlgoRSASHA512:
		flags = agent.SignatureFlagRsaSha512
	}
	err = withAgent(s.ctx, s.address, signTimeout, func(client agent.ExtendedAgent) (err error) {
		signature, err = client.SignWithFlags(s.public, data, flags)
		return err
	})
	return signature, err
}
