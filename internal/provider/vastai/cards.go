package vastai

import "slices"

// The megabytes of memory that part two cards of one name.
const (
	largeA100 = 60000
	largeV100 = 24000
)

// card is a catalogue name in Vast.ai's terms.
type card struct {
	name         string
	listed       []string
	least, below float64 // megabytes of memory
}

// cards leaves out a bare "RTX PRO 6000", which names no edition, and the GH200, whose ARM host cannot run most images.
var cards = []card{
	{name: "B300", listed: []string{"B300"}},
	{name: "B200", listed: []string{"B200"}},
	{name: "H200", listed: []string{"H200"}},
	{name: "H200-NVL", listed: []string{"H200 NVL"}},
	{name: "H100-SXM", listed: []string{"H100 SXM"}},
	{name: "H100-NVL", listed: []string{"H100 NVL"}},
	{name: "H100-PCIe", listed: []string{"H100 PCIE"}},
	{name: "A100-80GB", listed: []string{"A100 PCIE", "A100 SXM4", "A100 SXM"}, least: largeA100},
	{name: "A100-40GB", listed: []string{"A100 PCIE", "A100 SXM4", "A100 SXM"}, below: largeA100},
	{name: "V100-32GB", listed: []string{"Tesla V100"}, least: largeV100},
	{name: "V100-16GB", listed: []string{"Tesla V100"}, below: largeV100},
	{name: "L40S", listed: []string{"L40S"}},
	{name: "L40", listed: []string{"L40"}},
	{name: "L4", listed: []string{"L4"}},
	{name: "A40", listed: []string{"A40"}},
	{name: "A30", listed: []string{"A30"}},
	{name: "A10", listed: []string{"A10"}},
	{name: "A10G", listed: []string{"A10g"}},
	{name: "T4", listed: []string{"Tesla T4"}},
	{name: "RTX-PRO-6000", listed: []string{"RTX PRO 6000 S"}},
	{name: "RTX-PRO-6000-WS", listed: []string{"RTX PRO 6000 WS"}},
	{name: "RTX-PRO-6000-MaxQ", listed: []string{"RTX PRO 6000 Max-Q"}},
	{name: "RTX-PRO-5000", listed: []string{"RTX PRO 5000"}},
	{name: "RTX-PRO-4500", listed: []string{"RTX PRO 4500"}},
	{name: "RTX-PRO-4000", listed: []string{"RTX PRO 4000"}},
	{name: "RTX-6000-ADA", listed: []string{"RTX 6000Ada"}},
	{name: "RTX-5880-ADA", listed: []string{"RTX 5880Ada"}},
	{name: "RTX-5000-ADA", listed: []string{"RTX 5000Ada"}},
	{name: "RTX-4500-ADA", listed: []string{"RTX 4500Ada"}},
	{name: "RTX-4000-ADA", listed: []string{"RTX 4000Ada"}},
	{name: "RTX-2000-ADA", listed: []string{"RTX 2000Ada"}},
	{name: "RTX-A6000", listed: []string{"RTX A6000"}},
	{name: "RTX-A5000", listed: []string{"RTX A5000"}},
	{name: "RTX-A4500", listed: []string{"RTX A4500"}},
	{name: "RTX-A4000", listed: []string{"RTX A4000"}},
	{name: "RTX-A2000", listed: []string{"RTX A2000"}},
	{name: "RTX-5090", listed: []string{"RTX 5090"}},
	{name: "RTX-5080", listed: []string{"RTX 5080"}},
	{name: "RTX-5070-Ti", listed: []string{"RTX 5070 Ti"}},
	{name: "RTX-5070", listed: []string{"RTX 5070"}},
	{name: "RTX-4090", listed: []string{"RTX 4090"}},
	{name: "RTX-4080-SUPER", listed: []string{"RTX 4080S"}},
	{name: "RTX-4080", listed: []string{"RTX 4080"}},
	{name: "RTX-4070-Ti", listed: []string{"RTX 4070 Ti"}},
	{name: "RTX-4070", listed: []string{"RTX 4070"}},
	{name: "RTX-3090-Ti", listed: []string{"RTX 3090 Ti"}},
	{name: "RTX-3090", listed: []string{"RTX 3090"}},
	{name: "RTX-3080-Ti", listed: []string{"RTX 3080 Ti"}},
	{name: "RTX-3080", listed: []string{"RTX 3080"}},
	{name: "RTX-3070", listed: []string{"RTX 3070"}},
}

func gpuNames() []string {
	names := make([]string, len(cards))
	for i, c := range cards {
		names[i] = c.name
	}
	return names
}

// hardware is what offers and instances say of their GPUs.
type hardware struct {
	GPUName  string  `json:"gpu_name"`
	GPURAM   float64 `json:"gpu_ram"`
	NumGPUs  int     `json:"num_gpus"`
	Location string  `json:"geolocation"`
}

func (h hardware) catalogName() string {
	for _, c := range cards {
		if slices.Contains(c.listed, h.GPUName) && h.GPURAM >= c.least && (c.below == 0 || h.GPURAM > 0 && h.GPURAM < c.below) {
			return c.name
		}
	}
	return ""
}
