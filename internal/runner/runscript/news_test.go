package runscript

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

// copies holds the parts of an answer that News does not.
type copies struct{ metrics, order, result, extra bytes.Buffer }

func (c *copies) query() Query {
	return Query{
		Metrics: Tail{To: &c.metrics}, Order: Tail{To: &c.order}, Result: &c.result, ResultLimit: 1 << 20,
		ReadExtra: func(from io.Reader) error {
			_, err := c.extra.ReadFrom(from)
			return err
		},
	}
}

func (r rig) news(query Query) News {
	r.Helper()
	script, read := query.Script(r.runDir)
	news, err := read(strings.NewReader(r.sh(script)))
	require.NoError(r, err)
	return news
}

// leave runs a command whose metrics, order and result are all content.
func (r rig) leave(content string) {
	r.write("content", content)
	r.start(Config{Command: `for to in "$GPUDEV_METRICS" "$GPUDEV_RESULT" ` + shell.Quote(r.runDir+"/"+string(Order)) + `; do cat content >"$to"; done`})
	require.Zero(r, r.code())
}

func TestNewsCarriesAnyBytes(t *testing.T) {
	var every []byte
	for i := range 256 {
		every = append(every, byte(i))
	}
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		for _, content := range []string{"", "\r", "\r\n", "--\r\n\r\n--", strings.Repeat(string(every), 1000)} {
			r, got := newRig(t, server), new(copies)
			r.leave(content)
			query := got.query()
			query.Check, query.Extra = `printf 'a b\n./c\n'`, "cat "+shell.Quote(r.work+"/content")
			assert.Equal(t, News{Status: r.status(), Changed: []string{"a b", "./c"}}, r.news(query))
			for _, part := range []*bytes.Buffer{&got.metrics, &got.order, &got.result, &got.extra} {
				assert.True(t, bytes.Equal([]byte(content), part.Bytes()), "%.20q became %.20q", content, part)
			}
		}
	})
}

func TestNewsGoesOnFromItsOffsetsAndKeepsToItsLimit(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		r := newRig(t, server)
		r.leave("0123456789")
		for _, c := range []struct {
			metrics, order, limit int64
			want                  string
		}{{1, 9, 3, "123456789 9 012"}, {10, 5000, 11, "  0123456789"}} {
			var got copies
			query := got.query()
			query.Metrics.Offset, query.Order.Offset, query.ResultLimit = c.metrics, c.order, c.limit
			r.news(query)
			assert.Equal(t, c.want, got.metrics.String()+" "+got.order.String()+" "+got.result.String())
		}
	})
}

func TestNewsTakesMissingFilesForEmpty(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		r, got := newRig(t, server), new(copies)
		assert.Equal(t, Absent, r.news(got.query()).State)
		r.start(Config{Command: `mkdir "$GPUDEV_RESULT"`})
		require.Zero(t, r.code())
		assert.Equal(t, Succeeded, r.news(got.query()).State)
		assert.Zero(t, got.metrics.Len()+got.order.Len()+got.result.Len())
	})
}

func TestNewsFailsWithAFileOrACheckThatDoes(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		for _, c := range []struct{ command, check string }{
			{command: `echo 1 >"$GPUDEV_METRICS"; chmod 0 "$GPUDEV_METRICS"`},
			{command: `echo 1 >"$GPUDEV_RESULT"; chmod 0 "$GPUDEV_RESULT"`},
			{command: "true", check: "false"},
		} {
			r, query := newRig(t, server), new(copies).query()
			r.start(Config{Command: c.command})
			require.Zero(t, r.code())
			query.Check = c.check
			script, read := query.Script(r.runDir)
			var answer bytes.Buffer
			require.Error(t, r.host.ControlTo(t.Context(), script, &answer), c)
			_, err := read(&answer)
			require.Error(t, err, c)
		}
	})
}

func TestNewsThatIsCutShortFailsAndCopiesNothingFalse(t *testing.T) {
	t.Parallel()
	const content = "one\r\n--two\r\n"
	r, got := newRig(t, sshd.Start(t, sshd.Config{})), new(copies)
	r.leave(content)
	query := got.query()
	query.Check, query.Extra = "echo changed", "printf last"
	script, read := query.Script(r.runDir)
	answer := r.sh(script)
	for length := range strings.LastIndex(answer, "last\r\n--") + len("last\r\n--") {
		*got = copies{}
		_, err := read(strings.NewReader(answer[:length]))
		require.Error(t, err, length)
		for _, part := range []*bytes.Buffer{&got.metrics, &got.order, &got.result} {
			require.True(t, strings.HasPrefix(content, part.String()), "%q, of %d bytes", part, length)
		}
	}
}

const leavesADaemon = `setsid sh -c 'echo $$ >daemon; while sleep 1; do :; done' >/dev/null 2>&1 & until [ -s daemon ]; do sleep 0.1; done`

func TestNewsEndsWhatIsLeftOnlyWhenAsked(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		// A stop that could not end a process leaves the stamp "swept" all the same.
		for _, before := range []string{":", "true >run/swept"} {
			r, query := newRig(t, server).tenant("messy"), new(copies).query()
			r.start(Config{Command: leavesADaemon})
			r.wait()
			r.sh("cd " + shell.Quote(r.runDir) + " && " + before)
			r.news(query)
			require.False(t, r.gone(r.read("daemon")))

			query.Sweep = true
			news := r.news(query)
			assert.True(t, r.gone(r.read("daemon")))
			assert.True(t, news.State == Succeeded && !news.Stuck, news)
		}
	})
}
