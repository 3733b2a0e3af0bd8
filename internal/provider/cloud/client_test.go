package cloud

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
)

const testKey = "sk-0123456789"

var testService = Service{Name: "Cloud", Config: "CloudConfig", Origin: "https://cloud.invalid", Prefix: "/v2", URLVariable: "GPUDEV_TEST_CLOUD_URL"}

// serve answers the nth call, from 1.
func serve(t *testing.T, answer func(n int32, w http.ResponseWriter, r *http.Request)) (*Client, *atomic.Int32) {
	calls := new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { answer(calls.Add(1), w, r) }))
	t.Cleanup(server.Close)
	client, err := NewClient(testService, Settings{APIKey: testKey, BaseURL: server.URL, Timing: Timing{Haste: 1000, Call: time.Minute}}, nil)
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client, calls
}

func cutShort(w http.ResponseWriter) {
	w.Header().Set("Content-Length", "100")
	fmt.Fprint(w, `{"id"`)
}

func TestReadIsRepeatedThroughEveryKindOfTrouble(t *testing.T) {
	client, calls := serve(t, func(n int32, w http.ResponseWriter, _ *http.Request) {
		switch n {
		case 1:
			panic(http.ErrAbortHandler)
		case 2:
			w.WriteHeader(http.StatusBadGateway)
		case 3:
			w.WriteHeader(http.StatusTooManyRequests)
		case 4:
			cutShort(w)
		default:
			fmt.Fprint(w, `{"id": "a"}`)
		}
	})
	got, err := Fetch[struct{ ID string }](t.Context(), client, Call{Method: http.MethodGet, Path: "/x"})
	require.NoError(t, err)
	assert.Equal(t, "a", got.ID)
	assert.EqualValues(t, 5, calls.Load())
}

func TestCreateThatMayHaveWorkedIsNeverRepeated(t *testing.T) {
	for name, answer := range map[string]func(http.ResponseWriter){
		"lost":      func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
		"500":       func(w http.ResponseWriter) { w.WriteHeader(http.StatusInternalServerError) },
		"408":       func(w http.ResponseWriter) { w.WriteHeader(http.StatusRequestTimeout) },
		"cut short": cutShort,
	} {
		client, calls := serve(t, func(_ int32, w http.ResponseWriter, _ *http.Request) { answer(w) })
		_, err := client.Do(t.Context(), Call{Method: http.MethodPut, Path: "/x", Body: "body", Creates: true})
		require.Error(t, err, name)
		assert.False(t, provider.IsRefused(err), name)
		assert.EqualValues(t, 1, calls.Load(), name)
	}
}

func TestCreateIsSentAgainAfterA429AndItsPause(t *testing.T) {
	t.Parallel()
	client, _ := serve(t, func(n int32, w http.ResponseWriter, r *http.Request) {
		if n == 1 {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		}
		_, _ = io.Copy(w, r.Body)
	})
	start := time.Now()
	reply, err := client.Do(t.Context(), Call{Method: http.MethodPost, Path: "/x", Body: "body", Creates: true})
	require.NoError(t, err)
	assert.Equal(t, `"body"`, string(reply.Body))
	assert.GreaterOrEqual(t, time.Since(start), time.Second)
}

func TestLongRetryAfterIsReportedRatherThanWaitedOut(t *testing.T) {
	client, calls := serve(t, func(_ int32, w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "86400")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	for range 2 {
		_, err := client.Do(t.Context(), Call{Method: http.MethodPost, Path: "/x", Creates: true})
		assert.ErrorContains(t, err, "Too Many Requests")
		assert.True(t, provider.IsRefused(err))
	}
	assert.EqualValues(t, 2, calls.Load())
}

func TestCreateThatNeverLeftIsRefused(t *testing.T) {
	client, calls := serve(t, func(int32, http.ResponseWriter, *http.Request) {})
	_, err := client.Do(t.Context(), Call{Method: http.MethodPost, Path: "/x", Creates: true, BeforeSend: func() error { return io.ErrShortWrite }})
	assert.ErrorIs(t, err, io.ErrShortWrite)
	assert.True(t, provider.IsRefused(err))

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = client.Do(ended, Call{Method: http.MethodPost, Path: "/x", Creates: true})
	assert.ErrorIs(t, err, context.Canceled)
	assert.True(t, provider.IsRefused(err))
	assert.Zero(t, calls.Load())
}

func TestCreateInFlightOutlivesItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	client, _ := serve(t, func(_ int32, w http.ResponseWriter, _ *http.Request) {
		cancel()
		time.Sleep(50 * time.Millisecond)
		fmt.Fprint(w, "made")
	})
	reply, err := client.Do(ctx, Call{Method: http.MethodPost, Path: "/x", Creates: true})
	require.NoError(t, err)
	assert.Equal(t, "made", string(reply.Body))
}

