package sandbox

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

func TestImagesAreNamedAsContainerRuntimesNameThem(t *testing.T) {
	for image, valid := range map[string]bool{
		"": true, provider.ImageCUDAPyTorch: true, "python:3.12": true, "Registry.example:5000/a/b_c:V1.0-rc": true,
		"a/b@sha256:" + strings.Repeat("0", 64): true,
		"Ubuntu":                                false, "ubuntu:": false, "docker://ubuntu": false, "a@sha256:12": false, "-x; reboot": false, "a\nb": false, strings.Repeat("a", 300): false,
	} {
		err := Spec{MachineSpec: journal.MachineSpec{Image: image}}.Validate()
		assert.Equal(t, valid, err == nil, "%q: %v", image, err)
	}
}
