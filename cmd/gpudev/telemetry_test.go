//go:build linux || darwin

package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit/nvidia"
)

func TestTelemetryShowsTheRunsOwnGPUsAfterItsMetrics(t *testing.T) {
	u := newUser(t)
	tool := nvidia.Install(t, u.Home, "10|100|16384", "97|1536|16384")
	u.Env = append(u.Env, "CUDA_VISIBLE_DEVICES=1", "PATH="+tool.Dir+":"+os.Getenv("PATH"))
	u.ok("run", "--gpu", "t4", `echo '{"loss": 1}' >>"$GPUDEV_METRICS"; until [ -s "${GPUDEV_METRICS%/*}/gpu" ]; do sleep 0.1; done`)
	require.Regexp(t, `\nloss .*\nGPU 0 load % +\d+ +97 .*\nGPU 0 memory GiB +\d+ +1.5 .*\n$`, u.ok("telemetry").stdout)
	require.Equal(t, record{"name": "loss", "values": []any{1.0}}, u.records("telemetry")[0])
}

func TestTelemetrySaysWhichLinesItLeavesOut(t *testing.T) {
	u := newUser(t)
	u.ok("run", `printf '{"loss": 1}\nloss=2\n' >>"$GPUDEV_METRICS"`)
	require.Contains(t, u.ok("telemetry").stderr, "wrote 1 line to $GPUDEV_METRICS that could not be read, first at line 2")
}
