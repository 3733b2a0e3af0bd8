package staging

import (
	"bytes"
	"compress/zlib"
	"context"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner/mask"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/store/blob"
	"github.com/gpudev-go/gpudev/internal/store/direct"
)

var (
	//go:embed python/leftovers.py
	leftoversSource string
	//go:embed python/stager.py
	stagerSource string
)

// validFor is the most that S3 allows. A run's deadline can move, and no client may be there to renew a URL.
const validFor = 7 * 24 * time.Hour

// Request says what a machine is to send. Paths are from the working folder.
type Request struct {
	Marker  Marker
	Outputs []Output // one for each of the marker's
	Private string   // a folder that is no part of any output
	Secrets []string
	Rescue  Rescue
	// ResultLimit is the size of the largest result that is sent.
	ResultLimit int64
}

// Output is a file or folder, or with a Pattern what matches that under the folder.
type Output struct {
	Path    []byte `json:"path"`
	Pattern []byte `json:"pattern"`
}

// Rescue bounds what is sent in place of a missing output. Beyond it, nothing is confirmed.
type Rescue struct {
	Exclude []string `json:"not_rescued"` // .gitignore lines for folders, of one name each
	Files   int      `json:"rescued_files"`
	Size    int64    `json:"rescued_size"`
}

// order is stager.py's Order. No list in it may be nil.
type order struct {
	Rescue
	Slots         []string      `json:"slots"`
	Manifest      string        `json:"manifest"`
	Outputs       []Output      `json:"outputs"`
	Checkpoint    []byte        `json:"checkpoint"`
	Private       []byte        `json:"private"`
	TextMasks     mask.Patterns `json:"text_masks"`
	JSONMasks     mask.Patterns `json:"json_masks"`
	Status        string        `json:"status"`
	ResultLimit   int64         `json:"result_limit"`
	ManifestLimit int64         `json:"manifest_limit"`
}

// Offer marks the area, and returns a runscript.Config.Staging that can write to it until a time. That holds secrets.
func (a Area) Offer(ctx context.Context, bucket blob.Presigner, request Request) (program string, until time.Time, _ error) {
	// JSON would mend it, and a client would then drop what was sent under the real name.
	for _, name := range append([]string{request.Marker.Checkpoint}, request.Marker.Outputs...) {
		if !utf8.ValidString(name) {
			return "", until, errs.Invalid("the name %.200q is not UTF-8", name)
		}
	}
	if err := a.mark(ctx, request.Marker); err != nil {
		return "", until, err
	}
	urls, until, err := direct.PresignSlots(ctx, bucket, append(a.slots(), a.manifest()), validFor)
	if err != nil {
		return "", until, err
	}
	request.Rescue.Exclude = append([]string{}, request.Rescue.Exclude...)
	program, err = programOf(order{
		Rescue: request.Rescue, Slots: urls[:slots], Manifest: urls[slots], Outputs: append([]Output{}, request.Outputs...),
		Checkpoint: []byte(request.Marker.Checkpoint), Private: []byte(request.Private),
		TextMasks: append(mask.Patterns{}, mask.ForText(request.Secrets)...), JSONMasks: append(mask.Patterns{}, mask.ForJSON(request.Secrets)...),
		Status: runscript.PrintStatus("."), ResultLimit: request.ResultLimit, ManifestLimit: maxManifestSize,
	})
	return program, until, err
}

// programOf packs it all, since the URLs differ little and a shell reads its request byte by byte.
func programOf(what order) (string, error) {
	var packed bytes.Buffer
	packer := zlib.NewWriter(&packed)
	err := json.NewEncoder(packer).Encode(struct {
		Program string `json:"program"`
		Order   order  `json:"order"`
	}{direct.Load(direct.Module{"leftovers", leftoversSource}, direct.Module{"stager", stagerSource}) + `.main(p["order"])`, what})
	err = errors.Join(err, packer.Close())
	const unpack = `import base64, json, zlib; p = json.loads(zlib.decompress(base64.b64decode("%s")).decode()); exec(p["program"])`
	return fmt.Sprintf(unpack, base64.StdEncoding.EncodeToString(packed.Bytes())), err
}
