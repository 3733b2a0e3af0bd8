package sshtarget

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

const (
	maxKnownHostsSize = 64 << 20

	markerAuthority = "@cert-authority"
	markerRevoked   = "@revoked"
)

// entry is a line of a known_hosts file. The knownhosts package does not read
// them, since it gives up at a damaged line and matches ports unlike ssh.
type entry struct {
	place  string
	marker string
	key    ssh.PublicKey
}

// entriesFor returns the lines for a host, which is "name" or "[name]:port". It skips damaged ones, as ssh does.
func entriesFor(host, source, text string) []entry {
	var entries []entry
	for i, line := range strings.Split(text, "\n") {
		fields, marker := strings.Fields(line), ""
		if len(fields) > 0 && (fields[0] == markerAuthority || fields[0] == markerRevoked) {
			marker, fields = fields[0], fields[1:]
		}
		if len(fields) < 3 || strings.ContainsAny(fields[0][:1], "#@") || !namesHost(fields[0], host) {
			continue
		}
		if key := parseKey(fields[1], fields[2]); key != nil {
			entries = append(entries, entry{fmt.Sprintf("%s line %d", source, i+1), marker, key})
		}
	}
	return entries
}

func namesHost(field, host string) bool {
	hashed, ok := strings.CutPrefix(field, "|1|")
	if !ok {
		return field[0] != '|' && matchHost(field, host)
	}
	encodedSalt, hash, _ := strings.Cut(hashed, "|")
	salt, err := base64.StdEncoding.DecodeString(encodedSalt)
	mac := hmac.New(sha1.New, salt)
	mac.Write([]byte(host))
	return err == nil && hash == base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

// parseKey returns nil for a damaged key.
func parseKey(kind, encoded string) ssh.PublicKey {
	blob, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return nil
	}
	key, err := ssh.ParsePublicKey(blob)
	if err != nil || keyType(key.Type()) != keyType(kind) {
		return nil
	}
	return key
}

// sameKey takes a certificate for the key in it.
func sameKey(a, b ssh.PublicKey) bool {
	return bytes.Equal(plainKey(a).Marshal(), plainKey(b).Marshal())
}

func plainKey(key ssh.PublicKey) ssh.PublicKey {
	if certificate, ok := key.(*ssh.Certificate); ok {
		return certificate.Key
	}
	return key
}

func appendKnownHost(path, host string, key ssh.PublicKey, hash bool) error {
	if hash {
		host = knownhosts.HashHostname(host)
	}
	line := host + " " + string(ssh.MarshalAuthorizedKey(key))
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
