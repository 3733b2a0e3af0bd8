package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/dashboard"
	"github.com/gpudev-go/gpudev/internal/testkit/s3server"
)

func TestTheDashboardListsOutputsAndModelsInABucket(t *testing.T) {
	bucket := s3server.Start(t)
	b := newBucketRuns(t, bucket)
	result, err := b.Run(t.Context(), gpudev.RunSpec{Command: `mkdir model; printf ww > model/weights; printf c > ckpt/last`, Outputs: []string{"model"}, Checkpoint: "ckpt"})
	require.NoError(t, err)
	_, err = b.PublishModel(t.Context(), gpudev.PublishSpec{Name: "net", Run: result.ID, Path: "model"})
	require.NoError(t, err)
	board := b.Dashboard()
	get := func(path string) []byte {
		reply := httptest.NewRecorder()
		board.ServeHTTP(reply, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "http://localhost"+board.Path()+path, nil))
		require.Equal(t, http.StatusOK, reply.Code, reply.Body.String())
		assert.NotContains(t, reply.Body.String(), bucket.Secret)
		return reply.Body.Bytes()
	}

	var outputs dashboard.Outputs
	require.NoError(t, json.Unmarshal(get("api/runs/"+result.ID+"/outputs"), &outputs))
	assert.Equal(t, dashboard.Outputs{
		Stored: result.Stored, Bytes: 3, Problems: []string{},
		Files: []dashboard.File{{Name: "ckpt/last", Size: 1, InBucket: true}, {Name: "model/weights", Size: 2, InBucket: true}},
	}, outputs)
	var models dashboard.ModelList
	require.NoError(t, json.Unmarshal(get("api/models"), &models))
	assert.Equal(t, bucket.Location, models.Store)
	require.Len(t, models.Models, 1)
	assert.Equal(t, result.ID, models.Models[0].Versions[0].Run)
}
