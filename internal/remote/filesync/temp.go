package filesync

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"regexp"
	"strings"
)

// A temporary file lies beside its final name, so that a rename is atomic. Its
// own name says which file it is for, of which version of the source, and which attempt writes it.
const tempPrefix = ".gpudev-"

var tempPattern = regexp.MustCompile(`^\.gpudev-([0-9a-f]{8})-([0-9a-f]{8})-([0-9a-f]{8})\.part$`)

type tempName struct{ file, version, token string }

func newToken() string { return fmt.Sprintf("%08x", rand.Uint32()) }

func tag(text string) string {
	return hex.EncodeToString(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE([]byte(text))))
}

func tempFor(path string, source stamp, token string) tempName {
	_, name := split(path)
	source.ctime = 0 // a pin changes it, and what is kept of a partial copy is checked by hash
	sum := fingerprint(name, source, stamp{})
	return tempName{tag(name), hex.EncodeToString(sum[:4]), token}
}

func (t tempName) beside(path string) string {
	return join(parent(path), tempPrefix+t.file+"-"+t.version+"-"+t.token+".part")
}

func parseTemp(path string) (tempName, bool) {
	_, name := split(path)
	if strings.HasPrefix(name, tempPrefix) {
		if parts := tempPattern.FindStringSubmatch(name); parts != nil {
			return tempName{parts[1], parts[2], parts[3]}, true
		}
	}
	return tempName{}, false
}
