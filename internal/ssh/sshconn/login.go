package sshconn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
)

// sshd hangs up at the sixth refused key.
const keysPerConnection = 5

// AES-GCM moves about twice what ChaCha20 does where the CPU has AES.
var ciphers = []string{
	ssh.CipherAES128GCM, ssh.CipherAES256GCM, ssh.CipherChaCha20Poly1305,
	ssh.CipherAES128CTR, ssh.CipherAES192CTR, ssh.CipherAES256CTR,
}

var (
	errKeysRefused  = errors.New("keys refused")
	errTooManyTries = errors.New("too many keys offered")
)

// Dialer logs in to one machine, and remembers which key did it.
type Dialer struct {
	Access provider.Access
	Keys   *sshkeys.Ring

	mu     sync.Mutex
	winner ssh.PublicKey
}

// Dial makes one attempt, over as many connections as it takes to offer every
// key. The client outlives ctx. Errors are ErrAuth, ErrHostKey or ErrConnectionLost.
func (d *Dialer) Dial(ctx context.Context) (*ssh.Client, error) {
	client, _, err := d.dial(ctx)
	return client, err
}

func (d *Dialer) dial(ctx context.Context) (*ssh.Client, *wire, error) {
	signers, problems := d.Keys.Candidates(ctx, sshkeys.Wanted{UserKeys: d.Access.UserKeys, Identities: d.Access.Identities})
	d.mu.Lock()
	if d.winner != nil {
		if i := sshkeys.Index(signers, d.winner); i > 0 {
			signers = slices.Concat(signers[i:i+1], signers[:i], signers[i+1:])
		}
	}
	d.mu.Unlock()

	// With no key at all there is still one try: some servers ask for none.
	for rest, size := signers, keysPerConnection; ; {
		batch := rest[:min(size, len(rest))]
		client, link, err := d.handshake(ctx, batch)
		if !errors.Is(err, errKeysRefused) && !errors.Is(err, errTooManyTries) {
			return client, link, err
		}
		if errors.Is(err, errTooManyTries) && len(batch) > 1 {
			size = len(batch) / 2
		} else if rest = rest[len(batch):]; len(rest) == 0 {
			return nil, nil, d.refusal(len(signers), problems)
		}
	}
}

func (d *Dialer) refusal(offered int, problems []string) error {
	if err := d.Keys.CheckLoginKey(); err != nil && !d.Access.UserKeys {
		return errs.Errorf("%w: %w: %w", errs.ErrAuth, ErrLoginKey, err)
	}
	what := fmt.Sprintf("refused every SSH key (%d offered)", offered)
	if offered == 0 {
		what = "wants an SSH key, and none is usable"
	}
	if len(problems) == 0 {
		return errs.Errorf("%w: %s@%s %s", errs.ErrAuth, d.Access.User, d.Access.Addr, what).
			Hint("check the user name, and load a key that it admits with `ssh-add`")
	}
	return errs.Errorf("%w: %s@%s %s; %s", errs.ErrAuth, d.Access.User, d.Access.Addr, what, strings.Join(problems, "; "))
}

func (d *Dialer) reach(ctx context.Context, limit time.Duration) (net.Conn, error) {
	deadline := time.Now().Add(limit)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	conn, err := d.Access.Dial(ctx)
	switch {
	case err == nil || Permanent(err):
		return conn, err
	case !time.Now().Before(deadline): // a socket may see the deadline before ctx does
		err = errs.Errorf("%w for %v: %s", errSilent, limit, err.Error())
	}
	return nil, lost("cannot reach "+d.Access.Addr, err)
}

