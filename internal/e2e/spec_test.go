package e2e

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
)

func TestABadSpecIsRefusedBeforeAnythingIsSent(t *testing.T) {
	r := newRig(t)
	for says, spec := range map[string]gpudev.Spec{
		"GPUCount is -1":                           {GPUCount: -1},
		"GPUCount is 5000":                         {GPUCount: 5000},
		"cpu has no GPU":                           {GPU: "cpu", GPUCount: 2},
		"Duration is -1h":                          {Duration: -time.Hour},
		"Duration is 8ns":                          {Duration: 8},
		"ReadyTimeout is 30ns":                     {ReadyTimeout: 30},
		"ReadyTimeout is -1s":                      {ReadyTimeout: -time.Second},
		"OrphanTimeout is 10ns":                    {OrphanTimeout: 10},
		"MaxSpend is NaN":                          {MaxSpend: gpudev.USD(math.NaN())},
		"MaxSpend is +Inf":                         {MaxSpend: gpudev.USD(math.Inf(1))},
		"MaxSpend is -5":                           {MaxSpend: -5},
		"MaxSpend is 1e-09":                        {MaxSpend: 1e-9},
		"MaxHourlyPrice is -1":                     {MaxHourlyPrice: -1},
		"MinGPUMemoryGB is -1":                     {MinGPUMemoryGB: -1},
		"L4 has 24 GB":                             {GPU: "l4", MinGPUMemoryGB: 40},
		`did you mean "H100"`:                      {GPU: "h10"},
		`did you mean "H100:8"`:                    {GPU: "8xH100"},
		`did you mean "rtx4090:2"`:                 {GPU: "rtx4090 x 2"},
		`did you mean "cheapest"`:                  {GPU: "cheepest"},
		"is unknown":                               {GPU: strings.Repeat("x", 1<<20)},
		`no provider "acme"`:                       {GPU: "acme/h100"},
		`"a1oo" is unknown`:                        {GPU: "h100,a1oo"},
		`no provider "acne"`:                       {GPU: "h100,acne/a100"},
		`"h800" is unknown; Client.Availability`:   {GPU: "h800"},
		`GPUCount is 2, but Spec.GPU has "H100:8"`: {GPU: "t4,H100:8", GPUCount: 2},
		"has too many GPUs":                        {GPU: "h100:5000"},
		`"cpu:2" has a count`:                      {GPU: "cpu:2"},
		"a part of a GPU":                          {GPU: "H100:0.5"},
		"set Spec.MinGPUMemoryGB":                  {GPU: "80GB+"},
		"RequireDisk is set":                       {RequireDisk: true},
		`Spec.Disk is "../../etc"`:                 {Disk: "../../etc"},
		`Spec.Disk is "my disk"`:                   {Disk: "my disk"},
		"must be one line":                         {Name: "a\nb"},
		"is no image reference":                    {Image: "-x; reboot"},
	} {
		_, err := r.Reserve(t.Context(), spec)
		require.ErrorIs(t, err, gpudev.ErrInvalid, says)
		assert.ErrorContains(t, err, says)
		assert.Less(t, len(err.Error()), 400, says)
		_, quoted := r.Quote(t.Context(), spec)
		assert.EqualError(t, quoted, err.Error())
	}
	assert.Empty(t, r.counts())
}

func TestAZeroSpecIsOneGPUForEightHoursWithoutADisk(t *testing.T) {
	r := newRig(t)
	info := r.reserve(gpudev.Spec{}).Info()
	assert.Equal(t, 1, info.GPUCount)
	assert.Equal(t, 8*time.Hour, info.ExpiresAt.Sub(info.StartedAt))
	disks, err := r.Disks(t.Context())
	require.NoError(t, err)
	assert.Empty(t, disks)
}

func TestWhatAProviderCannotDoIsRefusedBeforeMoneyIsSpent(t *testing.T) {
	r := newRig(t, &script{diskless: true, traits: func(traits *provider.Traits) { traits.Expiry = provider.ExpiryByClient }})
	for says, spec := range map[string]gpudev.Spec{
		"RunSpec.Checkpoint": {Disk: "data"},
		"Spec.Detach":        {Detach: true},
		"Spec.MaxSpend":      {MaxSpend: 5},
	} {
		_, err := r.Reserve(t.Context(), spec)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, says)
	}
	assert.Empty(t, r.counts())

	sb := r.reserve(gpudev.Spec{})
	r.awaitEvent(gpudev.EventWarning, "cannot end itself")
	_, bootLog := sb.BootLog(t.Context())
	_, disks := r.Disks(t.Context())
	for _, err := range []error{bootLog, disks, sb.Detach(), sb.Extend(t.Context(), time.Hour), sb.AddUser(t.Context(), "octocat")} {
		require.ErrorIs(t, err, errors.ErrUnsupported)
	}
}
