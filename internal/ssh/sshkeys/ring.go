// Package sshkeys finds the keys that this user can log in with.
package sshkeys

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
)

const (
	// With the login key, these stay under sshd's six attempts.
	maxInstalledUserKeys = 4
	// A burst of connections lists the keys once, yet ssh-add is soon noticed.
	listingLifetime = 2 * time.Second
	maxWinners      = 4
)

// Ring is the keys of one client. It is safe for concurrent use.
type Ring struct {
	given   []ssh.Signer
	ownFile string
	ctx     context.Context
	cancel  context.CancelFunc

	mu       sync.Mutex
	own      ssh.Signer
	listing  []key
	listedAt time.Time
	winners  []ssh.PublicKey // the latest first
}

// key is one usable key, or the reason why a source gave none.
type key struct {
	source  string
	signer  ssh.Signer
	problem string
}

// NewRing does no I/O. With no given keys, the ring has ssh-agent's, then
// those in ~/.ssh, and the library's own at ownKeyFile.
func NewRing(given []ssh.Signer, ownKeyFile string) *Ring {
	ctx, cancel := context.WithCancel(context.Background())
	return &Ring{given: slices.Clone(given), ownFile: ownKeyFile, ctx: ctx, cancel: cancel}
}

// Close ends any exchange with the agent.
func (r *Ring) Close() error {
	r.cancel()
	return nil
}

// Installable returns the keys that a new machine should admit: the login key,
// made on first use, and then up to four of the user's own.
func (r *Ring) Installable() ([]ssh.PublicKey, error) {
	login, err := r.loginKey(true)
	if err != nil {
		return nil, err
	}
	var public []ssh.PublicKey
	for _, signer := range installable(login, r.userKeys(r.ctx)) {
		public = append(public, plainKey(signer.PublicKey()))
	}
	return public, nil
}

// Describe returns a line for each key that was found, usable or not.
func (r *Ring) Describe() []string {
	var lines []string
	if err := r.CheckLoginKey(); err != nil {
		lines = append(lines, err.Error())
	}
	for _, k := range r.userKeys(r.ctx) {
		if k.signer == nil {
			lines = append(lines, k.problem)
			continue
		}
		public := k.signer.PublicKey()
		lines = append(lines, public.Type()+" "+ssh.FingerprintSHA256(plainKey(public))+" ("+k.source+")")
	}
	return lines
}

// CheckLoginKey says why the library's own key cannot be used, if it is there and is needed.
func (r *Ring) CheckLoginKey() error {
	_, err := r.loginKey(false)
	return err
}

// NoAgent, as Identities.Agent, keeps every agent out.
const NoAgent = "none"

// Identities is what ssh_config says of the keys for one host.
type Identities struct {
	Files []string // absolute paths of keys and certificates, to try first
	Agent string   // the socket to use in place of SSH_AUTH_SOCK
	Only  bool     // offer no other key from an agent or ~/.ssh
}

// Wanted says which keys a machine admits.
type Wanted struct {
	UserKeys bool // the user's own, rather than what Installable gave
	Identities
}

// Candidates returns the keys to offer, the likeliest first, and a line for
// each that could not be used. Signing through the agent ends with ctx.
func (r *Ring) Candidates(ctx context.Context, wanted Wanted) (signers []ssh.Signer, problems []string) {
	user := r.keysWithAgent(ctx, wanted.Agent)
	keys := namedKeys(wanted.Files, user)
	switch {
	case wanted.Only:
		keys = append(keys, r.givenKeys()...)
		// A dead agent may be why a named key is not at hand.
		keys = append(keys, slices.DeleteFunc(slices.Clone(user), func(k key) bool { return k.source != deadAgent })...)
	case wanted.UserKeys:
		keys = slices.Concat(keys, r.pastWinners(user), user)
	default:
		login, _ := r.loginKey(false) // a key of the user's may do instead; else CheckLoginKey tells
		for _, signer := range installable(login, user) {
			keys = append(keys, key{signer: signer})
		}
	}
	for _, k := range keys {
		switch {
		case k.signer == nil && !slices.Contains(problems, k.problem):
			problems = append(problems, k.problem)
		case k.signer != nil && Index(signers, k.signer.PublicKey()) < 0:
			signers = append(signers, within(ctx, k.signer))
		}
	}
	return signers, problems
}

