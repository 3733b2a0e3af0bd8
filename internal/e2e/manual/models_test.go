//go:build linux || darwin

package manual

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/newcomer"
	"github.com/gpudev-go/gpudev/internal/testkit/s3server"
)

var shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```")

// reader pastes the manual's commands into a shell.
type reader struct {
	*newcomer.User
	t      *testing.T
	folder string
}

func newReader(t *testing.T, program string, env ...string) reader {
	u := newcomer.New(t)
	u.Env = append(u.Env, "PATH="+filepath.Dir(program)+":"+os.Getenv("PATH"), "AWS_EC2_METADATA_DISABLED=true", "GPUDEV_NO_ATTENDANT=1")
	u.Env = append(u.Env, env...)
	return reader{u, t, t.TempDir()}
}

// paste returns the lines of stdout.
func (r reader) paste(script string) []string {
	r.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := r.Command("/bin/sh", "-ec", script)
	cmd.Dir, cmd.Stdout, cmd.Stderr = r.folder, &stdout, &stderr
	require.NoError(r.t, cmd.Run(), "%s%s", &stdout, &stderr)
	return strings.Split(strings.TrimSuffix(stdout.String(), "\n"), "\n")
}

func firstWords(lines []string) []string {
	words := make([]string, len(lines))
	for i, line := range lines {
		words[i], _, _ = strings.Cut(line, " ")
	}
	return words
}

func TestTheWalkThroughTrainsPublishesAndRanksTwoVersions(t *testing.T) {
	testkit.Program(t, "go")
	testkit.Program(t, "python3")
	program := filepath.Join(t.TempDir(), "gpudev")
	require.NoError(t, newcomer.BuildTo(program, filepath.Join(root, "cmd", "gpudev")))
	block := shellBlock.FindStringSubmatch(pages(t)[filepath.Join(root, "docs", "models.md")])
	require.NotNil(t, block)

	walk := func(r reader) {
		published, once, twice := "line@1 line@2", "line@1", "line@2 line@1"
		assert.Equal(r.t, strings.Fields(published+" "+once+" "+twice), firstWords(r.paste(block[1])))
		assert.Contains(r.t, r.paste("cat best/weights.json")[0], `"slope": 1.97`)
	}
	t.Run("with no bucket", func(t *testing.T) {
		t.Parallel()
		walk(newReader(t, program))
	})
	t.Run("with a bucket", func(t *testing.T) {
		t.Parallel()
		server := s3server.Start(t)
		env := append([]string{"GPUDEV_STORE=" + server.Location}, server.Env...)
		author := newReader(t, program, env...)
		walk(author)

		teammate := newReader(t, program, env...)
		teammate.paste("cp '" + author.folder + "'/*.py .")
		assert.Equal(t, []string{"line@2", "line@1"}, firstWords(teammate.paste("gpudev eval line@1 eval.py::run")), "the bucket has the versions and their scores")
	})
}
