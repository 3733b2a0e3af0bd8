package tensorboard

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
)

// A record is its length in 8 bytes, their checksum, an event, and its checksum.
const (
	checksumSize = 4
	headerSize   = 8 + checksumSize
	maxRecord    = 256 << 10 // a longer one is an image, a graph or the like
	maxLength    = 1 << 31   // protobuf's limit
)

type recordKind int

const (
	partial recordKind = iota
	whole
	oversized
	corrupt
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) uint32 {
	return bits.RotateLeft32(crc32.Checksum(data, castagnoli), -15) + 0xa282ead8
}

// nextRecord returns the event that data starts with, if it is whole, and how far
// on to look for the next, which for an oversized record may be beyond data.
func nextRecord(data []byte) (kind recordKind, event []byte, advance int64) {
	if len(data) < headerSize {
		return partial, nil, 0
	}
	length := binary.LittleEndian.Uint64(data)
	if length > maxLength || checksum(data[:8]) != binary.LittleEndian.Uint32(data[8:]) {
		return corrupt, nil, 1
	}
	size := headerSize + int64(length) + checksumSize
	if length > maxRecord {
		return oversized, nil, size
	}
	if size > int64(len(data)) {
		return partial, nil, 0
	}
	event = data[headerSize : size-checksumSize]
	if checksum(event) != binary.LittleEndian.Uint32(data[size-checksumSize:]) {
		// The record may be torn, with the next one inside its length.
		return corrupt, nil, headerSize
	}
	return whole, event, size
}
