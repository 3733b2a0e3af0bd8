package dashboard_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

// everyKind has a request for the page, for a script, to read and to change.
func (r *rig) everyKind() []*http.Request {
	return []*http.Request{
		r.request(http.MethodGet, "", ""), r.request(http.MethodGet, "app.js", ""), r.request(http.MethodGet, "api/overview", ""),
		r.request(http.MethodPost, "api/stop", `{"kind": "run", "id": "run-none"}`),
	}
}

func (r *rig) statuses(change func(*http.Request)) []int {
	return each(r.everyKind(), func(request *http.Request) int {
		change(request)
		reply := r.send(request)
		assert.NotContains(r.t, reply.Body.String()+reply.Header().Get("Location"), strings.Trim(r.board.Path(), "/"))
		assert.Contains(r.t, reply.Header().Get("Content-Security-Policy"), "default-src 'self'")
		assert.Equal(r.t, "no-referrer", reply.Header().Get("Referrer-Policy"))
		assert.Equal(r.t, "nosniff", reply.Header().Get("X-Content-Type-Options"))
		assert.Equal(r.t, "no-store", reply.Header().Get("Cache-Control"))
		return reply.Code
	})
}

var (
	admitted = []int{http.StatusOK, http.StatusOK, http.StatusOK, http.StatusNotFound}
	refused  = []int{http.StatusForbidden, http.StatusForbidden, http.StatusForbidden, http.StatusForbidden}
)

func TestARequestWithoutTheTokenIsRefused(t *testing.T) {
	r := newRig(t)
	own := r.board.Path()
	assert.Equal(t, admitted, r.statuses(func(*http.Request) {}))
	for _, other := range []string{"/", "//", own[:len(own)-2] + "/", own[:len(own)-1] + "a/", strings.ToUpper(own), r.viewer.Dashboard().Path(), "/x" + own} {
		assert.Equal(t, refused, r.statuses(func(request *http.Request) { request.URL.Path = strings.Replace(request.URL.Path, own, other, 1) }), other)
	}
}

func TestAForeignHostIsRefused(t *testing.T) {
	r := newRig(t)
	for _, host := range []string{"localhost", "LocalHost:9000", "127.0.0.1:1", "[::1]:7420"} {
		assert.Equal(t, admitted, r.statuses(func(request *http.Request) { request.Host = host }), host)
	}
	for _, host := range []string{"", "other.example", "other.example:7420", "localhost.other.example", "127.0.0.1.other.example", "192.0.2.1:7420", "0.0.0.0:7420"} {
		assert.Equal(t, refused, r.statuses(func(request *http.Request) {
			request.Host = host
			request.Header.Set("X-Forwarded-Host", "localhost")
		}), host)
	}
}

func TestAForeignOriginIsRefused(t *testing.T) {
	r := newRig(t)
	assert.Equal(t, admitted, r.statuses(func(request *http.Request) { request.Header.Set("Origin", origin) }))
	for _, other := range []string{"null", "", "https://other.example", "http://127.0.0.1:7421", "http://localhost:7420", origin + ".other.example"} {
		assert.Equal(t, refused, r.statuses(func(request *http.Request) { request.Header.Set("Origin", other) }), other)
	}
}

func TestAnotherSiteMayOnlyLinkToThePage(t *testing.T) {
	r := newRig(t)
	from := func(site, mode, destination string) []int {
		return r.statuses(func(request *http.Request) {
			request.Header.Set("Sec-Fetch-Site", site)
			request.Header.Set("Sec-Fetch-Mode", mode)
			request.Header.Set("Sec-Fetch-Dest", destination)
		})
	}
	assert.Equal(t, admitted, from("same-origin", "cors", "empty"))
	for _, site := range []string{"cross-site", "same-site"} {
		assert.Equal(t, append([]int{http.StatusOK}, refused[1:]...), from(site, "navigate", "document"))
		assert.Equal(t, refused, from(site, "navigate", "iframe"))
		assert.Equal(t, refused, from(site, "no-cors", "script"))
	}
}

