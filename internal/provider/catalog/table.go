package catalog

// The figures are published peaks: dense 16-bit tensor TFLOPS with FP32
// accumulation, and memory bandwidth. They were checked against third parties'
// copies of the data sheets, not the originals. The RTX-PRO-6000 is the Server
// Edition, whose dense TFLOPS NVIDIA does not state: they are worked out from
// its cores and clock. A MIG slice has its sevenths of the arithmetic and its
// eighths of the bandwidth.
var table = []GPU{
	{"B300", nil, NVIDIA, 288, 2250, 8000},
	{"B200", nil, NVIDIA, 180, 2250, 8000},
	{"H200", nil, NVIDIA, 141, 989, 4800},
	{"H100-SXM", []string{"H100", "H100-80GB"}, NVIDIA, 80, 989, 3350},
	{"H100-PCIe", nil, NVIDIA, 80, 756, 2000},
	{"A100-80GB", []string{"A100-80"}, NVIDIA, 80, 312, 2039},
	{"A100-40GB", []string{"A100-40", "A100"}, NVIDIA, 40, 312, 1555},
	{"RTX-PRO-6000", nil, NVIDIA, 96, 480, 1597},
	{"RTX-6000-ADA", nil, NVIDIA, 48, 364, 960},
	{"RTX-5090", []string{"5090"}, NVIDIA, 32, 210, 1792},
	{"RTX-4090", []string{"4090"}, NVIDIA, 24, 165, 1008},
	{"RTX-3090", []string{"3090"}, NVIDIA, 24, 71, 936},
	{"L4", nil, NVIDIA, 24, 121, 300},
	{"A10G", nil, NVIDIA, 24, 70, 600},
	{"T4", nil, NVIDIA, 16, 65, 320},
	{"T4-small", nil, NVIDIA, 16, 65, 320},
	{"H100-MIG-1g", nil, NVIDIA, 10, 141, 419},
	{"H100-MIG-2g", nil, NVIDIA, 20, 283, 838},
	{"H100-MIG-3g", nil, NVIDIA, 40, 424, 1675},
	{"B200-MIG-1g", nil, NVIDIA, 23, 321, 1000},
	{"B200-MIG-2g", nil, NVIDIA, 45, 643, 2000},
	{"B200-MIG-3g", nil, NVIDIA, 90, 964, 4000},
	{"MI300X", nil, AMD, 192, 1307, 5300},
	{CPU, nil, NoVendor, 0, 0, 0},
	{"cpu-x86", nil, NoVendor, 0, 0, 0},
	{"cpu-arm", nil, NoVendor, 0, 0, 0},
	{"cpu-spot", nil, NoVendor, 0, 0, 0},
}
