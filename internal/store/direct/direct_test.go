package direct_test

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
	"github.com/gpudev-go/gpudev/internal/store/blob"
	"github.com/gpudev-go/gpudev/internal/store/direct"
)

const end = `{"end":{}}` + "\n"

func hash(text string) store.Hash { return sha256.Sum256([]byte(text)) }

func object(slot int, pieces ...string) string {
	for i, piece := range pieces {
		pieces[i] = fmt.Sprintf(`{"hash":"%v","size":%d}`, hash(piece), len(piece))
	}
	return fmt.Sprintf(`{"object":{"slot":%d,"pieces":[%s]}}`+"\n", slot, strings.Join(pieces, ","))
}

func file(path string, size int, piece string) string {
	const format = `{"file":{"path":%q,"mode":2541,"size":%d,"mtime":7,"hashes":["%v"]}}` + "\n"
	return fmt.Sprintf(format, base64.StdEncoding.EncodeToString([]byte(path)), size, hash(piece))
}

func TestAReportsPiecesAreFoundInItsSlots(t *testing.T) {
	old := store.Piece{Object: "zero", Size: 3, Hash: hash("old")}
	text := object(0, "old") + object(1, "first", "new") + file("sub/\xff", 3, "new") + file("b", 3, "old") + `{"changed":"Yw=="}` + "\n" + end
	report, err := direct.ParseReport([]byte(text), []string{"zero", "one"})
	require.NoError(t, err)
	fresh := store.Piece{Object: "one", Offset: 5, Size: 3, Hash: hash("new")}
	assert.Equal(t, direct.Report{Changed: []string{"c"}, Tree: store.Tree{
		{Path: "b", Mode: 0o755, Size: 3, ModTime: 7, Content: old.Hash, Pieces: []store.Piece{old}},
		{Path: "sub", Mode: fs.ModeDir | 0o755},
		{Path: "sub/\xff", Mode: 0o755, Size: 3, ModTime: 7, Content: fresh.Hash, Pieces: []store.Piece{fresh}},
	}}, report)
}

func TestAReportThatIsNotWholeAndSoundIsRefused(t *testing.T) {
	sent := object(0, "new")
	for name, text := range map[string]string{
		"empty":                "",
		"no end":               sent + file("a", 3, "new"),
		"not JSON":             "Traceback\n" + end,
		"another slot":         object(1, "new") + end,
		"a negative slot":      object(-1, "new") + end,
		"a slot twice":         sent + sent + end,
		"an empty piece":       object(0, "") + end,
		"a piece not sent":     sent + file("a", 3, "old") + end,
		"too small":            sent + file("a", 2, "new") + end,
		"too large":            sent + file("a", 4, "new") + end,
		"above the folder":     sent + file("../a", 3, "new") + end,
		"absolute":             sent + file("/a", 3, "new") + end,
		"a path twice":         sent + file("a", 3, "new") + file("a", 3, "new") + end,
		"a file inside a file": sent + file("a", 3, "new") + file("a/b/c", 3, "new") + end,
	} {
		_, err := direct.ParseReport([]byte(text), []string{"zero"})
		assert.ErrorContains(t, err, "report is not valid", name)
	}
}

// pretendBucket gives URLs that nothing uses, and fills each slot itself.
type pretendBucket struct{ blob.Store }

func (pretendBucket) PresignGet(context.Context, string, time.Duration) (string, time.Time, error) {
	return "unused", time.Time{}, nil
}

func (b pretendBucket) PresignPut(ctx context.Context, key string, _ time.Duration) (string, time.Time, error) {
	return "unused", time.Time{}, b.Put(ctx, key, []byte("new"))
}

// answer is a machine that says this, whatever it is asked.
type answer string

func (answer) Locate(_ context.Context, path string) (string, error) { return path, nil }

func (a answer) Pipe(_ context.Context, _ []string, _ io.Reader, stdout io.Writer) error {
	_, err := io.WriteString(stdout, "Welcome\n"+`{"ready":true}`+"\n"+string(a))
	return err
}

func put(t *testing.T, says string) (direct.Report, error) {
	artifacts := artifact.New(t.TempDir(), "s3://bucket", pretendBucket{blob.NewFolder(t.TempDir())})
	upload, err := artifacts.Begin(t.Context(), artifact.Name{Kind: artifact.Storage, Name: "data"}, "")
	require.NoError(t, err)
	defer upload.Close()
	files := []direct.File{{Path: "a", Mode: 0o600, Size: 3, ModTime: 1}}
	return direct.NewLink(answer(says)).Put(t.Context(), artifacts, upload, direct.Put{Dir: "out", Files: files})
}

func TestAMachineMustReportJustTheFilesThatItWasAskedFor(t *testing.T) {
	report, err := put(t, object(0, "new")+file("a", 3, "new")+end)
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o600), report.Tree[0].Mode)

	for name, says := range map[string]string{
		"none":            end,
		"another":         object(0, "new") + file("b", 3, "new") + end,
		"another size":    object(0, "ne") + file("a", 2, "ne") + end,
		"another changed": `{"changed":"Yw=="}` + "\n" + end,
		"more bytes":      object(0, "new", "more") + file("a", 3, "new") + end,
	} {
		_, err := put(t, says)
		assert.ErrorContains(t, err, "report is not valid", name)
	}
}

func TestNoURLInAMachinesWordsReachesAnError(t *testing.T) {
	_, err := put(t, `{"failure":{"kind":"file","text":"https://bucket/key?X-Amz-Signature=secret"}}`+"\n")
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "secret")

	_, err = put(t, `{"failure":{"kind":"file","text":"Input/output error","path":"YQ=="}}`+"\n")
	assert.EqualError(t, err, `"a": Input/output error`)
}

func TestAScriptThatKeepsDyingMakesTheMachineUnusable(t *testing.T) {
	_, err := put(t, `{"done":`)
	assert.ErrorAs(t, err, new(*direct.UnusableError))
}

func TestTheScriptCutsFilesAsTheStoreDoes(t *testing.T) {
	assert.Contains(t, direct.Load(), fmt.Sprintf(`\nPIECE_SIZE = %d \u003c\u003c 20 `, store.PieceSize>>20))
}
