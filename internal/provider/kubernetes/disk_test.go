package kubernetes

import (
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
)

func TestOfTwoWhoCreateADiskAtOnceTheSecondIsToldThatItExists(t *testing.T) {
	var made atomic.Bool
	d := driverOf(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method != http.MethodPost:
			w.WriteHeader(http.StatusNotFound)
		case made.Swap(true):
			w.WriteHeader(http.StatusConflict)
		default:
			claim, _ := io.ReadAll(r.Body)
			w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
			_, _ = w.Write(claim)
		}
	})
	disk, err := d.CreateDisk(t.Context(), provider.NewDisk{Name: "Data_1"})
	require.NoError(t, err)
	assert.Equal(t, "Data_1", disk.Name)
	assert.Positive(t, disk.SizeGB)
	_, err = d.CreateDisk(t.Context(), provider.NewDisk{Name: "Data_1"})
	assert.ErrorIs(t, err, errs.ErrDiskExists)
}
