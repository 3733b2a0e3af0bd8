//go:build unix

package sshtarget

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/rsa"
	"encoding/pem"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

func newSigner(t *testing.T) ssh.Signer {
	_, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	signer, err := ssh.NewSignerFromKey(private)
	require.NoError(t, err)
	return signer
}

func keyText(key ssh.PublicKey) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}

func saveKey(t *testing.T, private crypto.Signer) (path string, public ssh.PublicKey) {
	block, err := ssh.MarshalPrivateKey(private, "")
	require.NoError(t, err)
	path = filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(block), 0o600))
	public, err = ssh.NewPublicKey(private.Public())
	require.NoError(t, err)
	return path, public
}

func TestHostsAreTrustedWhenSSHTrustsThem(t *testing.T) {
	client := testkit.Program(t, "ssh")
	curve, err := ecdsa.GenerateKey(elliptic.P256(), cryptorand.Reader)
	require.NoError(t, err)
	primes, err := rsa.GenerateKey(cryptorand.Reader, 2048)
	require.NoError(t, err)
	_, edwards, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	file, key := saveKey(t, edwards)
	curveFile, curveKey := saveKey(t, curve)
	rsaFile, rsaKey := saveKey(t, primes)
	authority := newSigner(t)
	certificate := &ssh.Certificate{Key: key, CertType: ssh.HostCert, ValidPrincipals: []string{"127.0.0.1", "named"}, ValidBefore: ssh.CertTimeInfinity}
	require.NoError(t, certificate.SignCert(cryptorand.Reader, authority))
	require.NoError(t, os.WriteFile(file+"-cert.pub", ssh.MarshalAuthorizedKey(certificate), 0o600))
	server := sshd.Start(t, sshd.Config{Options: []string{"HostKey " + file, "HostKey " + curveFile, "HostKey " + rsaFile, "HostCertificate " + file + "-cert.pub"}})
	_, port, _ := net.SplitHostPort(server.Addr)
	name := "[127.0.0.1]:" + port
	fill := strings.NewReplacer("NAME", name, "PORT", port, "HASHED", knownhosts.HashHostname(name), "BAREHASH", knownhosts.HashHostname("127.0.0.1"),
		"KEY", keyText(key), "ECDSA", keyText(curveKey), "RSA", keyText(rsaKey), "OTHER", keyText(newSigner(t).PublicKey()),
		"AUTHORITY", keyText(authority.PublicKey()), "FILE", filepath.Join(t.TempDir(), "second"))

	for _, c := range []struct {
		known, option, second string
		trusted               bool
	}{
		{known: ""},
		{known: "NAME KEY a comment", trusted: true},
		{known: "NAME ECDSA", trusted: true},
		{known: "NAME RSA", trusted: true},
		{known: "NAME OTHER"},
		{known: "NAME OTHER\nNAME KEY", trusted: true},
		{known: "NAME OTHER\nNAME RSA"},
		{known: "HASHED KEY", trusted: true},
		{known: "* KEY", trusted: true},
		{known: "[127.0.0.?]:* KEY", trusted: true},
		{known: "[127.0.0.1]:1 KEY"},
		{known: "other,127.0.0.1 KEY", trusted: true},
		{known: "BAREHASH KEY", trusted: true},
		{known: "127.0.0.1 KEY\nNAME OTHER", option: "HostKeyAlgorithms ssh-ed25519"},
		{known: "127.0.0.1 OTHER", option: "StrictHostKeyChecking accept-new", trusted: true},
		{known: "*,!NAME,!127.* KEY"},
		{known: "*,!127.* KEY", trusted: true},
		{known: "rubbish\n|1|x|y KEY\nNAME ssh-ed25519 AAAA\n@odd NAME OTHER\n# NAME OTHER\n \tNAME\tKEY\r", trusted: true},
		{known: "NAME ssh-ed25519 AAAA", option: "StrictHostKeyChecking accept-new", trusted: true},
		{known: "NAME OTHER", option: "StrictHostKeyChecking accept-new"},
		{known: "NAME KEY\n@revoked * KEY"},
		{known: "NAME KEY\n@revoked elsewhere KEY\n@revoked * OTHER", trusted: true},
		{known: "@revoked NAME KEY", option: "StrictHostKeyChecking accept-new"},
		{known: "@cert-authority * AUTHORITY", trusted: true},
		{known: "@cert-authority 127.0.0.* AUTHORITY", trusted: true},
		{known: "@cert-authority [127.*]:PORT AUTHORITY\nNAME OTHER", trusted: true},
		{known: "@cert-authority *.test AUTHORITY"},
		{known: "@cert-authority * OTHER"},
		{known: "@cert-authority * OTHER\nNAME KEY", trusted: true},
		{known: "@cert-authority * OTHER", option: "StrictHostKeyChecking accept-new", trusted: true},
		{known: "@cert-authority * KEY"},
		{known: "* AUTHORITY"},
		{known: "@cert-authority * AUTHORITY\n@revoked * AUTHORITY"},
		{known: "@cert-authority * AUTHORITY\n@revoked * KEY"},
		{known: "@cert-authority * AUTHORITY", option: "HostKeyAlias named", trusted: true},
		{known: "@cert-authority * AUTHORITY", option: "HostKeyAlias unnamed"},
		{known: "@cert-authority * AUTHORITY", option: "CASignatureAlgorithms -ssh-ed25519"},
		{known: "PINNED KEY", option: "HostKeyAlias Pinned", trusted: true},
		{known: "NAME KEY", option: "HostKeyAlias pinned"},
		{known: "NAME KEY", option: "HostKeyAlgorithms rsa-sha2-*"},
		{known: "NAME OTHER\nNAME RSA", option: "HostKeyAlgorithms ^rsa-sha2-256", trusted: true},
		{second: "NAME KEY", option: "UserKnownHostsFile /nonexistent FILE", trusted: true},
		{second: "NAME KEY", option: "GlobalKnownHostsFile FILE", trusted: true},
		{second: "KEY", known: "NAME KEY", option: "RevokedHostKeys FILE"},
		{second: "OTHER", known: "NAME KEY", option: "RevokedHostKeys FILE", trusted: true},
		{option: "KnownHostsCommand /bin/echo %H RSA", trusted: true},
		{option: "UserKnownHostsFile none\nStrictHostKeyChecking accept-new"},
		{option: "UserKnownHostsFile /dev/null\nStrictHostKeyChecking no", trusted: true},
		{option: "UserKnownHostsFile /proc/self/unwritable\nStrictHostKeyChecking no", trusted: true},
		{option: "NoHostAuthenticationForLocalhost yes", trusted: true},
	} {
		t.Run(c.known+" "+c.option, func(t *testing.T) {
			dir := newHome(t, map[string]string{"config": hostBlock("gpu", server, fill.Replace(c.option),
				"UserKnownHostsFile ${HOME}/.ssh/known", "GlobalKnownHostsFile /dev/null", "KexAlgorithms curve25519-sha256", "BatchMode yes", "UpdateHostKeys no")})
			reset := func() {
				require.NoError(t, os.WriteFile(filepath.Join(dir, "known"), []byte(fill.Replace(c.known)+"\n"), 0o600))
				require.NoError(t, os.WriteFile(fill.Replace("FILE"), []byte(fill.Replace(c.second)+"\n"), 0o600))
			}
			reset()
			output, err := exec.Command(client, "-F", filepath.Join(dir, "config"), "gpu", "true").CombinedOutput()
			require.Equal(t, c.trusted, err == nil, "ssh itself: %s", output)
			reset()
			if c.trusted {
				assert.NoError(t, reach(t, "gpu"))
			} else {
				assert.ErrorIs(t, reach(t, "gpu"), sshconn.ErrHostKey)
			}
		})
	}
}

