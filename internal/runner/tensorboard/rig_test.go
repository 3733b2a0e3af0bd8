package tensorboard

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/gpudev-go/gpudev/internal/testkit"
)

const started = 1_700_000_000.5 // the stamp's time

func nested(number protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(parts...))
}

func varint(number protowire.Number, value int64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), uint64(value))
}

func float(number protowire.Number, value float32) []byte {
	return protowire.AppendFixed32(protowire.AppendTag(nil, number, protowire.Fixed32Type), math.Float32bits(value))
}

func double(number protowire.Number, value float64) []byte {
	return protowire.AppendFixed64(protowire.AppendTag(nil, number, protowire.Fixed64Type), math.Float64bits(value))
}

func record(event ...[]byte) []byte {
	data := slices.Concat(event...)
	out := binary.LittleEndian.AppendUint64(nil, uint64(len(data)))
	out = append(binary.LittleEndian.AppendUint32(out, checksum(out)), data...)
	return binary.LittleEndian.AppendUint32(out, checksum(data))
}

// opening is a file's first record, this many seconds after the stamp.
func opening(seconds float64) []byte {
	return record(double(1, started+seconds), nested(3, []byte("brain.Event:2")))
}

func summary(step int64, tag string, value ...[]byte) []byte {
	return slices.Concat(varint(2, step), nested(5, nested(1, nested(1, []byte(tag)), slices.Concat(value...))))
}

func point(step int64, tag string, value float32) []byte {
	return record(summary(step, tag, float(2, value)))
}

func image(size int) []byte { return record(summary(0, "image", nested(4, make([]byte, size)))) }

// loss is a point whose value is its step, and losses the lines for such points.
func loss(step int64) []byte { return point(step, "loss", float32(step)) }

func losses(steps ...int) string {
	var text strings.Builder
	for _, step := range steps {
		fmt.Fprintf(&text, `{"step":%d,"loss":%d}`+"\n", step, step)
	}
	return text.String()
}

// rig is a working folder, and a Follower of it.
type rig struct {
	*testing.T
	follower          *Follower
	dir, stamp, local string
	shell             string
	env               []string
	fetched           int // bytes
}

func newRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	root := t.TempDir()
	r := &rig{T: t, dir: filepath.Join(root, ".it's work"), stamp: filepath.Join(root, "started"), local: filepath.Join(t.TempDir(), "metrics")}
	r.follower, r.shell = NewFollower(r.local), testkit.Program(t, "sh")
	require.NoError(t, os.Mkdir(r.dir, 0o700))
	require.NoError(t, os.WriteFile(r.stamp, nil, 0o600))
	r.date(r.stamp, 0)
	return r
}

func onEachShell(t *testing.T, test func(*rig)) {
	t.Parallel()
	for _, name := range []string{"bash", "dash", "busybox"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.shell = testkit.Program(t, name)
			if name == "busybox" {
				tools := t.TempDir()
				for _, tool := range []string{"sh", "find", "stat", "dd"} {
					require.NoError(t, os.Symlink(r.shell, filepath.Join(tools, tool)))
				}
				r.shell, r.env = filepath.Join(tools, "sh"), []string{"PATH=" + tools}
			}
			test(r)
		})
	}
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

// date sets a file's time to this many seconds after the stamp.
func (r *rig) date(path string, seconds float64) {
	at := time.UnixMilli(int64((started + seconds) * 1000))
	require.NoError(r, os.Chtimes(path, at, at))
}

func (r *rig) add(name string, records ...[]byte) {
	r.Helper()
	require.NoError(r, os.MkdirAll(filepath.Dir(r.path(name)), 0o700))
	file, err := os.OpenFile(r.path(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(r, err)
	_, err = file.Write(slices.Concat(records...))
	require.NoError(r, err)
	require.NoError(r, file.Close())
}

func (r *rig) run(last bool) []byte {
	r.Helper()
	command := exec.CommandContext(r.Context(), r.shell, "-c", "(\n:\n"+r.follower.Script(r.dir, r.stamp, last)+")")
	command.Env = r.env
	output, err := command.CombinedOutput()
	require.NoError(r, err, "%s", output)
	r.fetched += len(output)
	return output
}

func (r *rig) round(last bool) (more bool) {
	r.Helper()
	more, err := r.follower.Read(bytes.NewReader(r.run(last)))
	require.NoError(r, err)
	return more
}

// drain reads all that there is, and returns the local file.
func (r *rig) drain() string {
	r.Helper()
	for rounds := 0; r.round(true); rounds++ {
		require.Less(r, rounds, 50, "it never ends")
	}
	text, _ := os.ReadFile(r.local)
	return string(text)
}
