package human

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode reads a file as people save it: as its byte order mark says, and else as it is.
func Decode(file []byte) []byte {
	if len(file) > 0 && file[0] < 0xEF { // no mark begins so
		return file
	}
	// Its decoders replace what is invalid, and never fail.
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	return text
}