func TestSilenceIsNotMistakenForTheCallersDeadline(t *testing.T) {
	client, _ := serve(t, func(_ int32, _ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	client.Timing.Call = 20 * time.Millisecond
	_, err := client.Do(t.Context(), Call{Method: http.MethodGet, Path: "/x"})
	assert.ErrorContains(t, err, "Cloud: GET /x: no reply within 20ms")
	assert.NotErrorIs(t, err, context.DeadlineExceeded)
}

func TestRedirectIsAnErrorAndIsNotFollowed(t *testing.T) {
	for _, status := range []int{301, 302, 303, 307, 308} {
		client, calls := serve(t, func(_ int32, w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/moved", status) })
		_, err := client.Do(t.Context(), Call{Method: http.MethodDelete, Path: "/x"})
		assert.ErrorContains(t, err, "CloudConfig.BaseURL")
		assert.EqualValues(t, 1, calls.Load())
	}
}

func TestEndlessReplyIsRefused(t *testing.T) {
	client, calls := serve(t, func(_ int32, w http.ResponseWriter, _ *http.Request) {
		for block := make([]byte, 1<<20); ; {
			if _, err := w.Write(block); err != nil {
				return
			}
		}
	})
	_, err := client.Do(t.Context(), Call{Method: http.MethodGet, Path: "/x"})
	assert.ErrorIs(t, err, errTooLarge)
	assert.EqualValues(t, 1, calls.Load())
}

func TestListenReturnsWhatAnOpenStreamHasSent(t *testing.T) {
	t.Parallel()
	client, _ := serve(t, func(_ int32, w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "data: a\n")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	reply, err := client.Do(t.Context(), Call{Method: http.MethodGet, Path: "/x", Listen: time.Second})
	require.NoError(t, err)
	assert.Equal(t, "data: a\n", string(reply.Body))
}

func TestErrorsQuoteTheServiceButNoKey(t *testing.T) {
	for body, want := range map[string]string{
		"bad key " + testKey + "\r\n\x1b[31m":                     "bad key [key] [31m",
		strings.Repeat("x", 295) + testKey + "y":                  strings.Repeat("x", 295) + "[key]…",
		`{"error": "a", "msg": "b", "instance_api_key": "other"}`: "a: b",
		`{"detail": "a", "errors": ["b", "c"]}`:                   "a: b: c",
		`{"instance_api_key": "other", "cut`:                      "Bad Request",
		`<html>other</html>`:                                      "Bad Request",
	} {
		client, _ := serve(t, func(_ int32, w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(w, body)
		})
		_, err := client.Do(t.Context(), Call{Method: http.MethodGet, Path: "/x"})
		assert.EqualError(t, err, "Cloud: GET /x: HTTP 400: "+want)
	}
}

func TestPaceHoldsAcrossGoroutines(t *testing.T) {
	client, _ := serve(t, func(int32, http.ResponseWriter, *http.Request) {})
	var all sync.WaitGroup
	start := time.Now()
	for range 5 {
		all.Go(func() {
			_, err := client.Do(t.Context(), Call{Method: http.MethodGet, Path: "/x", Pace: Pace{Gap: time.Minute}})
			assert.NoError(t, err)
		})
	}
	all.Wait()
	assert.GreaterOrEqual(t, time.Since(start), 4*client.Timing.Pause(time.Minute))
}

func TestBaseURL(t *testing.T) {
	t.Setenv(testService.URLVariable, "")
	for given, want := range map[string]string{
		"": "https://cloud.invalid/v2", "https://a.invalid/v2/\r\n": "https://a.invalid/v2", "http://127.0.0.1:1": "http://127.0.0.1:1/v2",
	} {
		got, err := testService.baseURL(given)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, given := range []string{"http://a.invalid", "a.invalid", "https://u:" + testKey + "@a.invalid", "https://a.invalid?key=" + testKey, testKey, "ftp://localhost"} {
		t.Setenv(testService.URLVariable, given)
		_, err := testService.baseURL("")
		assert.ErrorIs(t, err, errs.ErrInvalid, given)
		assert.ErrorContains(t, err, testService.URLVariable)
		assert.NotContains(t, err.Error(), testKey)
	}
}

func TestHostThatIsNoAddressNeverReachesTheSSHCommand(t *testing.T) {
	for _, host := range []string{"", "a; touch x", "-oProxyCommand=x", "$(x)"} {
		machine := Labelled("1", "")
		assert.False(t, Reachable(&machine, "root", host, 22), host)
		assert.Empty(t, machine.SSHCommand)
	}
}
