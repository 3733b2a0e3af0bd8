package sshtarget

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// hostKeys is what all sources have on one host.
type hostKeys struct {
	exact []entry
	// portless are the lines for the name alone. On a port other than 22 they
	// can vouch for a key, but another key there is no change.
	portless []entry
	revoked  []entry // by RevokedHostKeys
}

// load gathers the entries. The key is the server's, or nil before it is seen.
func (t *trust) load(key ssh.PublicKey) (hostKeys, error) {
	var known hostKeys
	for i, path := range slices.Concat(t.userFiles, t.globalFiles) {
		text, err := readText(path, maxKnownHostsSize)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) && i >= len(t.userFiles) {
			continue
		}
		if err != nil {
			return known, err
		}
		known.exact = append(known.exact, entriesFor(t.name, path, text)...)
		if t.host != t.name {
			known.portless = append(known.portless, entriesFor(t.host, path, text)...)
		}
	}
	for _, path := range t.revokedFiles {
		entries, err := readRevoked(path)
		if err != nil {
			return known, errs.Errorf("RevokedHostKeys: %w", err)
		}
		known.revoked = append(known.revoked, entries...)
	}
	if line := t.settings.optional("knownhostscommand"); line != "" {
		text, err := commandOutput(line, t.commandTokens(key))
		if err != nil {
			return known, errs.Errorf("KnownHostsCommand: %w", err)
		}
		known.exact = append(known.exact, entriesFor(t.name, "KnownHostsCommand", text)...)
	}
	return known, nil
}

func (t *trust) commandTokens(key ssh.PublicKey) map[byte]string {
	tokens := t.settings.tokens()
	tokens['H'], tokens['I'], tokens['f'], tokens['K'], tokens['t'] = t.name, "ORDER", "NONE", "NONE", "NONE"
	if key != nil {
		tokens['I'], tokens['t'] = "HOSTNAME", key.Type()
		tokens['f'], tokens['K'] = ssh.FingerprintSHA256(plainKey(key)), base64.StdEncoding.EncodeToString(key.Marshal())
	}
	return tokens
}

// readRevoked skips nothing: a line that cannot be read may be the one that matters.
func readRevoked(path string) ([]entry, error) {
	text, err := readText(path, maxKnownHostsSize)
	if strings.HasPrefix(text, "SSHKRL\n") {
		return nil, errs.Unsupported("%s is a binary revocation list", path).Hint("name a file with one public key on each line")
	}
	var entries []entry
	for i, line := range strings.Split(text, "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		place := fmt.Sprintf("%s line %d", path, i+1)
		key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line))
		if err != nil {
			return nil, errs.Errorf("%s is not a public key", place)
		}
		entries = append(entries, entry{place, markerRevoked, key})
	}
	return entries, err
}

// find returns the first line with this marker and, unless it is nil, this key.
func find(marker string, key ssh.PublicKey, lists ...[]entry) (entry, bool) {
	for _, e := range slices.Concat(lists...) {
		if e.marker == marker && (key == nil || sameKey(e.key, key)) {
			return e, true
		}
	}
	return entry{}, false
}

func (k hostKeys) revocation(key ssh.PublicKey) (entry, bool) {
	line, found := find(markerRevoked, key, k.exact, k.portless, k.revoked)
	if certificate, ok := key.(*ssh.Certificate); ok && !found {
		return k.revocation(certificate.SignatureKey)
	}
	return line, found
}
