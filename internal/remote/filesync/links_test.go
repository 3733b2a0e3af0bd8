package filesync

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func TestLinksInAFollowedFolderLeadToTheSameFiles(t *testing.T) {
	t.Parallel()
	eachDirect(t, func(t *testing.T, r *rig) {
		r.eachWay(t, nil, func(t *testing.T, w way, sync func(Options) Result) {
			folders.Write(t, w.from+"/../shared", folders.Content{"set": "data", "near": "-> ./set", "around": "-> ../shared/set"})
			folders.Write(t, w.from, folders.Content{"data": "-> ../shared", "shared/set": "another"})
			require.Empty(t, sync(Options{FollowLinks: true}).Skipped)
			want := folders.Content{"shared/set": "another", "data/set": "data", "data/near": "-> ./set", "data/around": "-> set"}
			require.Equal(t, want, folders.Read(t, w.to))
		})
	})
}
