package human

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode/utf16"
)

// Text decodes a file as people save it: UTF-8, or the UTF-16 that PowerShell
// writes. It drops the byte order mark, and leaves invalid UTF-8 as it is.
func Text(file []byte) string {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(file, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(file, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	default:
		return strings.TrimPrefix(string(file), "\ufeff")
	}
	var units []uint16
	for rest := file[2:]; len(rest) >= 2; rest = rest[2:] {
		units = append(units, order.Uint16(rest))
	}
	return string(utf16.Decode(units))
}
