package logtail

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func emptyLog(t *testing.T) Log {
	dir := t.TempDir()
	return Log{
		Stdout: filepath.Join(dir, "stdout"), Stderr: filepath.Join(dir, "stderr"),
		Attempts: []Attempt{{Order: filepath.Join(dir, "order")}},
	}
}

func add(t require.TestingT, path, text string) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	require.NoError(t, err)
	_, err = file.WriteString(text)
	require.NoError(t, err)
	require.NoError(t, file.Close())
}

func readFrom(t require.TestingT, log Log, offset Offset) string {
	var out strings.Builder
	require.NoError(t, (&Reader{Stdout: &out, Stderr: &out, Offset: offset}).Copy(log, true))
	return out.String()
}

func TestAnyLogAndItsTailComeInTheOrderOfWriting(t *testing.T) {
	chunk := rapid.SampledFrom([]string{"", "\n", "a", "b\n", "c\nd", "\n\ne\n", strings.Repeat("f", blockSize) + "\ng"})
	rapid.Check(t, func(r *rapid.T) {
		log, whole := emptyLog(t), ""
		log.Attempts = nil
		for n := range rapid.IntRange(0, 3).Draw(r, "attempts") {
			attempt := Attempt{Order: fmt.Sprint(log.Stdout, ".order", n), Start: log.size()}
			log.Attempts = append(log.Attempts, attempt)
			turns := rapid.SliceOfN(chunk, 0, 6).Draw(r, "turns")
			for i, text := range turns {
				path := []string{log.Stdout, log.Stderr}[i%2]
				add(r, path, text)
				whole += text
				line := fmt.Sprintln([]string{"out", "err"}[i%2], Size(path)-*attempt.Start.of(stream(i % 2)))
				if i == len(turns)-1 {
					line = line[:rapid.IntRange(0, len(line)).Draw(r, "cut")]
				}
				add(r, attempt.Order, line)
			}
		}
		require.Equal(r, whole, readFrom(r, log, Offset{}))

		n, lines := rapid.IntRange(0, 12).Draw(r, "lines"), slices.Collect(strings.Lines(whole))
		offset, err := log.Tail(n)
		require.NoError(r, err)
		require.Equal(r, strings.Join(lines[max(len(lines)-n, 0):], ""), readFrom(r, log, offset))
	})
}

func TestALiveLogWaitsForNamedBytesButNotForItsOrder(t *testing.T) {
	log := emptyLog(t)
	var out strings.Builder
	reader := Reader{Stdout: &out, Stderr: &out}
	step := func(path, text, want string) {
		t.Helper()
		add(t, path, text)
		require.NoError(t, reader.Copy(log, false))
		require.Equal(t, want, out.String())
	}
	order := log.Attempts[0].Order
	step(log.Stdout, "a", "a")
	step(log.Stderr, "B", "aB")
	step(order, "out 1\nerr 1\nout", "aB")
	step(order, " 3\nerr 2\nout 9\n", "aB")
	step(log.Stderr, "EG", "aB")
	step(log.Stdout, "c", "aBc")
	step(log.Stdout, "df", "aBcdEf")
	assert.Equal(t, "aBcdEfG", readFrom(t, log, Offset{}))

	log.Attempts = append(log.Attempts, Attempt{Start: log.size()})
	step(log.Stdout, "h", "aBcdEfGh")
	assert.Equal(t, log.size(), reader.Offset)
}

func TestAttemptsWithNoUsableOrderGiveStdoutFirst(t *testing.T) {
	log := emptyLog(t)
	add(t, log.Stdout, "a\nc\n")
	add(t, log.Stderr, "B\nD\n")
	add(t, log.Attempts[0].Order, "\nout \nerr -1\nerr 99999999999999999999\n"+strings.Repeat("\x00", 3*blockSize)+"\n")
	log.Attempts = append(log.Attempts, Attempt{Start: Offset{2, 2}})
	assert.Equal(t, "a\nB\nc\nD\n", readFrom(t, log, Offset{}))
	assert.Empty(t, readFrom(t, log, Offset{99, 99}))
	offset, err := log.Tail(3)
	require.NoError(t, err)
	assert.Equal(t, Offset{2, 0}, offset)
}

func TestATailCrossesBlocksOfALongOrder(t *testing.T) {
	const pairs = 5000
	log := emptyLog(t)
	var order strings.Builder
	for i := 1; i <= pairs; i++ {
		fmt.Fprintf(&order, "out %d\nerr %[1]d\n", 2*i)
	}
	add(t, log.Stdout, strings.Repeat("a\n", pairs))
	add(t, log.Stderr, strings.Repeat("B\n", pairs))
	add(t, log.Attempts[0].Order, order.String())
	offset, err := log.Tail(2*pairs - 3)
	require.NoError(t, err)
	assert.Equal(t, Offset{4, 2}, offset)
}

func TestASkippedStreamAdvancesAndHoldsUpNothing(t *testing.T) {
	log := emptyLog(t)
	add(t, log.Stdout, "a")
	add(t, log.Stderr, "BC")
	add(t, log.Attempts[0].Order, "out 0\nerr 1\nout 5\n")
	var out strings.Builder
	for _, reader := range []Reader{{Stderr: &out}, {Stdout: &out}} {
		require.NoError(t, reader.Copy(log, false))
		assert.Equal(t, Offset{1, 2}, reader.Offset)
	}
	assert.Equal(t, "BCa", out.String())
}

func TestAWritersFailureIsRepeated(t *testing.T) {
	log := emptyLog(t)
	add(t, log.Stdout, "a")
	add(t, log.Stderr, "B")
	_, closed := io.Pipe()
	require.NoError(t, closed.Close())
	var out strings.Builder
	reader := Reader{Stdout: closed, Stderr: &out}
	require.ErrorIs(t, reader.Copy(log, false), io.ErrClosedPipe)
	reader.Stdout = &out
	require.ErrorIs(t, reader.Copy(log, true), io.ErrClosedPipe)
	assert.Empty(t, out.String())
	assert.Zero(t, reader.Offset)
}

func TestATailCountsEachRedrawOfAProgressBar(t *testing.T) {
	log := emptyLog(t)
	add(t, log.Stdout, "start\n\r10%\r50%\r100%\r\ndone\r\n")
	for lines, want := range map[int]string{1: "done\r\n", 2: "100%\r\ndone\r\n", 3: "50%\r100%\r\ndone\r\n"} {
		offset, err := log.Tail(lines)
		require.NoError(t, err)
		assert.Equal(t, want, readFrom(t, log, offset))
	}
}
