package snapshot

import (
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"os"

	"github.com/gpudev-go/gpudev/internal/project"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/store"
)

// cache is the last reading of one folder: its summary, and then each file's version.
// Losing it costs only time, so its errors are dropped.
type cache struct{ path string }

// summary holds for as long as the listing stays the same.
type summary struct {
	Listing  store.Hash
	ID       string
	Tree     store.Hash
	Findings findings
}

// key stands for a file with one stamp.
type key [16]byte

func keyOf(file *project.File) key {
	sum := sha256.Sum256(appendStamp(nil, file))
	return key(sum[:])
}

func (c cache) summary() summary {
	whole, _ := c.load(false)
	return whole
}

func (c cache) versions() map[key]version {
	_, known := c.load(true)
	return known
}

func (c cache) load(withVersions bool) (whole summary, known map[key]version) {
	file, err := os.Open(c.path)
	if err != nil {
		return summary{}, nil
	}
	defer func() { _ = file.Close() }()
	values := gob.NewDecoder(file)
	if values.Decode(&whole) != nil || withVersions && values.Decode(&known) != nil {
		return summary{}, nil
	}
	return whole, known
}

func (c cache) save(whole summary, known map[key]version) {
	var text bytes.Buffer
	if values := gob.NewEncoder(&text); values.Encode(whole) == nil && values.Encode(known) == nil {
		_ = state.WriteFile(c.path, text.Bytes())
	}
}
