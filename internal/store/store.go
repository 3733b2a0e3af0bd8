// Package store keeps files in the state folder by the SHA-256 of their content.
//
//	store/objects/<2 digits>/<62 digits>   a file's content, or a Tree
//	store/pins/<hash>.<random>             locked by a process that needs that tree
//	store/cache/, store/tmp/               may be deleted at any time that no Writer is open
//	store/lock                             shared by Writers, and exclusive during Prune
package store

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// Hash names an object. In JSON it is in hex.
type Hash [sha256.Size]byte

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// MarshalText implements encoding.TextMarshaler.
func (h Hash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *Hash) UnmarshalText(text []byte) error {
	if len(text) != 2*len(h) {
		return errs.Errorf("%.80q is not a hash", text)
	}
	_, err := hex.Decode(h[:], text)
	return err
}

// ErrDamaged says that an object is missing, or no longer has its content.
var ErrDamaged = errors.New("is missing or damaged")

// Store is the objects of one state folder.
type Store struct{ dir string }

// Open touches nothing.
func Open(stateDir string) Store { return Store{filepath.Join(stateDir, "store")} }

// Path is where an object lies.
func (s Store) Path(hash Hash) string {
	name := hash.String()
	return filepath.Join(s.dir, "objects", name[:2], name[2:])
}

// CachePath names a file for what can be worked out again.
func (s Store) CachePath(key string) string {
	return filepath.Join(s.dir, "cache", Hash(sha256.Sum256([]byte(key))).String()[:32])
}

// Has reports whether an object is there, and does not read it.
func (s Store) Has(hash Hash) bool {
	_, err := os.Stat(s.Path(hash))
	return err == nil
}

// Intact reports whether an object is there, with its content.
func (s Store) Intact(hash Hash) bool {
	file, err := os.Open(s.Path(hash))
	if err != nil {
		return false
	}
	found, err := Sum(file)
	return errors.Join(err, file.Close()) == nil && found == hash
}

// Sum names a content.
func Sum(content io.Reader) (Hash, error) {
	sum := sha256.New()
	_, err := io.Copy(sum, content)
	return Hash(sum.Sum(nil)), err
}

// Read returns a small object.
func (s Store) Read(hash Hash) ([]byte, error) {
	data, err := os.ReadFile(s.Path(hash))
	if errors.Is(err, os.ErrNotExist) || err == nil && sha256.Sum256(data) != hash {
		return nil, errs.Errorf("%s %w", s.Path(hash), ErrDamaged)
	}
	return data, err
}
