package catalog

import (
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
		"L40S": {"l40s"}, "L40": {"l40"}, "V100-16GB": {"v100"}, "V100-32GB": {"V100-32GB"}, "A40": {"a40"}, "A10": {"a10"}, "RTX-A6000": {"a6000", "RTX A6000"},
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
	for typed, want := range map[string]string{
		"h10": "H100", "mi300": "MI300X", "rtx-409": "RTX-4090", "a100-80g": "A100-80GB", "b2000": "B200", "fast": "fastest",
		"h1oo": "H100", "rtx4900": "RTX-4090", "fastets": "fastest", "NVIDIA L40S": "L40S",
	} {
		assert.Equal(t, want, Nearest(typed, "fastest"), typed)
	}
}

func TestACardThatTheCatalogueLacksIsNeverTakenForAnother(t *testing.T) {
	for _, card := range []string{
		"H800", "A800", "B100", "GB200", "GB300", "GB10", "P100", "P40", "P4", "K80", "M60", "A2", "A16", "L2", "T4G", "T400", "V100S", "A100X",
		"A400", "RTX A400", "A1000", "RTX A1000", "RTX A5500", "RTX 6000", "RTX 5000", "RTX 4000", "RTX 8000", "RTX 4090D", "RTX 5090 D", "RTX 4060", "RTX 3070 Ti",
		"RTX 2080 Ti", "RTX 4070 SUPER", "MI300A", "MI355X", "MI100", "TPU", "Gaudi2", "Titan", "gpu", "",
	} {
		_, found := Lookup(card)
		assert.False(t, found, card)
		_, found = FromProduct("NVIDIA " + card)
		assert.False(t, found, card)
		assert.Empty(t, Nearest(card, "auto", "cheapest", "fastest"), card)
	}
}

func TestEachProductNameLeadsToItsOwnCard(t *testing.T) {
	for name := range products {
		gpu, _ := Lookup(name)
		require.Equal(t, name, gpu.Name)
		for _, product := range gpu.Products() {
			assert.Equal(t, name, NameOf(product))
		}
	}
	assert.Equal(t, "GeForce-GTX-1080-Ti", NameOf(" NVIDIA GeForce GTX 1080 Ti"))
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
		"NVIDIA H100 NVL": "H100-NVL", "NVIDIA L40S": "L40S", "NVIDIA H200 NVL": "H200-NVL", "NVIDIA GeForce RTX 3090 Ti": "RTX-3090-Ti",
		"NVIDIA RTX PRO 6000 Blackwell Workstation Edition": "RTX-PRO-6000-WS", "nvidia-tesla-a100": "A100-40GB", "nvidia-h200-141gb": "H200",
		"NVIDIA GeForce RTX 4090 D": "", "Quadro RTX 6000": "", "NVIDIA A10-4Q": "", "NVIDIA GH200 144G HBM3e": "", "cpu": "",
		"NVIDIA GeForce RTX 4090 Laptop GPU": "", "NVIDIA-H100-80GB-HBM3-MIG-1g.10gb": "",
	} {
		name, found := FromProduct(product)
		assert.Equal(t, want, name, product)
		assert.Equal(t, want != "", found, product)
	}
}
