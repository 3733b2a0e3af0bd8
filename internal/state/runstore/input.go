package runstore

import "github.com/gpudev-go/gpudev/internal/store"

// Input is a file or folder, as it was when the run was planned.
type Input struct {
	Source string `json:"source"` // an absolute path, or a reference to the store as it was written
	Stamp  string `json:"stamp"`
	Digest string `json:"digest"`
	// Stored is nil for a local one.
	Stored *StoredInput `json:"stored,omitempty"`
}

// StoredInput is exactly what a reference to the store meant.
type StoredInput struct {
	Location string `json:"location,omitempty"` // "": the state folder's store
	// Versions has several only for a run's files. Where they share a path, the later one counts.
	Versions []InputVersion `json:"versions"`
	Path     string         `json:"path,omitempty"` // within them

	// Holder keeps the versions from being freed. It is the run's own, unless HeldBySweep.
	Holder      string `json:"holder,omitempty"`
	HeldBySweep bool   `json:"held_by_sweep,omitzero"`
}

// InputVersion is enough to read a version whose record has been deleted.
type InputVersion struct {
	Kind   string      `json:"kind"`
	Name   string      `json:"name"`
	Number int         `json:"number"`
	Tree   store.Piece `json:"tree"`
	Single bool        `json:"single,omitzero"`
}
