//go:build unix

package sshtarget

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

func whereTo(t *testing.T, target string) string {
	access, err := Resolve(target, nil)
	require.NoError(t, err, target)
	return access.User + " " + access.Addr
}

func TestABadLineIsAnErrorOnlyForItsHost(t *testing.T) {
	for line, want := range map[string]string{
		"Hostnme 10.0.0.1": `line 2: "hostnme" is not a keyword`, "User": "no value", `User ""`: "no value", "User ada lovelace": "one value",
		"Port 22x": "not a number", "StrictHostKeyChecking maybe": "not one of", "ConnectTimeout soon": "not a time",
		"HostName %p.test": "unknown token %p", "ProxyCommand nc %z": "unknown token %z", "IdentityFile 100%": "unknown token %",
		"IdentityFile ${GPUDEV_UNSET}/key": "GPUDEV_UNSET", "UserKnownHostsFile ~nobody-here/x": "nobody-here", "RefuseConnection retired": "retired",
		"RevokedHostKeys ~/gone": "gone", "KnownHostsCommand /bin/sh -c 'exit 3'": "exit status 3",
	} {
		newHome(t, map[string]string{"config": "Host bad\n" + line + "\n"})
		_, err := Resolve("bad", nil)
		assert.ErrorIs(t, err, errs.ErrInvalid, line)
		assert.ErrorContains(t, err, want, line)
		assert.Equal(t, "me good:22", whereTo(t, "me@good"))
	}
}

func TestWhatCannotBeHonouredIsRefused(t *testing.T) {
	for config, want := range map[string]string{
		"ProxyCommand nc -F %h %p\nProxyUseFdpass yes": "ProxyUseFdpass",
		"Match version OpenSSH_10*\nUser other":        "Match version",
		"Match !hots gpu\nInclude more":                "Match hots",
		"RevokedHostKeys ~/.ssh/krl":                   "revocation list",
		"HostKeyAlgorithms ssh-dss":                    "HostKeyAlgorithms",
	} {
		newHome(t, map[string]string{"config": config, "more": "Host *\nPort 23", "krl": "SSHKRL\n\x00"})
		_, err := Resolve("gpu", nil)
		assert.ErrorIs(t, err, errors.ErrUnsupported, config)
		assert.ErrorContains(t, err, want, config)
	}
	newHome(t, map[string]string{"config": "Match version *\nWarnWeakCrypto no\nUser late\nMatch version * host other\nPort 23"})
	assert.Equal(t, "me gpu:22", whereTo(t, "me@gpu"), "nothing depends on the version")
}

// An older ssh has none of these, so they are not compared with the installed one.
func TestRecentAdditionsToSSHAreRead(t *testing.T) {
	t.Setenv("LAB_USER", "ada")
	newHome(t, map[string]string{"tagged.conf": "Tag lab\nUser ${LAB_USER}-%n", "config": `Include %n.conf
Match sessiontype shell
  Port 8
Match command ""
  Port 9
Match tagged lab localnetwork 192.0.2.1,127.0.0.0/8 sessiontype exec
  Port 2200
Match tagged ""
  User vault%target
`})
	assert.Equal(t, "ada-tagged tagged:2200", whereTo(t, "tagged"))
	assert.Equal(t, "vault%target other:22", whereTo(t, "other"))
	assert.Equal(t, "a%h other:22", whereTo(t, "a%h@other"))
	assert.Equal(t, "a@b other:23", whereTo(t, "ssh://a%40b@other:23/"))
}

