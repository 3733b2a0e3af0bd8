//go:build linux || darwin

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/newcomer"
)

func call[Reply any](t require.TestingT, method, url, token, body string) (status int, reply Reply) {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("Idempotency-Key", "first")
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusOK {
		require.NoError(t, json.NewDecoder(response.Body).Decode(&reply))
	}
	return response.StatusCode, reply
}

func TestARunIsServedAcrossARestart(t *testing.T) {
	testkit.ReleaseOnly(t)
	const token, patience = "secret", 2 * time.Minute
	program, user := filepath.Join(t.TempDir(), "service"), newcomer.New(t)
	require.NoError(t, newcomer.BuildTo(program, "."))
	user.Env = append(user.Env, "SERVICE_TOKEN="+token)
	start := func() (url string, kill func()) {
		cmd := user.Command(program, "-port", "0")
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		kill = sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
		t.Cleanup(kill)
		url, err = bufio.NewReader(stdout).ReadString('\n')
		require.NoError(t, err)
		return strings.TrimSpace(url) + "/runs", kill
	}
	gate := filepath.Join(t.TempDir(), "gate")
	request := fmt.Sprintf(`{"command": "echo one; until [ -e '%s' ]; do sleep 0.1; done; echo two >&2; echo 42 > $GPUDEV_RESULT"}`, gate)

	runs, kill := start()
	refused, _ := call[runReply](t, http.MethodPost, runs, "guess", request)
	assert.Equal(t, http.StatusUnauthorized, refused)
	_, submitted := call[runReply](t, http.MethodPost, runs, token, request)
	kill()

	runs, kill = start()
	_, repeated := call[runReply](t, http.MethodPost, runs, token, request)
	require.Equal(t, submitted.ID, repeated.ID)
	run := runs + "/" + submitted.ID
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		_, log := call[logReply](t, http.MethodGet, run+"/log", token, "")
		assert.Equal(t, logReply{"one\n", 4, 0}, log)
	}, patience, 100*time.Millisecond)
	kill()
	require.NoError(t, os.WriteFile(gate, nil, 0o644))
	require.Eventually(t, func() bool { return !strings.Contains(strings.Join(user.Leftovers(), " "), "/proc/") }, patience, 100*time.Millisecond)

	runs, _ = start()
	run = runs + "/" + submitted.ID
	_, ended := call[runReply](t, http.MethodGet, run, token, "")
	assert.Equal(t, runReply{ID: submitted.ID, Status: "succeeded", Result: json.RawMessage("42")}, ended)
	_, rest := call[logReply](t, http.MethodGet, run+"/log?stdout=4", token, "")
	assert.Equal(t, logReply{"two\n", 4, 4}, rest)
}
