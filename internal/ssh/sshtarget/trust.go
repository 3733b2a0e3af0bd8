package sshtarget

import (
	"bytes"
	"cmp"
	"errors"
	"net"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// trust decides whether a key is one host's.
type trust struct {
	settings *settings
	host     string // as a certificate names it
	name     string // as known_hosts does: with the port, unless that is 22 or there is a HostKeyAlias

	userFiles, globalFiles, revokedFiles []string

	mu       sync.Mutex
	accepted ssh.PublicKey // spares later connections the files, and pins a key that /dev/null forgets
}

func (s *settings) trust() (*trust, error) {
	t := &trust{settings: s, host: cmp.Or(s.hostKeyAlias(), s.hostName())}
	t.name = t.host
	if s.hostKeyAlias() == "" && s.port() != "22" {
		t.name = "[" + t.host + "]:" + s.port()
	}
	global := filepath.Join(filepath.Dir(systemConfig), "ssh_known_hosts")
	s.set("userknownhostsfile", "~/.ssh/known_hosts", "~/.ssh/known_hosts2")
	s.set("globalknownhostsfile", global, global+"2")
	var userErr, globalErr, revokedErr error
	t.userFiles, userErr = s.paths("userknownhostsfile")
	t.globalFiles, globalErr = s.paths("globalknownhostsfile")
	t.revokedFiles, revokedErr = s.paths("revokedhostkeys")
	return t, cmp.Or(userErr, globalErr, revokedErr)
}

func (t *trust) check(_ string, _ net.Addr, key ssh.PublicKey) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.accepted != nil && bytes.Equal(t.accepted.Marshal(), key.Marshal()) {
		return nil
	}
	known, err := t.load(key)
	if err == nil {
		err = t.verify(known, key)
	}
	if err == nil {
		t.accepted = key
	}
	return err
}

// verify refuses a changed or revoked key even under "StrictHostKeyChecking no", where ssh only warns.
func (t *trust) verify(known hostKeys, shown ssh.PublicKey) error {
	key := plainKey(shown)
	fingerprint := key.Type() + " " + ssh.FingerprintSHA256(key)
	if line, revoked := known.revocation(shown); revoked {
		return errs.Errorf("%s shows the key %s, which is revoked by %s", t.name, fingerprint, line.place)
	}
	certified, certificateErr := t.certified(known, shown)
	if _, listed := find("", key, known.exact); listed || certified || t.exempt() {
		return nil
	}
	if line, changed := find("", nil, known.exact); changed {
		return errs.Errorf("%s shows the key %s, but %s has another", t.name, fingerprint, line.place).
			Hint("if the machine was rebuilt, run `ssh-keygen -R '%s'`", t.name)
	}
	_, listed := find("", key, known.portless)
	policy := t.settings.get("stricthostkeychecking")
	switch {
	case listed:
		return nil
	case t.accepted != nil && !sameKey(t.accepted, key):
		return errs.Errorf("%s changed its key to %s while connected", t.name, fingerprint).Hint("connect again if it was rebuilt")
	case policy == "accept-new" || policy == "no" || policy == "off":
		return t.add(key, policy == "accept-new")
	case certificateErr != nil:
		return errs.Errorf("%s shows the key %s with a certificate that is not valid: %w", t.name, fingerprint, certificateErr)
	}
	return errs.Errorf("%s (%s) is not in known_hosts", t.name, fingerprint).
		Hint("log in to %s once with ssh, or set `StrictHostKeyChecking accept-new` for it in ~/.ssh/config", t.settings.alias)
}

// certified gives an error only for a certificate from an authority that is trusted.
func (t *trust) certified(known hostKeys, key ssh.PublicKey) (bool, error) {
	certificate, ok := key.(*ssh.Certificate)
	if !ok {
		return false, nil
	}
	if _, trusted := find(markerAuthority, certificate.SignatureKey, known.exact, known.portless); !trusted {
		return false, nil
	}
	allowed := editAlgorithms(t.settings.get("casignaturealgorithms"), signatureAlgorithms, sha1Algorithms)
	switch {
	case certificate.CertType != ssh.HostCert:
		return false, errors.New("it is a user's")
	case len(certificate.CriticalOptions) > 0:
		return false, errors.New("it has critical options")
	case !slices.Contains(allowed, certificate.Signature.Format):
		return false, errs.Errorf("it is signed with %s, which is not in CASignatureAlgorithms", certificate.Signature.Format)
	}
	err := new(ssh.CertChecker).CheckCert(t.host, certificate)
	return err == nil, err
}

func (t *trust) exempt() bool {
	s := t.settings
	loopback := t.host == "localhost" || net.ParseIP(t.host).IsLoopback()
	return s.enabled("nohostauthenticationforlocalhost") && loopback && s.direct() && s.hostKeyAlias() == ""
}

// adding keeps targets that name the same host from each adding a line.
var adding sync.Mutex

// add stores a new host's key. If it must and cannot, every later key would count as new too.
func (t *trust) add(key ssh.PublicKey, must bool) error {
	if len(t.userFiles) == 0 {
		return errs.Errorf("%s is not known, and UserKnownHostsFile is none", t.name).Hint("name a file, or /dev/null to accept any key")
	}
	adding.Lock()
	defer adding.Unlock()
	path := t.userFiles[0]
	text, _ := readText(path, maxKnownHostsSize)
	entries := entriesFor(t.name, path, text)
	if _, added := find("", key, entries); added {
		return nil
	}
	if line, changed := find("", nil, entries); changed {
		return errs.Errorf("%s shows another key than was just added to %s", t.name, line.place)
	}
	if err := appendKnownHost(path, t.name, key, t.settings.enabled("hashknownhosts")); err != nil && must {
		return errs.Errorf("add %s to known_hosts: %w", t.name, err)
	}
	return nil
}
