// Package cloudtest is what the clouds' stand-ins share: an API server that
// checks each request and fails on demand, and machines to hand out.
package cloudtest

import (
	"crypto/rand"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/tree"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
)

// Quick suits a stand-in. Its limits on calls are long, for a loaded machine.
var Quick = cloud.Timing{Call: time.Minute, Slow: time.Minute, Settle: 2 * time.Second, Grace: 3 * time.Second, Haste: 40}

// MostSandboxes bounds the machines of one conformance run. The live test shares its spend limit among so many.
const MostSandboxes = 25

// FromEnv gives quick settings for the stand-in whose address is in this variable.
func FromEnv(urlVariable string) cloud.Settings {
	if os.Getenv(urlVariable) == "" {
		panic(urlVariable + " is not set, and a test must not reach the real service")
	}
	return cloud.Settings{Timing: Quick}
}

// Request is a call as a stand-in's handler sees it.
type Request struct {
	*http.Request
	JSON        []byte
	Scheme, Key string // of the Authorization header
}

// Response is a handler's answer. A string is sent as plain text, and any other body as JSON.
type Response struct {
	Status int
	Body   any
	Header http.Header
}

// Object is a JSON object.
type Object = map[string]any

// Call is a request that was made with the account's key.
type Call struct {
	Number int    // from 1
	Route  string // such as "GET /v2/pods/{id}"
	Path   string
	Body   string
}

// Fault is what goes wrong with a call.
type Fault string

// The faults. "Done" in a name means that the call takes effect all the same.
const (
	None            Fault = ""
	Timeout         Fault = "time-out"
	DoneButTimeout  Fault = "late reply"
	DoneButLost     Fault = "lost reply"
	TooManyRequests Fault = "429"
	ServerError     Fault = "500"
	DoneButError    Fault = "500 after the work"
)

// Unchecked is a header that spares a request, which a test made wrong on purpose, from validation.
const Unchecked = "X-Unchecked"

// Server is a stand-in's API. Its lock guards the stand-in's state, and handlers run under it.
type Server struct {
	sync.Mutex
	URL string
	Key string // the account's

	t        testing.TB
	dir      string
	mux      *http.ServeMux
	spec     *spec
	tooMany  Response
	calls    []Call
	fault    func(Call) Fault
	replaced map[string]Response
	secrets  []string

	closing  chan struct{}
	booting  sync.WaitGroup
	cleanups cleanups
}

// NewServer serves until the test ends. tooMany is the service's way of saying 429.
func NewServer(t testing.TB, description Description, tooMany Response) *Server {
	t.Helper()
	requireMachines(t)
	spec, err := loadSpec(description)
	if err != nil {
		t.Fatal(err)
	}
	dir, err := os.MkdirTemp("", "gpudev-cloud-")
	if err != nil {
		t.Fatal(err)
	}
	s := &Server{
		t: t, dir: dir, mux: http.NewServeMux(), spec: spec, tooMany: tooMany,
		replaced: map[string]Response{}, closing: make(chan struct{}), cleanups: cleanups{TB: t},
	}
	s.Key = s.NewSecret()
	server := httptest.NewServer(s.mux)
	s.URL = server.URL
	s.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(Unchecked) == "" {
			t.Errorf("the API has no %s %s", r.Method, r.URL.Path)
		}
		http.NotFound(w, r)
	})
	t.Cleanup(func() {
		close(s.closing)
		server.Close()
		s.booting.Wait()
		s.cleanups.run()
		_ = tree.Remove(dir)
	})
	return s
}

// Settings lead a driver to this stand-in.
func (s *Server) Settings() cloud.Settings {
	return cloud.Settings{APIKey: s.Key, BaseURL: s.URL, Timing: Quick}
}

// NewSecret makes a key. The caller has the lock.
func (s *Server) NewSecret() string {
	s.secrets = append(s.secrets, "secret_"+rand.Text())
	return s.secrets[len(s.secrets)-1]
}

// Secrets lists every key that has been made, the account's too.
func (s *Server) Secrets() []string {
	s.Lock()
	defer s.Unlock()
	return slices.Clone(s.secrets)
}

// Inject has fault decide the fate of each later call with the account's key. Nil ends that.
func (s *Server) Inject(fault func(Call) Fault) {
	s.Lock()
	defer s.Unlock()
	s.fault = fault
}

