package s3blob

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/s3server"
)

func TestMain(m *testing.M) { os.Exit(testkit.Isolated(m.Run)) }

func open(t *testing.T, server *s3server.Server) *Bucket {
	t.Helper()
	server.Setenv(t)
	return openAt(t, server.Location)
}

func openAt(t *testing.T, location string) *Bucket {
	t.Helper()
	b, err := Open(location)
	require.NoError(t, err)
	b.firstRetryDelay = time.Millisecond
	t.Cleanup(func() { assert.NoError(t, b.Close()) })
	return b
}

func behind(t *testing.T, intercept s3server.Interceptor) *Bucket {
	t.Helper()
	return open(t, s3server.Start(t).Through(t, intercept))
}

const madeUpID, madeUpSecret = "MADEUPKEYID", "made-up-secret"

// onStandIn opens a bucket on a server that only gives the test's answers.
func onStandIn(t *testing.T, answer http.HandlerFunc) *Bucket {
	server := httptest.NewServer(answer)
	t.Cleanup(server.Close)
	return onEndpoint(t, server.URL)
}

func onEndpoint(t *testing.T, endpoint string) *Bucket {
	t.Setenv("AWS_ENDPOINT_URL_S3", endpoint)
	t.Setenv("AWS_ACCESS_KEY_ID", madeUpID)
	t.Setenv("AWS_SECRET_ACCESS_KEY", madeUpSecret)
	return openAt(t, "s3://team/models")
}

func refuse(w http.ResponseWriter, status int, code, message string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, message)
}

func TestALocationIsNormalised(t *testing.T) {
	for location, want := range map[string]string{
		"s3://team": "s3://team", "s3://team/": "s3://team", "s3://my.team-1/a/b//": "s3://my.team-1/a/b", "s3://team/me@lab": "s3://team/me@lab",
	} {
		assert.Equal(t, want, openAt(t, location).String())
	}
}

func TestABadLocationIsRefusedWithoutItsKeys(t *testing.T) {
	for _, location := range []string{
		"", "team/a", "gs://team", "s3://", "s3:///a", "s3://a", "s3://te am", "s3://localhost:9000/team", "s3://team//a", "s3://team/a/../b",
		"s3://team/.", "s3://team/a\nb", "s3://team/\xff", "s3://team/" + strings.Repeat("a", maxPrefix+1),
		"s3://id:hush@team/a", "s3://id:hush/hush@team", "https://id:hush@host/team", "s3://team/a?secret=hush",
	} {
		_, err := Open(location)
		require.ErrorIs(t, err, errs.ErrInvalid, location)
		assert.NotContains(t, err.Error(), "hush")
	}
}

func TestAMissingBucketIsNotAMissingObject(t *testing.T) {
	s3server.Start(t).ReadOnly().Setenv(t)
	b := openAt(t, "s3://no-such-bucket/a")
	_, getErr := read(t.Context(), b, "a/b", 0, -1)
	_, listErr := b.List(t.Context(), "a/")
	_, _, signErr := b.PresignGet(t.Context(), "a/b", time.Hour)
	for _, err := range []error{getErr, listErr, signErr} {
		require.ErrorContains(t, err, "there is no bucket no-such-bucket")
		assert.NotErrorIs(t, err, fs.ErrNotExist)
	}
}

func TestAWebServerIsNotAnEmptyBucket(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusNotFound, http.StatusFound} {
		b := onStandIn(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/login")
			w.WriteHeader(status)
			fmt.Fprint(w, "<html><body>Hello</body></html>")
		})
		_, err := b.List(t.Context(), "a/")
		require.Error(t, err, status)
		assert.NotErrorIs(t, err, fs.ErrNotExist)
	}
}

func TestKeysThatMayNotWriteAreToldWhatTheyLack(t *testing.T) {
	server := s3server.Start(t)
	require.NoError(t, open(t, server).Put(t.Context(), "a/b", []byte("kept")))
	b := open(t, server.ReadOnly())
	ctx := t.Context()
	for i, err := range []error{b.Put(ctx, "a/c", noise(8<<20)), b.Create(ctx, "a/c", nil), b.Copy(ctx, "a/b", "a/c"), b.Delete(ctx, "a/b"), b.Delete(ctx, "a/b", "a/c")} {
		require.ErrorIs(t, err, errs.ErrAuth, i)
		assert.ErrorContains(t, err, "s3:PutObject")
	}
	assert.Equal(t, "kept", text(t, b, "a/b"))
}

func TestAWrongSecretIsNamedAsTheCause(t *testing.T) {
	b := open(t, s3server.Start(t))
	t.Setenv("AWS_SECRET_ACCESS_KEY", madeUpSecret)
	_, err := b.List(t.Context(), "a/")
	require.ErrorIs(t, err, errs.ErrAuth)
	assert.ErrorContains(t, err, "AWS_SECRET_ACCESS_KEY")
}

