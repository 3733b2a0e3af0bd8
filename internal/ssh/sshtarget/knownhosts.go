package sshtarget

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const maxKnownHostsSize = 64 << 20

// trust checks one host against the known_hosts files.
type trust struct {
	alias     string
	addr      string // as the files name the host
	userFiles []string
	files     []string
	acceptNew bool

	mu       sync.Mutex
	accepted ssh.PublicKey // spares later connections the files, and pins a key that /dev/null forgets
}

func (s *settings) trust(addr string) *trust {
	t := &trust{alias: s.alias, addr: addr}
	if alias := s.get("hostkeyalias"); alias != "" {
		t.addr = net.JoinHostPort(alias, "22")
	}
	t.acceptNew = slices.Contains([]string{"accept-new", "no", "off", "false"}, strings.ToLower(s.get("stricthostkeychecking")))
	s.set("userknownhostsfile", "~/.ssh/known_hosts", "~/.ssh/known_hosts2")
	s.set("globalknownhostsfile", filepath.Join(filepath.Dir(systemConfig), "ssh_known_hosts"))
	paths := func(keyword string) (files []string) {
		for _, file := range s.values[keyword] {
			if file != "none" && file != "/dev/null" {
				files = append(files, s.path(file))
			}
		}
		return files
	}
	t.userFiles = paths("userknownhostsfile")
	t.files = slices.Concat(t.userFiles, paths("globalknownhostsfile"))
	return t
}

// entry is a usable line of a known_hosts file.
type entry struct {
	place     string
	authority bool
}

// load leaves out the lines that ssh would skip, since knownhosts gives up at
// the first. That package reads only files, hence the temporary one.
func (t *trust) load() (ssh.HostKeyCallback, []entry, error) {
	var usable strings.Builder
	var entries []entry
	for _, path := range t.files {
		text, err := readText(path, maxKnownHostsSize)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, nil, err
		}
		for i, line := range strings.Split(text, "\n") {
			if marker, kept := usableLine(line); kept != "" {
				usable.WriteString(kept + "\n")
				entries = append(entries, entry{fmt.Sprintf("%s line %d", path, i+1), marker == "@cert-authority"})
			}
		}
	}
	file, err := os.CreateTemp("", "gpudev-known-hosts-*")
	if err != nil {
		return nil, nil, err
	}
	defer os.Remove(file.Name()) //nolint:errcheck // holds only public keys
	_, err = file.WriteString(usable.String())
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, nil, err
	}
	check, err := knownhosts.New(file.Name())
	return check, entries, err
}

var hostsField = regexp.MustCompile(`^(\|1\|[A-Za-z0-9+/]{27}=\|[A-Za-z0-9+/]{27}=|(!?([^\[\]!|,][^\[\],]*|\[[^\[\],]+\]:[^\[\]:,]+)(,|$))+)$`)

func usableLine(line string) (marker, kept string) {
	fields := strings.Fields(line)
	if len(fields) > 0 && (fields[0] == "@cert-authority" || fields[0] == "@revoked") {
		marker, fields = fields[0], fields[1:]
	}
	if len(fields) < 3 || strings.ContainsAny(fields[0][:1], "#@") || !hostsField.MatchString(fields[0]) {
		return "", ""
	}
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(fields[1] + " " + fields[2]))
	if err != nil || key.Type() != fields[1] {
		return "", ""
	}
	return marker, strings.TrimSpace(marker + " " + strings.Join(fields[:3], " "))
}

// algorithms puts first the kinds of key that are on file. A server has several,
// and would otherwise show one that looks like a change.
func (t *trust) algorithms() ([]string, error) {
	check, entries, err := t.load()
	if err != nil {
		return nil, err
	}
	stranger, err := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))
	if err != nil {
		return nil, err
	}
	var certificates, preferred []string
	plain := []string{ssh.KeyAlgoED25519}
	for _, name := range ssh.SupportedAlgorithms().HostKeys {
		if strings.Contains(name, "-cert-") {
			certificates = append(certificates, name)
		} else {
			plain = append(plain, name)
		}
	}
	if mismatch, ok := errors.AsType[*knownhosts.KeyError](check(t.addr, &net.TCPAddr{}, stranger)); ok {
		for _, known := range mismatch.Want {
			switch {
			case entries[known.Line-1].authority:
				preferred = append(preferred, certificates...)
			case known.Key.Type() == ssh.KeyAlgoRSA:
				preferred = append(preferred, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256)
			default:
				preferred = append(preferred, known.Key.Type())
			}
		}
	}
	var names []string
	for _, name := range append(preferred, plain...) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, nil
}

func (t *trust) check(_ string, _ net.Addr, key ssh.PublicKey) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.accepted != nil && bytes.Equal(t.accepted.Marshal(), key.Marshal()) {
		return nil
	}
	check, entries, err := t.load()
	if err != nil {
		return err
	}
	err = check(t.addr, &net.TCPAddr{}, key)
	if certificate, ok := key.(*ssh.Certificate); ok && err != nil {
		if plainErr := check(t.addr, &net.TCPAddr{}, certificate.Key); plainErr == nil {
			err = nil
		}
	}
	name, fingerprint := knownhosts.Normalize(t.addr), key.Type()+" "+ssh.FingerprintSHA256(key)
	mismatch, unmatched := errors.AsType[*knownhosts.KeyError](err)
	switch {
	case err == nil:
	case !unmatched:
		return errs.Errorf("%s shows the key %s: %w", name, fingerprint, err)
	case len(mismatch.Want) > 0:
		return errs.Errorf("%s shows the key %s, but %s has another", name, fingerprint, entries[mismatch.Want[0].Line-1].place).
			Hint("if the machine was rebuilt, run `ssh-keygen -R '%s'`", name)
	case t.accepted != nil:
		return errs.Errorf("%s changed its key to %s while connected", name, fingerprint).Hint("connect again if it was rebuilt")
	case !t.acceptNew:
		return errs.Errorf("%s (%s) is not in known_hosts", name, fingerprint).
			Hint("log in to %s once with ssh, or set `StrictHostKeyChecking accept-new` for it in ~/.ssh/config", t.alias)
	default:
		if err := t.add(key); err != nil {
			return errs.Errorf("add %s to known_hosts: %w", name, err)
		}
	}
	t.accepted = key
	return nil
}

func (t *trust) add(key ssh.PublicKey) error {
	if len(t.userFiles) == 0 {
		return nil
	}
	path, line := t.userFiles[0], knownhosts.Line([]string{t.addr}, key)+"\n"
	if old, _ := readText(path, maxKnownHostsSize); old != "" && !strings.HasSuffix(old, "\n") {
		line = "\n" + line
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(line)
	return errors.Join(err, file.Close())
}
