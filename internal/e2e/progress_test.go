package e2e

import (
	"bufio"
	"errors"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

// playTransfer reports 100 MB that take 25 seconds.
func playTransfer(show func(gpudev.Event), path string) {
	start := time.Now()
	for second := range 26 {
		elapsed := time.Duration(second) * time.Second
		event := gpudev.Event{
			Time: start.Add(elapsed), Elapsed: elapsed, Kind: gpudev.EventTransfer, SandboxID: "a1b2c3d4",
			Path: path, Bytes: int64(second) * 4e6, TotalBytes: 100e6,
		}
		if second == 25 {
			event.Done, event.Message = true, "Uploaded"
		}
		show(event)
	}
}

func TestProgressWritesALineForEachEvent(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	show := gpudev.Progress(&out)
	show(gpudev.Event{Kind: gpudev.EventReady, SandboxID: "a1", Elapsed: 18200 * time.Millisecond, Message: "Ready — 4× H100"})
	show(gpudev.Event{Kind: gpudev.EventDisk, Message: "Cloned a → b (3.2s)"})
	show(gpudev.Event{Kind: gpudev.EventWarning, SandboxID: "a1", SandboxName: "train", Elapsed: 90 * time.Second, Message: "two\nlines\x1b[2J"})
	assert.Equal(t, "[18.2s] ✓ Ready — 4× H100\n✓ Cloned a → b (3.2s)\n[1m 30s] ! two lines [2J (train)\n", out.String())
}

func TestProgressOnAPipeWritesAPlainLineEveryTenSeconds(t *testing.T) {
	t.Parallel()
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	playTransfer(gpudev.Progress(writer), "model.bin")
	require.NoError(t, writer.Close())
	out, err := io.ReadAll(reader)
	require.NoError(t, errors.Join(err, reader.Close()))
	assert.Equal(t, `[10.0s] model.bin: 40.0 MB of 100.0 MB, 4.0 MB/s, 15.0s left
[20.0s] model.bin: 80.0 MB of 100.0 MB, 4.0 MB/s, 5.0s left
[25.0s] Uploaded
`, string(out))
}

func TestProgressRateForgetsWhatWasResumed(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	show, start := gpudev.Progress(&out), time.Now()
	for second := range int64(11) {
		show(gpudev.Event{
			Time: start.Add(time.Duration(second) * time.Second), Kind: gpudev.EventTransfer, Path: "model.bin",
			Bytes: min(second, 1)*900e6 + second*1e6, TotalBytes: 950e6,
		})
	}
	assert.Equal(t, "model.bin: 910.0 MB of 950.0 MB, 1.0 MB/s, 40.0s left\n", out.String())
}

func TestProgressOnATerminalRedrawsABarThatFits(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs a pseudo-terminal")
	}
	draw := func() string {
		screen, terminal, err := pty.Open()
		require.NoError(t, err)
		defer func() { _, _ = screen.Close(), terminal.Close() }()
		require.NoError(t, pty.Setsize(terminal, &pty.Winsize{Rows: 24, Cols: 80}))
		played := inBackground(func() error {
			playTransfer(gpudev.Progress(terminal), strings.Repeat("long/", 40))
			return nil
		})
		var out string
		for lines := bufio.NewReader(screen); !strings.Contains(out, "Uploaded"); {
			line, err := lines.ReadString('\n')
			require.NoError(t, err)
			out += line
		}
		require.NoError(t, played())
		return out
	}

	t.Setenv("TERM", "xterm")
	frames := strings.Split(draw(), "\r\x1b[K")[1:]
	require.Len(t, frames, 25)
	assert.Contains(t, frames[9], "████████░░░░░░░░░░░░ 40.0 MB of 100.0 MB, 4.0 MB/s, 15.0s left  long/")
	for _, frame := range frames[:24] {
		assert.Equal(t, 79, utf8.RuneCountInString(frame))
	}
	assert.Equal(t, "[25.0s] Uploaded\r\n", frames[24])

	t.Setenv("TERM", "dumb")
	assert.NotContains(t, draw(), "\x1b")
}
