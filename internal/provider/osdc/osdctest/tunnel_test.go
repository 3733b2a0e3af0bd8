package osdctest

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/ssh/tunnel"
	"github.com/gpudev-go/gpudev/internal/testkit/relay"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

// BenchmarkBulk moves data over one OpenSSH channel, without the tunnel and through it with TLS.
func BenchmarkBulk(b *testing.B) {
	server := sshd.Start(b, sshd.Config{})
	front := httptest.NewTLSServer(Tunnel(b.Context(), server.Addr))
	b.Cleanup(front.Close)
	dialer := tunnel.Dialer{TLS: front.Client().Transport.(*http.Transport).TLSClientConfig}
	data := make([]byte, 64<<20)

	for _, roundTrip := range []time.Duration{0, 40 * time.Millisecond} {
		behind := func(addr string) string { return relay.Start(b, addr, relay.Config{RoundTrip: roundTrip}).Addr }
		direct, err := net.Dial("tcp", behind(server.Addr))
		require.NoError(b, err)
		tunnelled, err := dialer.Dial(b.Context(), "wss://"+behind(strings.TrimPrefix(front.URL, "https://"))+"/tunnel/pod")
		require.NoError(b, err)
		for i, conn := range []net.Conn{direct, tunnelled} {
			session, channels, requests, err := ssh.NewClientConn(conn, "pod", &ssh.ClientConfig{
				User: server.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(server.Key)}, HostKeyCallback: ssh.FixedHostKey(server.HostKey),
			})
			require.NoError(b, err)
			client := ssh.NewClient(session, channels, requests)
			for _, way := range []struct {
				name, command string
				input         []byte
			}{{"up", "cat >/dev/null", data}, {"down", fmt.Sprint("head -c ", len(data), " /dev/zero"), nil}} {
				b.Run(fmt.Sprintf("%v/%s/%s", roundTrip, way.name, []string{"direct", "tunnel"}[i]), func(b *testing.B) {
					b.SetBytes(int64(len(data)))
					for b.Loop() {
						command, err := client.NewSession()
						require.NoError(b, err)
						command.Stdin, command.Stdout = bytes.NewReader(way.input), io.Discard
						require.NoError(b, command.Run(way.command))
					}
				})
			}
			require.NoError(b, client.Close())
		}
	}
}
