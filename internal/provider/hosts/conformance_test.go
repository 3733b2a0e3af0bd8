package hosts_test

import (
	"testing"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/conformance"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

func TestConformance(t *testing.T) {
	conformance.RunAtOnce(t, func(t *testing.T) conformance.Subject {
		first, second := startHost(t, 4, sshd.Config{Noisy: true}), startHost(t, 2, sshd.Config{})
		return conformance.Subject{
			Provider: gpudev.Hosts(gpudev.HostsConfig{Targets: []string{first.alias, second.alias}, HourlyPrice: 2}),
			Env:      []string{"GPUDEV_HOSTS=" + first.alias + ", " + second.alias},
			Spec:     gpudev.Spec{GPU: "h100"},
			Shared:   gpudev.RunSpec{Spec: gpudev.Spec{GPU: "h100", GPUCount: 2}},
			Disks:    true, Extend: true, Detach: true, NamesGPUs: true,
			Billing: func() []string { return append(first.left(), second.left()...) },
		}
	})
}