// FailOnce injects a fault into the next call of a route.
func (s *Server) FailOnce(route string, fault Fault) {
	var once sync.Once
	s.Inject(func(call Call) (result Fault) {
		if call.Route == route {
			once.Do(func() { result = fault })
		}
		return result
	})
}

// Answer replaces a route's handler with a fixed response, until restore is called.
func (s *Server) Answer(route string, response Response) (restore func()) {
	s.Lock()
	defer s.Unlock()
	s.replaced[route] = response
	return func() {
		s.Lock()
		defer s.Unlock()
		delete(s.replaced, route)
	}
}

// Calls lists the calls of a route so far, or of all routes for "".
func (s *Server) Calls(route string) []Call {
	s.Lock()
	defer s.Unlock()
	return slices.DeleteFunc(slices.Clone(s.calls), func(call Call) bool { return route != "" && call.Route != route })
}

// Handle serves a route. One that ends in a slash matches only itself, and is redirected to from the path without.
func (s *Server) Handle(route string, handler func(Request) Response) {
	pattern := route
	if strings.HasSuffix(route, "/") {
		pattern += "{$}"
	}
	s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		request := Request{Request: r}
		var err error
		if request.JSON, err = io.ReadAll(r.Body); err != nil {
			return
		}
		request.Scheme, request.Key, _ = strings.Cut(r.Header.Get("Authorization"), " ")
		s.check(request)
		fault, response := s.faultFor(route, request), s.tooMany
		if fault != Timeout && fault != TooManyRequests && fault != ServerError {
			response = s.respond(route, request, handler)
		}
		switch fault {
		case Timeout, DoneButTimeout:
			select {
			case <-r.Context().Done():
			case <-s.closing:
			}
			panic(http.ErrAbortHandler)
		case DoneButLost:
			panic(http.ErrAbortHandler)
		case ServerError, DoneButError:
			response = Response{Status: http.StatusInternalServerError, Body: "internal error"}
		}
		response.write(w)
	})
}

func (s *Server) check(r Request) {
	if strings.Contains(string(r.JSON)+r.URL.String(), s.Key) {
		s.t.Errorf("%s %s carries the account's key outside its header", r.Method, r.URL.Path)
	}
	if s.spec != nil && r.Header.Get(Unchecked) == "" {
		if err := s.spec.validate(r); err != nil {
			s.t.Errorf("%s %s breaks the API's description: %v", r.Method, r.URL, err)
		}
	}
}

func (s *Server) faultFor(route string, r Request) Fault {
	if r.Key != s.Key {
		return None
	}
	s.Lock()
	call := Call{Number: len(s.calls) + 1, Route: route, Path: r.URL.Path, Body: string(r.JSON)}
	s.calls = append(s.calls, call)
	fault := s.fault
	s.Unlock()
	if fault == nil {
		return None
	}
	return fault(call)
}

func (s *Server) respond(route string, r Request, handler func(Request) Response) Response {
	s.Lock()
	defer s.Unlock()
	if response, replaced := s.replaced[route]; replaced {
		return response
	}
	return handler(r)
}

func (r Response) write(w http.ResponseWriter) {
	text, plain := r.Body.(string)
	if !plain {
		w.Header().Set("Content-Type", "application/json")
	}
	maps.Copy(w.Header(), r.Header)
	w.WriteHeader(r.Status)
	if plain {
		_, _ = io.WriteString(w, text)
	} else if r.Status != http.StatusNoContent {
		_ = json.NewEncoder(w).Encode(r.Body)
	}
}

// OK is a response of 200.
func OK(body any) Response { return Response{Status: http.StatusOK, Body: body} }

// Raw makes a request that is not validated, and follows no redirect. It is for tests of a stand-in itself.
func (s *Server) Raw(method, path, authorization, body string) (status int, reply string) {
	request := httptest.NewRequest(method, path, strings.NewReader(body))
	request.Header.Set("Authorization", authorization)
	request.Header.Set("User-Agent", "test")
	request.Header.Set(Unchecked, "yes")
	recorder := httptest.NewRecorder()
	s.mux.ServeHTTP(recorder, request)
	return recorder.Code, recorder.Body.String()
}