func TestBadSettingsAreReportedBeforeAnyRequest(t *testing.T) {
	for name, c := range map[string]struct{ variable, value, want string }{
		"no keys":           {"AWS_ACCESS_KEY_ID", "", "no usable AWS credentials; check AWS_PROFILE"},
		"no such profile":   {"AWS_PROFILE", "absent", "absent"},
		"no such CA bundle": {"AWS_CA_BUNDLE", "absent.pem", "absent.pem"},
	} {
		t.Run(name, func(t *testing.T) {
			b := onStandIn(t, func(http.ResponseWriter, *http.Request) { t.Error("a request was sent") })
			t.Setenv(c.variable, c.value)
			_, err := read(t.Context(), b, "a/b", 0, -1)
			require.ErrorIs(t, err, errs.ErrAuth)
			require.ErrorContains(t, err, c.want)
			assert.NotErrorIs(t, err, fs.ErrNotExist)
		})
	}
}

func TestAServersWordsAreShownWithoutKeysOrSignatures(t *testing.T) {
	b := onStandIn(t, func(w http.ResponseWriter, r *http.Request) {
		refuse(w, http.StatusBadRequest, "Odd", r.Header.Get("X-Amz-Security-Token")+"\n"+r.Header.Get("Authorization"))
	})
	t.Setenv("AWS_SESSION_TOKEN", "made-up-token")
	err := b.Put(t.Context(), "a/b", nil)
	require.ErrorContains(t, err, "write s3://team/models/a/b: the server said Odd: *** AWS4-HMAC-SHA256 Credential=***/")
	assert.ErrorContains(t, err, "Signature=***")
}

func TestAFullBucketSaysSoAtOnce(t *testing.T) {
	for code, status := range map[string]int{"QuotaExceeded": 403, "XMinioStorageFull": 507, "XMinioAdminBucketQuotaExceeded": 400} {
		var requests atomic.Int32
		b := onStandIn(t, func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			refuse(w, status, code, "")
		})
		err := b.Put(t.Context(), "a/b", nil)
		require.ErrorIs(t, err, syscall.ENOSPC)
		require.ErrorContains(t, err, "the bucket is full")
		assert.EqualValues(t, 1, requests.Load())
	}
}

