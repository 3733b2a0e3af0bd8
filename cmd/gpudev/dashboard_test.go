//go:build linux

package main

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDashboardPrintsItsAddressAndCtrlCStopsNothing(t *testing.T) {
	u := newUser(t)
	id := u.id("reserve")
	s := u.start("dashboard", "--debug")
	s.await("Ctrl-C ends the dashboard")
	address := regexp.MustCompile(`http://127\.0\.0\.1:(\d+)/(\w{26})/`).FindStringSubmatch(s.String())
	require.NotNil(t, address, s.String())

	reply, err := http.Get(address[0] + "api/overview")
	require.NoError(t, err)
	body, err := io.ReadAll(reply.Body)
	require.NoError(t, err)
	require.NoError(t, reply.Body.Close())
	assert.Contains(t, string(body), id)
	assert.Contains(t, u.exits(1, "dashboard", "--port", address[1]).stderr, "address already in use")
	u.exits(2, "dashboard", "--port", "70000")

	require.NoError(t, s.cmd.Process.Signal(os.Interrupt))
	s.exits(0)
	assert.Equal(t, 1, strings.Count(s.String(), address[2]), "the token is in no log")
	u.ok("exec", id, "true")
	u.ok("cancel", id)
}
