package sandbox

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

func TestALiveSandboxMustHaveTheImageRefAndMarketThatWereAskedFor(t *testing.T) {
	live := journal.Entry{Image: "vendor/pytorch:2", AskedImage: "cuda-pytorch", Ref: "main", Spot: true}
	for want, spec := range map[errs.Name]journal.MachineSpec{
		"":           {Image: "cuda-pytorch", Ref: "main", Spot: true},
		"Spec.Image": {Image: "python:3.12", Spot: true},
		"Spec.Ref":   {Ref: "pr/1", Spot: true},
		"Spec.Spot":  {},
	} {
		r := request{spec: Spec{MachineSpec: spec}}
		assert.Equal(t, want, r.unmetBy(&backend{name: "cloud"}, live))
	}
}

func TestALiveSandboxIsTakenForFreeOnlyIfItsEntrySaysSo(t *testing.T) {
	for want, spec := range map[errs.Name]journal.MachineSpec{"Spec.MaxSpend": {MaxSpend: 1}, "Spec.MaxHourlyPrice": {MaxHourlyPrice: 1}} {
		r, cloud := request{spec: Spec{MachineSpec: spec}}, &backend{name: "cloud"}
		assert.Equal(t, want, r.unmetBy(cloud, journal.Entry{}), "as from another state folder, or format 1")
		assert.Empty(t, r.unmetBy(cloud, journal.Entry{Free: true}))
		assert.Empty(t, r.unmetBy(&backend{name: LocalName}, journal.Entry{}))
	}
}