func TestAServerThatHangsUpOrStallsIsNamed(t *testing.T) {
	b := onStandIn(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	require.ErrorContains(t, b.Put(t.Context(), "a/b", nil), "write s3://team/models/a/b: cannot reach 127.0.0.1:")

	b = onStandIn(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	b.stallTimeout = 20 * time.Millisecond
	_, err := b.List(t.Context(), "a/")
	assert.ErrorContains(t, err, "the connection stalled")
}

func TestADownloadThatStallsForGoodFails(t *testing.T) {
	b := onStandIn(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"1"`)
		w.Header().Set("Content-Length", "10")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	b.stallTimeout = 50 * time.Millisecond
	_, err := read(t.Context(), b, "a/b", 0, -1)
	assert.ErrorContains(t, err, "the connection stalled")
}

func TestHTTPSNeedsATrustedServerAndSendsThePlainBody(t *testing.T) {
	var got atomic.Pointer[http.Request]
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { got.Store(r) }))
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	require.ErrorContains(t, onEndpoint(t, server.URL).Put(t.Context(), "a/b", nil), "AWS_CA_BUNDLE")

	bundle := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	t.Setenv("AWS_CA_BUNDLE", bundle)
	require.NoError(t, onEndpoint(t, server.URL).Put(t.Context(), "a/b", []byte("abc")))
	r := got.Load()
	assert.Equal(t, "HTTP/1.1 /team/models/a/b 3 UNSIGNED-PAYLOAD", fmt.Sprint(r.Proto, " ", r.URL.Path, " ", r.ContentLength, " ", r.Header.Get("X-Amz-Content-Sha256")))
	assert.NotContains(t, strings.ToLower(fmt.Sprint(r.Header)), "checksum")
}

func TestABucketInAnotherRegionIsFollowed(t *testing.T) {
	b := behind(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.Header.Get("Authorization"), "/eu-west-3/") {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("X-Amz-Bucket-Region", "eu-west-3")
		refuse(w, http.StatusMovedPermanently, "PermanentRedirect", "")
	})
	url, _, err := b.PresignGet(t.Context(), "a/b", time.Hour)
	require.NoError(t, err)
	assert.Contains(t, url, "eu-west-3")
	require.NoError(t, b.Put(t.Context(), "a/b", nil))
}

func TestExpiredKeysAreReadAgainFromTheirFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "credentials")
	write := func(id string) {
		assert.NoError(t, os.WriteFile(file, []byte("[default]\naws_access_key_id="+id+"\naws_secret_access_key=x\n"), 0o600))
	}
	write("OLD")
	b := onStandIn(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.Header.Get("Authorization"), "=OLD/") {
			write("NEW")
			refuse(w, http.StatusBadRequest, "ExpiredToken", "")
		}
	})
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
	assert.NoError(t, b.Put(t.Context(), "a/b", nil))
}

func TestPassingFailuresAreRetried(t *testing.T) {
	var requests atomic.Int32
	b := behind(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch requests.Add(1) % 5 {
		case 1:
			refuse(w, http.StatusConflict, "ConditionalRequestConflict", "")
		case 2:
			refuse(w, http.StatusServiceUnavailable, "SlowDown", "")
		case 3:
			panic(http.ErrAbortHandler)
		case 4:
			w.WriteHeader(http.StatusTooManyRequests)
		default:
			next.ServeHTTP(w, r)
		}
	})
	require.NoError(t, b.Create(t.Context(), "a/b", []byte("whole")))
	assert.Equal(t, "whole", text(t, b, "a/b"))
}

func TestACreateWhoseAnswerIsLostSucceeds(t *testing.T) {
	var lost atomic.Bool
	b := behind(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/a/b") && !lost.Swap(true) {
			next.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		next.ServeHTTP(w, r)
	})
	require.NoError(t, b.Create(t.Context(), "a/b", []byte("mine")))
	assert.True(t, lost.Load())
	assert.Equal(t, []string{"a/b"}, keysUnder(t, b, ""), "the probe is not listed")
}

func TestAServerWithoutConditionalWritesIsRefused(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusNotImplemented} {
		b := onStandIn(t, func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, "/team/models/"+probeKey, r.URL.Path)
			w.WriteHeader(status)
		})
		err := b.Create(t.Context(), "a/b", nil)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, "If-None-Match")
	}
}

func TestAnUploadThatIsDamagedOnTheWayIsNotStored(t *testing.T) {
	var damaged atomic.Bool
	b := behind(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !damaged.Swap(true) {
			body, _ := io.ReadAll(r.Body)
			body[1000] ^= 1
			r.Body = io.NopCloser(bytes.NewReader(body))
		}
		next.ServeHTTP(w, r)
	})
	require.NoError(t, b.Put(t.Context(), "a/b", noise(8<<20)))
	assert.True(t, string(noise(8<<20)) == text(t, b, "a/b"))
}

// cutOff passes on an answer's first bytes, and hangs up.
func cutOff(w http.ResponseWriter, r *http.Request, next http.Handler, most int) {
	whole := httptest.NewRecorder()
	next.ServeHTTP(whole, r)
	for name, values := range whole.Header() {
		w.Header()[name] = values
	}
	w.WriteHeader(whole.Code)
	_, _ = w.Write(whole.Body.Next(most))
	if whole.Body.Len() > 0 {
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}
}

func TestABrokenDownloadGoesOnFromWhereItWas(t *testing.T) {
	b := behind(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) { cutOff(w, r, next, 10_000) })
	data := noise(100_000)
	require.NoError(t, b.Put(t.Context(), "a/b", data))
	assert.True(t, string(data) == text(t, b, "a/b"))
	part, err := read(t.Context(), b, "a/b", 5, 35_000)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data[5:35_005], part))

	body, err := b.Get(t.Context(), "a/b", 0, -1)
	require.NoError(t, err)
	defer func() { _ = body.Close() }()
	require.NoError(t, b.Put(t.Context(), "a/b", make([]byte, len(data))))
	_, err = io.ReadAll(body)
	assert.ErrorContains(t, err, "it changed while it was being read")
}

func TestAServerThatIgnoresARangeGivesNoWrongBytes(t *testing.T) {
	b := onStandIn(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "0123456789") })
	head, err := read(t.Context(), b, "a/b", 0, 2)
	require.NoError(t, err)
	assert.Equal(t, "01", string(head))
	_, err = read(t.Context(), b, "a/b", 4, 2)
	assert.ErrorContains(t, err, "did not send the range")
}

func TestWithoutBatchesKeysAreDeletedOneByOne(t *testing.T) {
	b := behind(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method != http.MethodPost {
			next.ServeHTTP(w, r)
			return
		}
		assert.NotEmpty(t, r.Header.Get("Content-Md5"))
		assert.NotContains(t, strings.ToLower(fmt.Sprint(r.Header)), "crc32")
		refuse(w, http.StatusNotImplemented, "NotImplemented", "")
	})
	require.NoError(t, errors.Join(b.Put(t.Context(), "a/b", nil), b.Put(t.Context(), "a/c", nil)))
	require.NoError(t, b.Delete(t.Context(), "a/b", "a/c"))
	assert.Empty(t, keysUnder(t, b, "a/"))
}
