package s3server

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"
)

// Interceptor sees a request on its way to the server. It answers, or calls next.ServeHTTP.
// To cut the connection, it panics with http.ErrAbortHandler. Several may run at once.
type Interceptor func(w http.ResponseWriter, r *http.Request, next http.Handler)

// Through returns the same place behind a proxy, so that a test can count or break requests.
// URLs that are presigned with its Env lead through the proxy too.
func (s *Server) Through(t testing.TB, intercept Interceptor) *Server {
	t.Helper()
	target, err := url.Parse(s.Endpoint)
	require.NoError(t, err)
	next := &httputil.ReverseProxy{
		Transport: oneShotClient().Transport,
		ErrorLog:  log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Host = r.In.Host // the signature covers it
		},
	}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { intercept(w, r, next) }))
	t.Cleanup(func() {
		proxy.CloseClientConnections()
		proxy.Close()
	})
	return s.process.server(s.Location, proxy.URL, s.keys)
}

// oneShotClient keeps no connection, and so no goroutine that a test would take for a leak.
func oneShotClient() *http.Client {
	return &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true}}
}