func TestAChangeNeedsAPostOfALittleJSON(t *testing.T) {
	r := newRig(t)
	const stop = `{"kind": "run", "id": "run-none"}`
	assert.Equal(t, http.StatusNotFound, r.ask("api/stop?kind=run&id=run-none").Code)
	assert.Equal(t, http.StatusMethodNotAllowed, r.send(r.request(http.MethodDelete, "api/stop", stop)).Code)
	assert.Equal(t, http.StatusMethodNotAllowed, r.send(r.request(http.MethodPost, "api/runs", stop)).Code)
	form := r.request(http.MethodPost, "api/stop", stop)
	form.Header.Set("Content-Type", "text/plain")
	assert.Equal(t, http.StatusUnsupportedMediaType, r.send(form).Code)
	for _, body := range []string{"", "{", "{}", `{"kind": "disk", "id": "a"}`, strings.Repeat(" ", 1<<20) + stop} {
		assert.Equal(t, http.StatusBadRequest, r.send(r.request(http.MethodPost, "api/stop", body)).Code, "%.40q", body)
	}
	for _, kind := range []string{"sandbox", "run", "sweep"} {
		for _, id := range []string{"", "none", "../runs"} {
			assert.Equal(t, http.StatusNotFound, r.send(r.request(http.MethodPost, "api/stop", `{"kind": "`+kind+`", "id": "`+id+`"}`)).Code, "%s %q", kind, id)
		}
	}
}

func TestBadParametersAreRefusedInTheCallersWords(t *testing.T) {
	r := newRig(t)
	for status, paths := range map[int][]string{
		http.StatusBadRequest: {
			"api/runs?limit=-1", "api/runs?offset=x", "api/runs?sort=luck", "api/runs?status=fine", "api/runs/run-none/log?stdout=-1", "api/curves",
			"api/curves?runs=a&from=x", "api/curves?runs=" + strings.Repeat("a,", 51), "api/sweep?key=a&order=up", "api/usage?by=year", "api/usage?days=1.5",
		},
		http.StatusNotFound: {
			"api/runs/run-none", "api/runs/run-none/gpu", "api/curves?runs=run-none", "api/sweep", "api/sweep?key=sweep-aaaaaaaaaa", "api/models?name=none",
			"api/none", "api//runs", "api/runs/", "../go.mod", "views", "types.d.ts",
		},
		http.StatusRequestURITooLong: {"api/runs?q=" + strings.Repeat("a", 9000)},
	} {
		for _, path := range paths {
			assert.Equal(t, status, r.ask(path).Code, "%.60s", path)
		}
	}
	assert.Contains(t, r.ask("api/sweep?key=none").Body.String(), "mytool sweeps lists them")
}

func TestItWorksUnderAPrefix(t *testing.T) {
	r := newRig(t)
	mux := http.NewServeMux()
	mux.Handle("/gpus/", http.StripPrefix("/gpus", r.board))
	server := httptest.NewServer(mux)
	defer server.Close()
	page := "/gpus" + r.board.Path()
	for path, final := range map[string]string{strings.TrimSuffix(page, "/"): page, page + "api/runs": page + "api/runs"} {
		reply, err := server.Client().Get(server.URL + path)
		require.NoError(t, err)
		require.NoError(t, reply.Body.Close())
		assert.Equal(t, http.StatusOK, reply.StatusCode)
		assert.Equal(t, final, reply.Request.URL.Path)
	}
}

func TestServeListensOnLoopbackUntilItsContextEnds(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	addresses, ended := make(chan string), make(chan error)
	go func() { ended <- r.board.Serve(ctx, 0, func(address string) { addresses <- address }) }()
	address, err := url.Parse(<-addresses)
	require.NoError(t, err)
	assert.True(t, net.ParseIP(address.Hostname()).IsLoopback())
	reply, err := http.Get(address.String())
	require.NoError(t, err)
	require.NoError(t, reply.Body.Close())
	assert.Equal(t, "text/html; charset=utf-8", reply.Header.Get("Content-Type"))

	port, _ := strconv.Atoi(address.Port())
	require.ErrorContains(t, r.board.Serve(ctx, port, nil), "listen on port "+address.Port())
	require.ErrorIs(t, r.board.Serve(ctx, 70_000, nil), gpudev.ErrInvalid)
	cancel()
	require.NoError(t, <-ended)

	require.NoError(t, r.viewer.Close())
	assert.Equal(t, http.StatusServiceUnavailable, r.ask("api/runs").Code)
}
