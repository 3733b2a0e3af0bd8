package gitrepo

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const (
	maxRefDepth = 5
	refPrefix   = "ref: "
)

// Head returns the commit that is checked out, or "" before the first one.
func (r *Repo) Head() (ID, error) {
	name := "HEAD"
	for range maxRefDepth {
		value, err := r.readRef(name)
		if err != nil || value == "" && name != "HEAD" {
			return "", err
		}
		target, isSymbolic := strings.CutPrefix(value, refPrefix)
		if !isSymbolic {
			return r.parseID(value)
		}
		if name = strings.TrimSpace(target); !filepath.IsLocal(name) {
			break
		}
	}
	return "", errs.Errorf("HEAD: %w", errMalformed)
}

func (r *Repo) parseID(text string) (ID, error) {
	id, err := hex.DecodeString(strings.TrimSpace(text))
	if err != nil || len(id) != r.idSize {
		return "", errMalformed
	}
	return ID(id), nil
}

func (id ID) String() string { return hex.EncodeToString([]byte(id)) }

// readRef returns a hash in hex, refPrefix and another ref's name, or "" if there is no such ref.
func (r *Repo) readRef(name string) (string, error) {
	dir := r.common
	if name == "HEAD" || strings.HasPrefix(name, "refs/worktree/") || strings.HasPrefix(name, "refs/bisect/") {
		dir = r.dir
	}
	if tables, err := readLine(filepath.Join(dir, "reftable", "tables.list")); err != nil {
		return "", err
	} else if tables != "" {
		return r.searchTables(filepath.Join(dir, "reftable"), strings.Fields(tables), name)
	}
	if value, err := readLine(filepath.Join(dir, name)); value != "" || err != nil {
		return value, err
	}
	if target, err := os.Readlink(filepath.Join(dir, name)); err == nil {
		return refPrefix + target, nil // core.preferSymlinkRefs, with a branch that is packed
	}
	packed, err := ReadFile(filepath.Join(r.common, "packed-refs"), maxLargeFile)
	before, _, found := strings.Cut(string(packed), " "+name+"\n")
	if !found {
		return "", err
	}
	return before[strings.LastIndexByte(before, '\n')+1:], nil
}

// searchTables reads a stack of reftables, where the newest that has the name decides.
func (r *Repo) searchTables(dir string, tables []string, name string) (string, error) {
	for _, table := range slices.Backward(tables) {
		data, err := ReadFile(filepath.Join(dir, table), maxLargeFile)
		if err != nil {
			return "", err
		}
		c := &cursor{rest: string(data)}
		value, found := r.searchTable(c, name)
		if c.failed {
			return "", errs.Errorf("%s: %w", table, errMalformed)
		} else if found {
			return value, nil
		}
	}
	return "", nil
}

func (r *Repo) searchTable(c *cursor, name string) (value string, found bool) {
	start := len(c.rest) // the first block's length counts the file's header
	switch c.take(5) {
	case "REFT\x01":
		c.take(19)
	case "REFT\x02":
		c.take(23)
	default:
		c.fail()
	}
	for c.take(1) == "r" {
		length := int(c.number(3))
		block := c.take(length - (start - len(c.rest)))
		restarts := int((&cursor{rest: block[max(len(block)-2, 0):]}).number(2))
		records := &cursor{rest: block}
		records.rest = records.take(len(block) - 2 - 3*restarts)
		for key := ""; records.rest != ""; {
			shared, lengthAndKind := records.offset(), records.offset()
			key = key[:min(shared, int64(len(key)))] + records.take(int(lengthAndKind>>3))
			records.offset() // when it was written
			switch kind := int(lengthAndKind & 7); kind {
			case 0: // deleted
				value = ""
			case 1, 2: // a hash, and for a tag that of its commit
				value = ID(records.take(r.idSize)).String()
				records.take((kind - 1) * r.idSize)
			default:
				value = refPrefix + records.take(int(records.offset()))
			}
			if key == name && !records.failed {
				return value, true
			}
		}
		if records.failed {
			c.fail()
		}
		c.rest = strings.TrimLeft(c.rest, "\x00")
		start = len(c.rest)
	}
	return "", false
}