// Accepted notes a key that logged in, so that it is offered early from now on.
func (r *Ring) Accepted(winner ssh.PublicKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	others := slices.DeleteFunc(r.winners, func(k ssh.PublicKey) bool { return same(k, winner) })
	r.winners = append([]ssh.PublicKey{winner}, others[:min(len(others), maxWinners-1)]...)
}

// Index returns the position of the signer for public, or -1.
func Index(signers []ssh.Signer, public ssh.PublicKey) int {
	return slices.IndexFunc(signers, func(s ssh.Signer) bool { return same(s.PublicKey(), public) })
}

func (r *Ring) pastWinners(user []key) []key {
	r.mu.Lock()
	defer r.mu.Unlock()
	var keys []key
	for _, winner := range r.winners {
		if k, ok := find(user, winner); ok {
			keys = append(keys, k)
		}
	}
	return keys
}

// loginKey returns nil if the library's own key does not exist and create is false.
func (r *Ring) loginKey(create bool) (ssh.Signer, error) {
	if len(r.given) > 0 {
		return r.given[0], nil
	}
	if r.ownFile == "" && create {
		return nil, errors.New("there is no SSH key, and no state folder to keep one in")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var err error
	if r.own == nil {
		r.own, err = loadOwnKey(r.ctx, r.ownFile, create)
	}
	return r.own, err
}

func (r *Ring) givenKeys() []key {
	var keys []key
	for _, signer := range r.given {
		keys = append(keys, key{source: "Config.Signers", signer: signer})
	}
	return keys
}

// keysWithAgent is userKeys, with the agent that ssh_config names in place of the usual one.
func (r *Ring) keysWithAgent(ctx context.Context, agent string) []key {
	if agent == "" {
		return r.userKeys(ctx)
	}
	var held []key
	if agent != NoAgent {
		held = keysOfAgent(ctx, agent, "IdentityAgent")
	}
	if len(r.given) > 0 {
		return append(held, r.givenKeys()...)
	}
	return append(held, homeKeys(held)...)
}

func (r *Ring) userKeys(ctx context.Context) []key {
	if len(r.given) > 0 {
		return r.givenKeys()
	}
	r.mu.Lock()
	keys, fresh := r.listing, time.Since(r.listedAt) < listingLifetime
	r.mu.Unlock()
	if fresh {
		return keys
	}
	keys = agentKeys(ctx)
	for _, k := range homeKeys(keys) {
		if k.signer != nil {
			if _, held := find(keys, k.signer.PublicKey()); held {
				continue
			}
		}
		keys = append(keys, k)
	}
	// A listing with a problem is not kept: the user may be fixing it right now.
	if ctx.Err() == nil && !slices.ContainsFunc(keys, func(k key) bool { return k.signer == nil }) {
		r.mu.Lock()
		r.listing, r.listedAt = keys, time.Now()
		r.mu.Unlock()
	}
	return keys
}

func installable(login ssh.Signer, user []key) []ssh.Signer {
	var signers []ssh.Signer
	if login != nil {
		signers = append(signers, login)
	}
	limit := len(signers) + maxInstalledUserKeys
	for _, k := range user {
		if k.signer == nil || len(signers) == limit {
			continue
		}
		// A certificate means nothing to a new machine.
		if public := k.signer.PublicKey(); same(public, plainKey(public)) && Index(signers, public) < 0 {
			signers = append(signers, k.signer)
		}
	}
	return signers
}

func find(keys []key, public ssh.PublicKey) (key, bool) {
	for _, k := range keys {
		if k.signer != nil && same(k.signer.PublicKey(), public) {
			return k, true
		}
	}
	return key{}, false
}

func plainKey(public ssh.PublicKey) ssh.PublicKey {
	if certificate, ok := public.(*ssh.Certificate); ok {
		return certificate.Key
	}
	return public
}

func same(a, b ssh.PublicKey) bool { return bytes.Equal(a.Marshal(), b.Marshal()) }
