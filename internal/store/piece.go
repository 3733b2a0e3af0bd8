package store

import "crypto/sha256"

// PieceSize is how files are cut for a blob store: only a file's last piece is shorter, and an empty file has none.
const PieceSize = 8 << 20

// Piece is a part of a file, and where in a blob store it lies. Its JSON is part of the state format.
type Piece struct {
	Object string `json:"object"`
	Offset int64  `json:"offset,omitzero"`
	Size   int64  `json:"size"`
	Hash   Hash   `json:"sha256"`
}

// FileHash is the Entry.Content of a file in pieces. Of a single piece it is the SHA-256;
// of more, it is made from theirs, so that they can be read once and side by side.
func FileHash(pieces []Piece) Hash {
	if len(pieces) == 1 {
		return pieces[0].Hash
	}
	sum := sha256.New()
	for _, piece := range pieces {
		sum.Write(piece.Hash[:])
	}
	return Hash(sum.Sum(nil))
}
