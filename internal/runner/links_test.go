package runner

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/store"
)

func TestLinksStandAsWhatTheyLeadToUnlessThatNeverEnds(t *testing.T) {
	files := []filesync.File{
		{Path: "a/w"}, {Path: "a/to-b", Link: "../b"}, {Path: "b/to-a", Link: "../a"},
		{Path: "best", Link: "b/to-a/w"}, {Path: "self", Link: "self"}, {Path: "out", Link: "../w"},
	}
	tree, skipped, err := followLinks(store.Tree{{Path: "a/w", Size: 7}}, files, mostLinked)
	require.NoError(t, err)
	assert.ElementsMatch(t, store.Tree{{Path: "a/w", Size: 7}, {Path: "b/to-a/w", Size: 7}, {Path: "best", Size: 7}}, tree)
	var names []string
	for _, skip := range skipped {
		names = append(names, skip.Path)
	}
	assert.ElementsMatch(t, []string{"a/to-b/to-a", "b/to-a/to-b", "self", "out"}, names)
	assert.Equal(t, []string{"self", "out"}, outwardLinks(filesync.Listing{Files: files}))
}

func TestLinksThatMultiplyAreRefused(t *testing.T) {
	var files []filesync.File
	for level := range 30 {
		for _, name := range []string{"x", "y"} {
			files = append(files, filesync.File{Path: fmt.Sprintf("%d/%s", level, name), Link: fmt.Sprintf("../%d", level+1)})
		}
	}
	_, _, err := followLinks(store.Tree{{Path: "30/w"}}, files, 1000)
	assert.ErrorIs(t, err, errs.ErrInvalid)
}
