package runpod

import (
	"maps"
	"slices"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
)

// gpuByID gives the catalogue's name for each id of RunPod's "GPU types" page. Any other id is never offered.
var gpuByID = map[string]string{
	"NVIDIA B300 SXM6 AC":     "B300",
	"NVIDIA B200":             "B200",
	"NVIDIA H200":             "H200",
	"NVIDIA H200 NVL":         "H200-NVL",
	"NVIDIA H100 80GB HBM3":   "H100-SXM",
	"NVIDIA H100 NVL":         "H100-NVL",
	"NVIDIA H100 PCIe":        "H100-PCIe",
	"NVIDIA A100-SXM4-80GB":   "A100-80GB",
	"NVIDIA A100 80GB PCIe":   "A100-80GB",
	"NVIDIA L40S":             "L40S",
	"NVIDIA L40":              "L40",
	"NVIDIA L4":               "L4",
	"NVIDIA A40":              "A40",
	"NVIDIA A30":              "A30",
	"Tesla V100-SXM2-32GB":    "V100-32GB",
	"Tesla V100-SXM2-16GB":    "V100-16GB",
	"Tesla V100-PCIE-16GB":    "V100-16GB",
	"AMD Instinct MI300X OAM": "MI300X",

	"NVIDIA RTX PRO 6000 Blackwell Server Edition":            "RTX-PRO-6000",
	"NVIDIA RTX PRO 6000 Blackwell Workstation Edition":       "RTX-PRO-6000-WS",
	"NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition": "RTX-PRO-6000-MaxQ",
	"NVIDIA RTX PRO 4500 Blackwell":                           "RTX-PRO-4500",

	"NVIDIA RTX 6000 Ada Generation":     "RTX-6000-ADA",
	"NVIDIA RTX 5000 Ada Generation":     "RTX-5000-ADA",
	"NVIDIA RTX 4000 Ada Generation":     "RTX-4000-ADA",
	"NVIDIA RTX 2000 Ada Generation":     "RTX-2000-ADA",
	"NVIDIA RTX 4000 SFF Ada Generation": "RTX-4000-SFF-ADA",
	"NVIDIA RTX A6000":                   "RTX-A6000",
	"NVIDIA RTX A5000":                   "RTX-A5000",
	"NVIDIA RTX A4500":                   "RTX-A4500",
	"NVIDIA RTX A4000":                   "RTX-A4000",
	"NVIDIA RTX A2000":                   "RTX-A2000",
	"NVIDIA GeForce RTX 5090":            "RTX-5090",
	"NVIDIA GeForce RTX 5080":            "RTX-5080",
	"NVIDIA GeForce RTX 4090":            "RTX-4090",
	"NVIDIA GeForce RTX 4080 SUPER":      "RTX-4080-SUPER",
	"NVIDIA GeForce RTX 4080":            "RTX-4080",
	"NVIDIA GeForce RTX 4070 Ti":         "RTX-4070-Ti",
	"NVIDIA GeForce RTX 3090 Ti":         "RTX-3090-Ti",
	"NVIDIA GeForce RTX 3090":            "RTX-3090",
	"NVIDIA GeForce RTX 3080 Ti":         "RTX-3080-Ti",
	"NVIDIA GeForce RTX 3080":            "RTX-3080",
	"NVIDIA GeForce RTX 3070":            "RTX-3070",
}

func gpuNames() []string { return slices.Compact(slices.Sorted(maps.Values(gpuByID))) }

func isAMD(name string) bool {
	gpu, _ := catalog.Lookup(name)
	return gpu.Vendor == catalog.AMD
}

func defaultGPU(image string) string {
	if image == provider.ImageROCmPyTorch {
		return "MI300X"
	}
	return "RTX-4090"
}
