package s3blob

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/s3server"
)

func send(t *testing.T, method, url, body string, header http.Header) (status int, answer string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	require.NoError(t, err)
	request.Header, request.Close = header, true
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(data)
}

func TestAPresignedURLIsGoodForOneObjectAndOneMethod(t *testing.T) {
	server := s3server.Start(t)
	b := open(t, server)
	put, _, err := b.PresignPut(t.Context(), "a/one", time.Hour)
	require.NoError(t, err)
	get, until, err := b.PresignGet(t.Context(), "a/one", time.Hour)
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now().Add(time.Hour), until, 5*time.Minute)
	for _, url := range []string{put, get} {
		assert.Contains(t, url, "X-Amz-SignedHeaders=host&")
		assert.NotContains(t, strings.ToLower(url), "checksum")
		assert.NotContains(t, url, server.Secret)
	}

	status, _ := send(t, http.MethodPut, put, "0123456789", http.Header{})
	require.Equal(t, http.StatusOK, status)
	status, part := send(t, http.MethodGet, get, "", http.Header{"Range": {"bytes=2-4"}})
	assert.Equal(t, http.StatusPartialContent, status)
	assert.Equal(t, "234", part)

	for _, wrong := range []string{get, strings.Replace(put, "/a/one", "/a/two", 1)} {
		status, _ = send(t, http.MethodPut, wrong, "other", http.Header{})
		assert.Equal(t, http.StatusForbidden, status)
	}
	assert.Equal(t, "0123456789", text(t, b, "a/one"))
}

func onEmptyStandIn(t *testing.T) *Bucket {
	return onStandIn(t, func(w http.ResponseWriter, _ *http.Request) { refuse(w, http.StatusNotFound, "NoSuchKey", "") })
}

func TestAPresignedURLLastsAWeekAtMost(t *testing.T) {
	url, until, err := onEmptyStandIn(t).PresignPut(t.Context(), "a/b", 30*24*time.Hour)
	require.NoError(t, err)
	assert.Contains(t, url, "X-Amz-Expires=604800&")
	assert.WithinDuration(t, time.Now().Add(maxValidity), until, 5*time.Minute)
}

func TestAPresignedURLEndsWithExportedKeys(t *testing.T) {
	b := onEmptyStandIn(t)
	end := time.Now().Add(time.Hour).Truncate(time.Second)
	t.Setenv("AWS_SESSION_TOKEN", "made-up-token")
	t.Setenv("AWS_CREDENTIAL_EXPIRATION", end.Format(time.RFC3339))
	_, until, err := b.PresignGet(t.Context(), "a/b", 24*time.Hour)
	require.NoError(t, err)
	assert.True(t, until.Equal(end), until)

	t.Setenv("AWS_CREDENTIAL_EXPIRATION", "2020-01-01T00:00:00Z")
	_, _, err = b.PresignGet(t.Context(), "a/b", time.Hour)
	assert.ErrorIs(t, err, errs.ErrAuth)
}

// useKeysProcess makes the default profile take its keys from a program, which prints the returned file.
func useKeysProcess(t *testing.T) (output string) {
	testkit.Program(t, "cat")
	dir := t.TempDir()
	output = filepath.Join(dir, "keys.json")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config"), []byte("[default]\ncredential_process = cat "+output+"\n"), 0o600))
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(dir, "config"))
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	return output
}

func TestOldTemporaryKeysAreRenewedForAURLThatWouldOutlastThem(t *testing.T) {
	b := onEmptyStandIn(t)
	output := useKeysProcess(t)
	for _, life := range []time.Duration{time.Hour, 5 * time.Hour} {
		end := time.Now().Add(life)
		keys := `{"Version": 1, "AccessKeyId": "A", "SecretAccessKey": "B", "SessionToken": "C", "Expiration": "` + end.Format(time.RFC3339) + `"}`
		require.NoError(t, os.WriteFile(output, []byte(keys), 0o600))
		_, until, err := b.PresignPut(t.Context(), "a/b", 24*time.Hour)
		require.NoError(t, err)
		assert.WithinRange(t, until, end.Add(-2*time.Minute), end)
		b.current.madeAt = time.Now().Add(-renewAfter)
	}
}

func TestAKeysProcessThatFailsIsNotQuoted(t *testing.T) {
	b := onEmptyStandIn(t)
	require.NoError(t, os.WriteFile(useKeysProcess(t), []byte(`{"SecretAccessKey": "hush"`), 0o600))
	err := b.Put(t.Context(), "a/b", nil)
	require.ErrorContains(t, err, "credential_process failed")
	assert.NotContains(t, err.Error(), "hush")
}
