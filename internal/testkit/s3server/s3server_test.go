//go:build unix

package s3server

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
)

func TestAKilledTestBinaryLeavesNoServerAndNoFiles(t *testing.T) {
	const childVariable = "GPUDEV_TEST_S3_CHILD"
	if os.Getenv(childVariable) != "" {
		first, second := Start(t), Start(t)
		require.Equal(t, first.Endpoint, second.Endpoint)
		require.NotEqual(t, first.Location, second.Location)
		fmt.Println(first.Endpoint, first.process.dir)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	testkit.Program(t, "weed")
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childVariable+"=1")
	child.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	_, err := child.StdinPipe()
	require.NoError(t, err)
	output, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	line, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	endpoint, dir, _ := strings.Cut(strings.TrimSpace(line), " ")
	require.DirExists(t, dir, line)
	address, err := url.Parse(endpoint)
	require.NoError(t, err)
	port, err := strconv.Atoi(address.Port())
	require.NoError(t, err)
	sockets := func() (found []string) {
		for i := range blockSize - 1 {
			matches, _ := filepath.Glob(fmt.Sprintf("/tmp/seaweedfs-*-%d.sock", port+i))
			found = append(found, matches...)
		}
		return found
	}
	require.NotEmpty(t, sockets())

	require.NoError(t, syscall.Kill(-child.Process.Pid, syscall.SIGKILL))
	require.Error(t, child.Wait())
	require.Eventually(t, func() bool {
		_, err := os.Stat(dir)
		return os.IsNotExist(err)
	}, 2*time.Minute, 20*time.Millisecond)
	assert.Empty(t, sockets())
	_, err = net.Dial("tcp", address.Host)
	assert.Error(t, err)
}

func TestAServerThatEndsAtOnceIsReportedWithItsLog(t *testing.T) {
	program := filepath.Join(t.TempDir(), "weed")
	require.NoError(t, os.WriteFile(program, []byte("#!/bin/sh\necho no such flag\nexit 2\n"), 0o755))
	_, err := Launch(program)
	assert.ErrorContains(t, err, "no such flag")
}
