package scale

import (
	"archive/zip"
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/history"
)

const (
	root, lastRelease = "../../..", "802ea20"
	manyRuns          = 10_000
	firstOverview     = "first-overview"
)

func build(b *testing.B, source string) (program string) {
	program = filepath.Join(b.TempDir(), "gpudev.exe")
	output, err := exec.Command(testkit.Program(b, "go"), "build", "-C", source, "-o", program, "./cmd/gpudev").CombinedOutput()
	require.NoError(b, err, "%s", output)
	return program
}

func buildRelease(b *testing.B) (program string) {
	archive, err := exec.Command(testkit.Program(b, "git"), "-C", root, "archive", "--format=zip", "-0", lastRelease).Output()
	if err != nil {
		testkit.Skip(b, "needs a git clone that has commit "+lastRelease)
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	require.NoError(b, err)
	source := b.TempDir()
	require.NoError(b, os.CopyFS(source, files))
	return build(b, source)
}

// forgetUsage has the next report read every run and journal entry, as the first after an upgrade does.
func forgetUsage(b *testing.B, stateDir string) {
	require.NoError(b, os.RemoveAll(filepath.Join(stateDir, "usage")))
}

// BenchmarkCommand times whole processes.
func BenchmarkCommand(b *testing.B) {
	stateDir, made := fill(b, manyRuns)
	current := build(b, root)
	measure := func(b *testing.B, program, stateDir, line string, prepare func(), shows string, times int) {
		var cpu time.Duration
		for b.Loop() {
			b.StopTimer()
			prepare()
			var stdout, stderr bytes.Buffer
			cmd := exec.Command(program, strings.Fields(line)...)
			cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "GPUDEV_STATE_DIR="+stateDir, "GPUDEV_NO_ATTENDANT=1"), &stdout, &stderr
			b.StartTimer()
			require.NoError(b, cmd.Run(), "%s", &stderr)
			require.Equal(b, times, strings.Count(stdout.String(), shows), "%q in %.500s", shows, &stdout)
			cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(1000*b.Elapsed().Seconds()/float64(b.N), "ms")
		b.ReportMetric(float64(cpu.Milliseconds())/float64(b.N), "cpu-ms")
	}

	b.Run("format-1", func(b *testing.B) {
		stateDir := b.TempDir()
		made, err := history.FillOld(stateDir, manyRuns)
		require.NoError(b, err)
		b.Run("runs-of-"+lastRelease, func(b *testing.B) {
			downgrade := func() { require.NoError(b, os.WriteFile(filepath.Join(stateDir, "format"), []byte("1"), 0o600)) }
			measure(b, buildRelease(b), stateDir, "runs", downgrade, "\nrun-", manyRuns)
		})
		b.Run("runs", func(b *testing.B) { measure(b, current, stateDir, "runs", func() {}, "\nrun-", manyRuns) })
		b.Run("sweeps", func(b *testing.B) { measure(b, current, stateDir, "sweeps", func() {}, " loss 0.", made.Sweeps) })
	})
	b.Run("first-usage", func(b *testing.B) {
		measure(b, current, stateDir, "usage --by provider", func() { forgetUsage(b, stateDir) }, made.Spent.String(), 1)
	})
	for _, c := range []struct {
		name, line, shows string
		times             int
	}{
		{"usage", "usage --by provider", made.Spent.String(), 1},
		{"usage-by-run", "usage --by run", "run-", manyRuns},
		{"runs", "runs", "\nrun-", manyRuns},
		{"runs-as-json", "runs --json", `"id"`, manyRuns},
		{"by-name", "logs " + made.RunName, "step 0 of", 1},
		{"sweeps", "sweeps", " ended ", made.Sweeps},
		{"sweep-of-1000", "sweeps show " + made.BigSweep, "\ntrial-", manyRuns / 10},
	} {
		b.Run(c.name, func(b *testing.B) { measure(b, current, stateDir, c.line, func() {}, c.shows, c.times) })
	}
}

// BenchmarkRoute times the dashboard's replies: cold from a new client, and warm as a page's next poll.
func BenchmarkRoute(b *testing.B) {
	stateDir, made := fill(b, manyRuns)
	long, err := history.AddLongRun(stateDir, 1_000_000)
	require.NoError(b, err)
	big, small := made.BigSweep, made.Sweep
	get(b, newClient(b, stateDir).Dashboard(), "usage") // only firstOverview starts without a history of spend
	for _, route := range []struct{ name, path, shows string }{
		{firstOverview, "overview", long},
		{"overview", "overview", long},
		{"runs", "runs", long},
		{"search", "runs?q=lion&sort=name", "lion"},
		{"run", "runs/" + made.Run, made.RunName},
		{"log", "runs/" + made.Run + "/log", "step 0 of"},
		{"gpu", "runs/" + made.Run + "/gpu", "{"},
		{"outputs", "runs/" + made.Run + "/outputs", "{"},
		{"curves", "curves?runs=" + made.Run, "eval.accuracy"},
		{"run-of-a-million-points", "runs/" + long, long},
		{"a-million-points", "curves?runs=" + long, fmt.Sprintf(",%d,", history.Spike)},
		{"sweeps", "sweeps", made.Sweep},
		{"sweep-of-40", "sweep?key=" + small, "trial-40"},
		{"sweep-of-1000", "sweep?key=" + big, "trial-1000"},
		{"curves-of-1000", "curves?sweep=" + big, "trial-1000"},
		{"models", "models", "{"},
		{"usage", "usage?days=90", "{"},
		{"usage-by-run", "usage?by=run&days=90", "run-"},
	} {
		b.Run(route.name, func(b *testing.B) {
			var cold, warm time.Duration
			for b.Loop() {
				if route.name == firstOverview {
					forgetUsage(b, stateDir)
				}
				client := newClient(b, stateDir)
				page := client.Dashboard()
				for _, sum := range []*time.Duration{&cold, &warm} {
					start := time.Now()
					body := get(b, page, route.path)
					*sum += time.Since(start)
					require.True(b, strings.Contains(body, route.shows), "%q is not in %.500s", route.shows, body)
				}
				require.NoError(b, client.Close())
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(1000*cold.Seconds()/float64(b.N), "cold-ms")
			b.ReportMetric(1000*warm.Seconds()/float64(b.N), "warm-ms")
		})
	}
}

func get(b *testing.B, page *gpudev.Dashboard, route string) (body string) {
	reply := httptest.NewRecorder()
	page.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "http://127.0.0.1"+page.Path()+"api/"+route, nil))
	body = reply.Body.String()
	require.Equal(b, http.StatusOK, reply.Code, "%.500s", body)
	return body
}