func TestHostNamesAreCanonicalized(t *testing.T) {
	old := lookupName
	t.Cleanup(func() { lookupName = old })
	lookupName = func(host string) (string, bool) {
		name, found := map[string]string{"a.two.test.": "a.two.test.", "b.one.test.": "Real.pool.test.", "c.one.test.": "c.elsewhere.test."}[host]
		return name, found
	}
	newHome(t, map[string]string{"config": `CanonicalizeHostname yes
CanonicalDomains one.test two.test
CanonicalizePermittedCNAMEs *.one.test:*.pool.test
Host strict
  CanonicalizeFallbackLocal no
Match user proxied
  ProxyCommand nc %h %p
Host *.two.test
  Port 2200
`})
	for target, want := range map[string]string{
		"me@a": "me a.two.test:2200", "me@b": "me real.pool.test:22", "me@c": "me c.one.test:22", "me@d": "me d:22", "proxied@a": "proxied a:22",
	} {
		assert.Equal(t, want, whereTo(t, target))
	}
	_, err := Resolve("strict", nil)
	assert.ErrorContains(t, err, "CanonicalDomains")
}

func TestIncludesGoSixteenDeep(t *testing.T) {
	files := map[string]string{"config": "Include 1", "16": "Port 16\nHost deeper\nInclude 17", "17": "Port 17"}
	for depth := 1; depth < 16; depth++ {
		files[fmt.Sprint(depth)] = fmt.Sprint("Include ", depth+1)
	}
	newHome(t, files)
	assert.Equal(t, "me gpu:16", whereTo(t, "me@gpu"))
	_, err := Resolve("deeper", nil)
	assert.ErrorContains(t, err, "16 deep")
}

func TestTheSystemsFileIncludesFromItsOwnFolder(t *testing.T) {
	dir := newHome(t, map[string]string{"etc/ssh_config": "VendorOption yes\nInclude d/*", "etc/d/site": "Port 2200", "d/site": "Port 9"})
	useSystemConfig(t, filepath.Join(dir, "etc", "ssh_config"))
	assert.Equal(t, "me gpu:2200", whereTo(t, "me@gpu"))
}

func TestAConfigThatAnyoneCanWriteIsRefused(t *testing.T) {
	dir := newHome(t, map[string]string{"config": "Port 23"})
	require.NoError(t, os.Chmod(filepath.Join(dir, "config"), 0o666))
	_, err := Resolve("gpu", nil)
	assert.ErrorContains(t, err, "written by every user")
}

func TestMatchExecRunsInTheUsersShell(t *testing.T) {
	dir := newHome(t, map[string]string{"config": "Match exec only-in-my-shell\nPort 23", "shell": "#!/bin/sh\ntest \"$2\" = only-in-my-shell"})
	t.Setenv("SHELL", filepath.Join(dir, "shell"))
	_, err := Resolve("gpu", nil)
	assert.ErrorContains(t, err, "Match exec", "a shell that cannot start gives no answer")
	require.NoError(t, os.Chmod(filepath.Join(dir, "shell"), 0o700))
	assert.Equal(t, "me gpu:23", whereTo(t, "me@gpu"))
}

func TestConnectTimeoutLimitsTheWaitForASilentServer(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	newHome(t, map[string]string{"config": "ConnectTimeout 1"})
	keys := sshkeys.NewRing(nil, "")
	access, err := Resolve(listener.Addr().String(), keys)
	require.NoError(t, err)
	_, err = (&sshconn.Dialer{Access: access, Keys: keys}).Dial(t.Context())
	assert.ErrorContains(t, err, "no answer for 1s")
}

func TestTheLocalAddressIsTheOneConfigured(t *testing.T) {
	server := sshd.Start(t, sshd.Config{})
	newHome(t, map[string]string{
		"config": hostBlock("bound", server, "BindAddress 127.0.0.7", "ConnectTimeout 5m") + hostBlock("link", server, "BindInterface lo") +
			hostBlock("unplugged", server, "BindInterface gone0") + hostBlock("six", server, "AddressFamily inet6"),
		"known_hosts": server.KnownHostsLine(server.Addr),
	})
	assert.NoError(t, reach(t, "bound"))
	assert.Contains(t, server.Log(), "from 127.0.0.7")
	assert.NoError(t, reach(t, "link"))
	for target, want := range map[string]string{"unplugged": "gone0", "six": "tcp6"} {
		access, err := Resolve(target, nil)
		require.NoError(t, err)
		_, err = access.Dial(t.Context())
		assert.ErrorContains(t, err, want)
	}
}
