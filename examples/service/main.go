// Service takes runs over HTTP on loopback, and serves their status and logs.
//
// It keeps nothing in memory: the runs are in the state folder and an attendant
// looks after them, so it can be restarted at any moment.
//
//	export SERVICE_TOKEN=$(openssl rand -hex 16)
//	go run ./examples/service &
//	alias api='curl -H "Authorization: Bearer $SERVICE_TOKEN"'
//	api localhost:8347/runs -H 'Idempotency-Key: first' -d '{"command": "echo hello"}'
//	api localhost:8347/runs/RUN
//	api 'localhost:8347/runs/RUN/log?tail=10'
//	api 'localhost:8347/runs/RUN/log?stdout=6&stderr=0'
//	api -X DELETE localhost:8347/runs/RUN
package main

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gpudev-go/gpudev"
)

var (
	port     = flag.Int("port", 8347, "the `port` on 127.0.0.1; 0: any")
	maxSpend = flag.Float64("max-spend", 5, "`dollars` for each run")
)

const (
	maxRequestSize = 1 << 20
	defaultTail    = 1000
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "service:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	// Other users of this computer, and any web page, can reach loopback too.
	token := os.Getenv("SERVICE_TOKEN")
	if token == "" {
		return errors.New("set SERVICE_TOKEN to a secret, since a request runs a command and spends money")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	client, err := gpudev.New(gpudev.Config{Names: map[string]string{
		"RunSpec.Command": `"command"`, "Spec.GPU": `"gpu"`, "RunSpec.Key": "Idempotency-Key", "Client.Runs": "`gpudev runs`",
	}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.Close()) }()
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(*port)))
	if err != nil {
		return err
	}
	fmt.Printf("http://%s\n", listener.Addr())

	// After a reboot, the runs that were under way have no attendant.
	go func() {
		if err := client.Attend(ctx); err != nil && ctx.Err() == nil {
			log.Print(err)
		}
	}()
	server := &http.Server{Handler: requireToken(token, service{client}.routes()), ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func requireToken(token string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) != 1 {
			http.Error(w, "send Authorization: Bearer $SERVICE_TOKEN", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

type service struct{ client *gpudev.Client }

func (s service) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /runs", asJSON(s.submit))
	mux.Handle("GET /runs/{run}", asJSON(s.status))
	mux.Handle("GET /runs/{run}/log", asJSON(s.log))
	mux.Handle("DELETE /runs/{run}", asJSON(s.stop))
	return mux
}

func asJSON[Reply any](handle func(*http.Request) (Reply, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, maxRequestSize)
		switch reply, err := handle(r); {
		case errors.Is(err, gpudev.ErrInvalid):
			http.Error(w, err.Error(), http.StatusBadRequest)
		case errors.Is(err, gpudev.ErrNotFound):
			http.Error(w, err.Error(), http.StatusNotFound)
		case err != nil:
			http.Error(w, err.Error(), http.StatusInternalServerError)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(reply) // it fails only if the caller has gone
		}
	})
}

type runReply struct {
	ID     string           `json:"id"`
	Status gpudev.RunStatus `json:"status"`
	Spent  gpudev.USD       `json:"spent_usd"`
	Result json.RawMessage  `json:"result,omitempty"`
	Error  string           `json:"error,omitempty"`
}

func describe(ctx context.Context, run *gpudev.Run) (runReply, error) {
	result, err := run.Result(ctx)
	reply := runReply{ID: run.ID(), Status: run.Info().Status, Spent: result.Spent, Result: result.Value}
	if result.Err != nil {
		reply.Error = result.Err.Error()
	}
	return reply, err
}

// submit is safe to repeat with the same Idempotency-Key, as after a lost reply.
func (s service) submit(r *http.Request) (runReply, error) {
	var request struct{ Command, GPU string }
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil {
		return runReply{}, fmt.Errorf("%w: %w", gpudev.ErrInvalid, err)
	}
	run, err := s.client.Submit(r.Context(), gpudev.RunSpec{
		Spec: gpudev.Spec{GPU: request.GPU, MaxSpend: gpudev.USD(*maxSpend)}, Command: request.Command, Key: r.Header.Get("Idempotency-Key"),
	})
	if err != nil {
		return runReply{}, err
	}
	info := run.Info()
	return runReply{ID: info.ID, Status: info.Status, Spent: info.Spent}, nil
}

func (s service) status(r *http.Request) (runReply, error) {
	run, err := s.client.GetRun(r.Context(), r.PathValue("run"))
	if err != nil {
		return runReply{}, err
	}
	return describe(r.Context(), run)
}

func (s service) stop(r *http.Request) (runReply, error) {
	run, err := s.client.GetRun(r.Context(), r.PathValue("run"))
	if err == nil {
		_, err = run.Stop(context.WithoutCancel(r.Context()))
	}
	if err != nil {
		return runReply{}, err
	}
	return describe(r.Context(), run)
}

// logReply has the offsets to ask with next.
type logReply struct {
	Text   string `json:"text"`
	Stdout int64  `json:"stdout"`
	Stderr int64  `json:"stderr"`
}

func (s service) log(r *http.Request) (logReply, error) {
	query := r.URL.Query()
	numbers := map[string]int64{}
	for name := range query {
		number, err := strconv.ParseInt(query.Get(name), 10, 64)
		if err != nil || name != "stdout" && name != "stderr" && name != "tail" {
			return logReply{}, fmt.Errorf("%w: a log takes the numbers stdout, stderr and tail", gpudev.ErrInvalid)
		}
		numbers[name] = number
	}
	if len(numbers) == 0 {
		numbers["tail"] = defaultTail
	}
	run, err := s.client.GetRun(r.Context(), r.PathValue("run"))
	if err != nil {
		return logReply{}, err
	}
	var text strings.Builder
	part := gpudev.LogRange{From: gpudev.LogOffset{Stdout: numbers["stdout"], Stderr: numbers["stderr"]}, Tail: int(numbers["tail"])}
	next, err := run.ReadLog(r.Context(), part, &text, &text)
	return logReply{text.String(), next.Stdout, next.Stderr}, err
}
