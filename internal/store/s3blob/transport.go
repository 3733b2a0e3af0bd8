package s3blob

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
)

const (
	dialTimeout     = 15 * time.Second
	idleTimeout     = 15 * time.Second // S3 closes an idle connection after about 20 s
	idleConnections = 64
)

func newHTTPClient(settings aws.Config, stallTimeout time.Duration) *http.Client {
	builder, ok := settings.HTTPClient.(*awshttp.BuildableClient) // it carries AWS_CA_BUNDLE
	if !ok {
		builder = awshttp.NewBuildableClient()
	}
	transport := builder.GetTransport()
	transport.MaxIdleConnsPerHost, transport.IdleConnTimeout = idleConnections, idleTimeout
	// HTTP/2 would put all parallel requests into one TCP window.
	transport.Protocols = new(http.Protocols)
	transport.Protocols.SetHTTP1(true)
	transport.TLSClientConfig.NextProtos = nil
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return watchedConn{conn, stallTimeout}, nil
	}
	// A redirect would turn a PUT into a GET, or take a session token to another host.
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

// watchedConn fails once nothing has moved in either direction for a while. A slow transfer may take any time.
type watchedConn struct {
	net.Conn
	timeout time.Duration
}

func (c watchedConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.timeout)) // fails only if Read does
	return c.Conn.Read(p)
}

func (c watchedConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.timeout))
	return c.Conn.Write(p)
}
