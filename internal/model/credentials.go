package model

import (
	"slices"

	"github.com/gpudev-go/gpudev/internal/project"
	"github.com/gpudev-go/gpudev/internal/snapshot"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// withoutCredentials keeps those among a run's stored outputs out of a model, which is made to be passed on.
func (l Library) withoutCredentials(contents artifact.Contents) artifact.Contents {
	if contents.Single {
		return contents
	}
	var left []string
	contents.Tree = slices.DeleteFunc(slices.Clone(contents.Tree), func(entry store.Entry) bool {
		isCredential := project.NamesCredential(entry.Path, entry.Mode.IsDir())
		if isCredential && !entry.Mode.IsDir() {
			left = append(left, entry.Path)
		}
		return isCredential
	})
	if len(left) > 0 {
		l.notice("Left out of the model, as credentials: %s", snapshot.List(left))
	}
	return contents
}
