//go:build linux || darwin

package compat

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

func TestAStoreOfFormat2OpensWhole(t *testing.T) {
	t.Parallel()
	ctx, client, dir := t.Context(), openFixture(t, "format-2-models"), t.TempDir()

	_, err := client.Model(ctx, "Net@1")
	require.ErrorIs(t, err, gpudev.ErrNotFound)
	model, err := client.Model(ctx, "Net")
	require.NoError(t, err)
	assert.Equal(t, "Net@3", model.String())
	assert.Equal(t, "t1", model.Origin.RunName)
	require.Len(t, model.Evaluations, 1)
	assert.JSONEq(t, `{"loss": 1}`, string(model.Evaluations[0].Value))

	_, err = client.GetModel(ctx, "Net@2", dir, gpudev.GetOptions{})
	require.NoError(t, err)
	require.NoError(t, client.GetStorage(ctx, "sets/pets", dir, gpudev.GetOptions{}))
	for name, want := range map[string]string{"w": "2", "vocab": "shared", "labels.csv": "cat\n"} {
		got, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		assert.Equal(t, want, string(got))
	}

	next, err := client.PublishModel(ctx, gpudev.PublishSpec{Name: "Net", Path: dir})
	require.NoError(t, err)
	assert.Equal(t, 4, next.Version)
}