func TestRandomKnownHostsLinesMatchAsInSSHKeygen(t *testing.T) {
	keygen, key := testkit.Program(t, "ssh-keygen"), keyText(newSigner(t).PublicKey())
	hosts := []string{"gpu1", "gpu1.lab.test", "[gpu1]:2222", "[gpu2.lab.test]:2200", "::1", "[::1]:2222", "10.0.0.1"}
	patterns := append([]string{"*", "GPU?", "*.lab.test", "[*.lab.test]:*", "[gpu1]:22", "*:2222", "*1*", "[*", "10.0.0.0/8", "g*u*.*t", ""}, hosts...)
	random := rand.New(rand.NewPCG(1, 0))
	var text strings.Builder
	for range 500 {
		field := pick(random, hosts...)
		for range random.IntN(4) {
			field = pick(random, "", "", "!") + pick(random, patterns...) + "," + pick(random, field, "unrelated")
		}
		text.WriteString(pick(random, "", "", " ", "@cert-authority ", "@revoked ", "#", "@odd ") +
			pick(random, field, field, field, knownhosts.HashHostname(pick(random, hosts...))) + pick(random, " ", "\t") + key + pick(random, "\n", " note\n", "\r\n"))
	}
	path := filepath.Join(newHome(t, map[string]string{"known": text.String()}), "known")
	for _, host := range hosts {
		output, err := exec.Command(keygen, "-F", host, "-f", path).Output()
		require.NoError(t, err)
		var theirs, ours []string
		for _, found := range regexp.MustCompile(`found:( line \d+)`).FindAllStringSubmatch(string(output), -1) {
			theirs = append(theirs, found[1])
		}
		for _, e := range entriesFor(host, "", text.String()) {
			ours = append(ours, e.place)
		}
		assert.Equal(t, theirs, ours, host)
	}
}

func TestABadCertificateVouchesForNothing(t *testing.T) {
	authority := newSigner(t)
	newHome(t, map[string]string{"known_hosts": "@cert-authority * " + keyText(authority.PublicKey())})
	for want, spoil := range map[string]func(*ssh.Certificate){
		"expired":  func(c *ssh.Certificate) { c.ValidBefore = 1 },
		"a user's": func(c *ssh.Certificate) { c.CertType = ssh.UserCert },
		"critical": func(c *ssh.Certificate) { c.CriticalOptions = map[string]string{"source-address": "::1"} },
	} {
		certificate := &ssh.Certificate{Key: newSigner(t).PublicKey(), CertType: ssh.HostCert, ValidPrincipals: []string{"gpu"}, ValidBefore: ssh.CertTimeInfinity}
		spoil(certificate)
		require.NoError(t, certificate.SignCert(cryptorand.Reader, authority))
		access, err := Resolve("gpu", nil)
		require.NoError(t, err)
		assert.ErrorContains(t, access.HostKey(access.Addr, nil, certificate), want)
	}
}

func TestANewHostIsAddedOnceByManyGoroutines(t *testing.T) {
	dir, key := newHome(t, map[string]string{"config": "StrictHostKeyChecking accept-new\nHashKnownHosts yes"}), newSigner(t).PublicKey()
	var group sync.WaitGroup
	for range 32 {
		group.Go(func() {
			access, err := Resolve("gpu:2222", nil)
			if assert.NoError(t, err) {
				assert.NoError(t, access.HostKey(access.Addr, nil, key))
			}
		})
	}
	group.Wait()
	path := filepath.Join(dir, "known_hosts")
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Regexp(t, `^\|1\|.*\n$`, string(text))
	assert.NoError(t, exec.Command(testkit.Program(t, "ssh-keygen"), "-F", "[gpu]:2222", "-f", path).Run())
}
