package catalog

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPeoplesSpellingsFindTheirCard(t *testing.T) {
	for want, spellings := range map[string][]string{
		"H100-SXM": {"h100", "H100-80GB", "h100 sxm"}, "MI300X": {"mi300x"}, "L4": {"l4"}, "cpu": {"CPU"},
		"RTX-3090": {"3090", "RTX3090"}, "RTX-4090": {"4090", "rtx_4090"}, "RTX-5090": {"5090", "rtx5090"},
		"RTX-6000-ADA": {"RTX 6000 Ada"}, "RTX-PRO-6000": {"rtxpro6000"},
		"A100-40GB": {"a100-40", "a100"}, "A100-80GB": {"A100-80"}, "H200": {"h200"}, "B200": {"b200"}, "B300": {"b300"},
	} {
		for _, spelling := range spellings {
			gpu, found := Lookup(spelling)
			assert.True(t, found, spelling)
			assert.Equal(t, want, gpu.Name)
		}
	}
	_, found := Lookup("-")
	assert.False(t, found)
}

func TestNoSpellingNamesTwoRowsAndEveryCardHasFigures(t *testing.T) {
	for _, gpu := range All() {
		for _, spelling := range gpu.spellings() {
			found, _ := Lookup(spelling)
			assert.Equal(t, gpu.Name, found.Name)
		}
		assert.Equal(t, !IsCPU(gpu.Name), gpu.MemoryGB > 0 && gpu.Speed() > 0, gpu.Name)
	}
}

func TestNearestGuessesWhatWasMeant(t *testing.T) {
	for typed, want := range map[string]string{"h10": "H100", "mi300": "MI300X", "rtx-409": "RTX-4090", "a100-80g": "A100-80GB", "b2000": "B200", "fast": "fastest"} {
		assert.Equal(t, want, Nearest(typed, "fastest"), typed)
	}
}

func TestAnImagesNameTellsItsVendorOrNothing(t *testing.T) {
	for image, want := range map[string]Vendor{
		"cuda-pytorch": NVIDIA, "nvcr.io/nvidia/pytorch:25.01-py3": NVIDIA, "pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime": NVIDIA, "runpod/pytorch:1.0.2-cu1281": NVIDIA,
		"rocm-pytorch": AMD, "vllm/vllm-openai-rocm:v1": AMD,
		"": NoVendor, "python:3.12": NoVendor, "acme/barracuda": NoVendor, "acme/procmon": NoVendor, "acme/cuda-and-rocm": NoVendor,
	} {
		assert.Equal(t, want, ImageVendor(image), image)
	}
}

func TestProductNamesLeadToTheCatalogue(t *testing.T) {
	for product, want := range map[string]string{
		"NVIDIA H100 80GB HBM3": "H100-SXM", "NVIDIA H100 PCIe": "H100-PCIe", "NVIDIA-A100-SXM4-80GB": "A100-80GB", "Tesla T4": "T4",
		"NVIDIA RTX 6000 Ada Generation": "RTX-6000-ADA", "AMD Instinct MI300X": "MI300X",
		"NVIDIA H100 NVL": "", "NVIDIA L40S": "", "NVIDIA GeForce RTX 4090 Laptop GPU": "", "NVIDIA-H100-80GB-HBM3-MIG-1g.10gb": "",
	} {
		name, found := FromProduct(product)
		assert.Equal(t, want, name, product)
		assert.Equal(t, want != "", found, product)
	}
}

func TestTheManualListsEveryType(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/catalogue.md")
	require.NoError(t, err)
	for _, gpu := range All() {
		row := "`" + gpu.Name + "`"
		if gpu.Vendor != NoVendor {
			row = fmt.Sprintf("| %s | %s | %d | %g | %g | %.2f |", row, strings.Join(gpu.Aliases, ", "), gpu.MemoryGB, gpu.TFLOPS, gpu.BandwidthGB, gpu.Speed())
		}
		assert.True(t, strings.Contains(string(manual), row), row)
	}
}
