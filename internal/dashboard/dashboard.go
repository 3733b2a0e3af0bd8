// Package dashboard serves one page that shows a state folder's machines, runs, sweeps, models and spend.
//
// The page, in page/, polls the routes of replies.go. Those read the state folder and never wait
// for a provider. guard.go decides who may ask, and hide.go what no reply may hold.
//
// The page starts at page/app.js, which shows the module of page/views that the address names. A view's
// own parts are in the folder of its name. page/chart draws, and the other modules are shared by the views.
package dashboard

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/curve"
	"github.com/gpudev-go/gpudev/internal/model"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/sweep"
	"github.com/gpudev-go/gpudev/internal/usage"
)

// Client is the parts of a gpudev.Client.
type Client struct {
	Group     *lifecycle.Group
	Sandboxes *sandbox.Manager
	Runs      *runner.Runner
	Sweeps    sweep.Sweeps
	Library   model.Library
	Usage     *usage.History
	Names     map[string]string
}

// Server is the engine of a gpudev.Dashboard, whose comments are the contract of its methods.
type Server struct {
	client Client
	token  string
	routes *http.ServeMux

	curves  curve.Cache
	stops   stops
	looks   *looks
	models  memo[modelStore]
	outputs memo[[]model.File]
}

// New makes one with a token of its own. It starts nothing.
func New(client Client) *Server {
	s := &Server{client: client, token: strings.ToLower(rand.Text()), routes: http.NewServeMux()}
	s.looks = newLooks(s.look)
	s.routes.Handle("GET /", pageHandler())
	s.routes.Handle("GET /api/overview", route(s, http.StatusOK, request.overview))
	s.routes.Handle("GET /api/runs", route(s, http.StatusOK, request.runList))
	s.routes.Handle("GET /api/runs/{id}", route(s, http.StatusOK, request.runDetail))
	s.routes.Handle("GET /api/runs/{id}/log", route(s, http.StatusOK, request.log))
	s.routes.Handle("GET /api/runs/{id}/gpu", route(s, http.StatusOK, request.gpuUse))
	s.routes.Handle("GET /api/runs/{id}/outputs", route(s, http.StatusOK, request.outputList))
	s.routes.Handle("GET /api/curves", route(s, http.StatusOK, request.charts))
	s.routes.Handle("GET /api/sweeps", route(s, http.StatusOK, request.sweepList))
	s.routes.Handle("GET /api/sweep", route(s, http.StatusOK, request.sweepDetail))
	s.routes.Handle("GET /api/models", route(s, http.StatusOK, request.modelList))
	s.routes.Handle("GET /api/usage", route(s, http.StatusOK, request.usageReport))
	s.routes.Handle("POST /api/stop", route(s, http.StatusAccepted, request.stop))
	return s
}

// Path is where the page is.
func (s *Server) Path() string { return "/" + s.token + "/" }

// request is one call of a route.
type request struct {
	*Server
	hider
	ctx  context.Context
	http *http.Request
	*query
}

func route[Reply any](s *Server, status int, answer func(request) (Reply, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, exit, err := s.client.Group.Enter(r.Context())
		if err != nil {
			writeJSON(w, http.StatusServiceUnavailable, Failure{errs.TextOf(err).Render(s.client.Names)})
			return
		}
		call := request{Server: s, hider: newHider(s.client), ctx: ctx, http: r, query: &query{values: r.URL.Query()}}
		reply, err := func() (Reply, error) {
			defer exit() // before the reply is written, so that Close waits for no browser
			return answer(call)
		}()
		if err != nil {
			writeJSON(w, statusOf(err), Failure{call.failure(nil, err)})
			return
		}
		writeJSON(w, status, reply)
	}
}

func statusOf(err error) int {
	switch {
	case errors.Is(err, errs.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, errs.ErrInvalid):
		return http.StatusBadRequest
	}
	return http.StatusInternalServerError
}

func writeJSON[Reply any](w http.ResponseWriter, status int, reply Reply) {
	var body bytes.Buffer
	if err := json.NewEncoder(&body).Encode(reply); err != nil { // as for a year past 9999 in a record
		writeJSON(w, http.StatusInternalServerError, Failure{err.Error()})
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = body.WriteTo(w) // the browser has gone
}

// list makes nil an empty list in JSON.
func list[Item any](items []Item) []Item {
	if items == nil {
		return []Item{}
	}
	return items
}

// behind does work that outlasts a request, as a call that the client's Close interrupts and waits for.
func behind[Found any](client *lifecycle.Group, timeout time.Duration, work func(context.Context) (Found, error)) (none Found, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	ctx, exit, err := client.Enter(ctx)
	if err != nil {
		return none, err
	}
	defer exit()
	return work(ctx)
}
