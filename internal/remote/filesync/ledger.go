package filesync

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const ledgerLife = 14 * 24 * time.Hour

// mark stands for one pair of files, exactly as they were when they held the same bytes.
type mark [16]byte

func fingerprint(path string, source, copied stamp) mark {
	text := make([]byte, 0, 256)
	for _, s := range []stamp{source, copied} {
		for _, n := range []uint64{uint64(s.size), uint64(s.mtime), uint64(s.ctime), s.inode} {
			text = binary.LittleEndian.AppendUint64(text, n)
		}
	}
	sum := sha256.Sum256(append(text, path...))
	return mark(sum[:])
}

// ledger remembers pairs of files that are equal, so that they need no hashing
// while neither's stamp changes. Equal sizes and times alone prove nothing: two
// files from one checkout often have both.
//
// It is only a cache. A lost or half-written file costs time and no more, so
// its errors are dropped, and it needs no lock between processes.
type ledger struct {
	file string // "": it lasts for one call

	mu    sync.Mutex
	marks map[mark]bool // true: seen by this call
	added bool
}

func (s *Syncer) openLedger(key ...string) *ledger {
	l := &ledger{marks: map[mark]bool{}}
	if s.config.LedgerDir == "" || len(key) == 0 {
		return l
	}
	s.pruneLedger.Do(func() {
		files, _ := os.ReadDir(s.config.LedgerDir)
		for _, file := range files {
			if info, err := file.Info(); err == nil && time.Since(info.ModTime()) > ledgerLife {
				_ = os.Remove(filepath.Join(s.config.LedgerDir, file.Name()))
			}
		}
	})
	l.file = s.ledgerFile(key...)
	data, _ := os.ReadFile(l.file)
	l.marks = make(map[mark]bool, len(data)/len(mark{}))
	for record := range slices.Chunk(data, len(mark{})) {
		if len(record) == len(mark{}) {
			l.marks[mark(record)] = false
		}
	}
	return l
}

func (s *Syncer) ledgerFile(key ...string) string {
	name := sha256.Sum256([]byte(s.config.Machine + "\x00" + strings.Join(key, "\x00")))
	return filepath.Join(s.config.LedgerDir, hex.EncodeToString(name[:16]))
}

func (l *ledger) has(path string, source, copied stamp) bool {
	m := fingerprint(path, source, copied)
	l.mu.Lock()
	defer l.mu.Unlock()
	_, known := l.marks[m]
	if known {
		l.marks[m] = true
	}
	return known
}

// add ignores stamps without a ctime, which a changed file can keep.
func (l *ledger) add(path string, source, copied stamp) {
	if source.ctime == 0 || copied.ctime == 0 {
		return
	}
	m := fingerprint(path, source, copied)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.marks[m], l.added = true, true
}

func (l *ledger) save() {
	if l == nil || l.file == "" || !l.added {
		return
	}
	var data []byte
	for m, seen := range l.marks {
		if seen {
			data = append(data, m[:]...)
		}
	}
	if os.MkdirAll(filepath.Dir(l.file), 0o700) == nil {
		_ = os.WriteFile(l.file, data, 0o600)
	}
}