func (d *Dialer) handshake(ctx context.Context, batch []ssh.Signer) (*ssh.Client, *wire, error) {
	limit := timingFor(d.Access.Addr).handshake
	conn, err := d.reach(ctx, limit+limit/4) // a tunnel or a jump host has a handshake of its own
	if err != nil {
		return nil, nil, err
	}
	keyLimit := limit
	if timed, ok := conn.(timedConn); ok {
		conn, keyLimit = timed.Conn, timed.limit
	}
	link := newWire(conn)
	// Not every stream has deadlines, but closing one always frees its reader.
	giveUp := func(after time.Duration) *time.Timer {
		return time.AfterFunc(after, func() { link.fail(errs.Errorf("%w for %v", errSilent, after)) })
	}
	keyTimer, timer := giveUp(keyLimit), giveUp(limit)
	timer.Stop() // the login's time starts once the server has shown its key
	var keyShown sync.Once
	defer keyTimer.Stop()
	defer timer.Stop()
	defer keyShown.Do(func() {})
	defer context.AfterFunc(ctx, func() { link.fail(context.Cause(ctx)) })()

	var signer ssh.PublicKey
	var signErr error
	watched := make([]ssh.Signer, len(batch))
	for i, candidate := range batch {
		watched[i] = watchSigner(candidate, func(sign func() error) {
			timer.Stop() // the agent may be waiting for a person
			signer, signErr = candidate.PublicKey(), sign()
			timer.Reset(limit)
		})
	}
	session, channels, requests, err := ssh.NewClientConn(link, d.Access.Addr, &ssh.ClientConfig{
		Config:            ssh.Config{Ciphers: ciphers},
		User:              d.Access.User,
		Auth:              []ssh.AuthMethod{ssh.PublicKeys(watched...)},
		HostKeyAlgorithms: d.Access.HostKeyAlgorithms,
		HostKeyCallback: func(host string, remote net.Addr, key ssh.PublicKey) error {
			keyShown.Do(func() { keyTimer.Stop(); timer.Reset(limit) })
			if err := d.Access.HostKey(host, remote, key); err != nil {
				return hostKeyError{err}
			}
			return nil
		},
	})
	if err != nil {
		link.fail(err)
		if signErr != nil && ctx.Err() == nil {
			return nil, nil, errs.Errorf("%w: %s admits the key %s, but signing with it failed: %w",
				errs.ErrAuth, d.Access.Addr, ssh.FingerprintSHA256(signer), signErr)
		}
		return nil, nil, d.explain(err, link)
	}
	if signer != nil {
		d.Keys.Accepted(signer)
		d.mu.Lock()
		d.winner = signer
		d.mu.Unlock()
	}
	return ssh.NewClient(session, channels, requests), link, nil
}

// explain sorts a failed handshake. x/crypto/ssh has no types for refusals.
func (d *Dialer) explain(err error, link *wire) error {
	if rejected, ok := errors.AsType[hostKeyError](err); ok {
		return rejected
	}
	switch text := strings.ToLower(err.Error()); {
	case strings.Contains(text, "too many authentication"):
		return errTooManyTries
	case strings.Contains(text, "unable to authenticate"):
		return errKeysRefused
	}
	if cause := link.failure(); !errors.Is(cause, net.ErrClosed) {
		err = cause
	}
	return lost("no SSH login at "+d.Access.Addr, err)
}

type hostKeyError struct{ cause error }

func (e hostKeyError) Error() string   { return e.Text().String() }
func (e hostKeyError) Text() errs.Text { return errs.Sprintf("%v: %v", ErrHostKey, e.cause) }
func (e hostKeyError) Unwrap() []error { return []error{ErrHostKey, e.cause} }

// watchSigner has each signature made inside around. A server asks for one only
// from a key that it admits.
func watchSigner(signer ssh.Signer, around func(sign func() error)) ssh.Signer {
	watched := watchedSigner{signer, around}
	switch signer := signer.(type) {
	case ssh.MultiAlgorithmSigner:
		return watchedMultiSigner{watchedAlgorithmSigner{watched, signer}, signer.Algorithms()}
	case ssh.AlgorithmSigner:
		return watchedAlgorithmSigner{watched, signer}
	}
	return watched
}

type watchedSigner struct {
	ssh.Signer
	around func(sign func() error)
}

func (s watchedSigner) Sign(random io.Reader, data []byte) (signature *ssh.Signature, err error) {
	s.around(func() error {
		signature, err = s.Signer.Sign(random, data)
		return err
	})
	return signature, err
}

type watchedAlgorithmSigner struct {
	watchedSigner
	inner ssh.AlgorithmSigner
}

func (s watchedAlgorithmSigner) SignWithAlgorithm(random io.Reader, data []byte, algorithm string) (signature *ssh.Signature, err error) {
	s.around(func() error {
		signature, err = s.inner.SignWithAlgorithm(random, data, algorithm)
		return err
	})
	return signature, err
}

type watchedMultiSigner struct {
	watchedAlgorithmSigner
	algorithms []string
}

func (s watchedMultiSigner) Algorithms() []string { return s.algorithms }
