package catalog

import (
	"slices"
	"strings"
	"unicode"
)

// products has what the vendors' drivers call each card.
var products = map[string][]string{
	"B300":      {"NVIDIA B300 SXM6 AC"},
	"B200":      {"NVIDIA B200"},
	"H200":      {"NVIDIA H200"},
	"H200-NVL":  {"NVIDIA H200 NVL"},
	"GH200":     {"NVIDIA GH200 480GB", "NVIDIA GH200 120GB"},
	"H100-SXM":  {"NVIDIA H100 80GB HBM3", "NVIDIA H100-SXM5-80GB"},
	"H100-NVL":  {"NVIDIA H100 NVL"},
	"H100-PCIe": {"NVIDIA H100 PCIe"},
	"H20":       {"NVIDIA H20"},
	"A100-80GB": {"NVIDIA A100-SXM4-80GB", "NVIDIA A100 80GB PCIe"},
	"A100-40GB": {"NVIDIA A100-SXM4-40GB", "NVIDIA A100-PCIE-40GB"},
	"L40S":      {"NVIDIA L40S"},
	"L40":       {"NVIDIA L40"},
	"L20":       {"NVIDIA L20"},
	"L4":        {"NVIDIA L4"},
	"A40":       {"NVIDIA A40"},
	"A30":       {"NVIDIA A30"},
	"A10":       {"NVIDIA A10"},
	"A10G":      {"NVIDIA A10G"},
	"V100-32GB": {"Tesla V100-SXM2-32GB", "Tesla V100-PCIE-32GB", "Tesla V100-SXM3-32GB", "Tesla V100-DGXS-32GB"},
	"V100-16GB": {"Tesla V100-SXM2-16GB", "Tesla V100-PCIE-16GB", "Tesla V100-FHHL-16GB", "Tesla V100-DGXS-16GB"},
	"T4":        {"Tesla T4"},

	"RTX-PRO-6000":      {"NVIDIA RTX PRO 6000 Blackwell Server Edition"},
	"RTX-PRO-6000-WS":   {"NVIDIA RTX PRO 6000 Blackwell Workstation Edition"},
	"RTX-PRO-6000-MaxQ": {"NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition"},
	"RTX-PRO-5000":      {"NVIDIA RTX PRO 5000 Blackwell"},
	"RTX-PRO-4500":      {"NVIDIA RTX PRO 4500 Blackwell"},
	"RTX-PRO-4000":      {"NVIDIA RTX PRO 4000 Blackwell"},
	"RTX-6000-ADA":      {"NVIDIA RTX 6000 Ada Generation"},
	"RTX-5880-ADA":      {"NVIDIA RTX 5880 Ada Generation"},
	"RTX-5000-ADA":      {"NVIDIA RTX 5000 Ada Generation"},
	"RTX-4500-ADA":      {"NVIDIA RTX 4500 Ada Generation"},
	"RTX-4000-ADA":      {"NVIDIA RTX 4000 Ada Generation"},
	"RTX-4000-SFF-ADA":  {"NVIDIA RTX 4000 SFF Ada Generation"},
	"RTX-2000-ADA":      {"NVIDIA RTX 2000 Ada Generation"},
	"RTX-A6000":         {"NVIDIA RTX A6000"},
	"RTX-A5000":         {"NVIDIA RTX A5000"},
	"RTX-A4500":         {"NVIDIA RTX A4500"},
	"RTX-A4000":         {"NVIDIA RTX A4000"},
	"RTX-A2000":         {"NVIDIA RTX A2000"},

	"RTX-5090":       {"NVIDIA GeForce RTX 5090"},
	"RTX-5080":       {"NVIDIA GeForce RTX 5080"},
	"RTX-5070-Ti":    {"NVIDIA GeForce RTX 5070 Ti"},
	"RTX-5070":       {"NVIDIA GeForce RTX 5070"},
	"RTX-4090":       {"NVIDIA GeForce RTX 4090"},
	"RTX-4080-SUPER": {"NVIDIA GeForce RTX 4080 SUPER"},
	"RTX-4080":       {"NVIDIA GeForce RTX 4080"},
	"RTX-4070-Ti":    {"NVIDIA GeForce RTX 4070 Ti"},
	"RTX-4070":       {"NVIDIA GeForce RTX 4070"},
	"RTX-3090-Ti":    {"NVIDIA GeForce RTX 3090 Ti"},
	"RTX-3090":       {"NVIDIA GeForce RTX 3090"},
	"RTX-3080-Ti":    {"NVIDIA GeForce RTX 3080 Ti"},
	"RTX-3080":       {"NVIDIA GeForce RTX 3080"},
	"RTX-3070":       {"NVIDIA GeForce RTX 3070"},

	"MI325X": {"AMD Instinct MI325X", "AMD Instinct MI325X VF"},
	"MI300X": {"AMD Instinct MI300X OAM", "AMD Instinct MI300X VF"},
	"MI250X": {"AMD Instinct MI250X"},
	"MI250":  {"AMD Instinct MI250"},
	"MI210":  {"AMD Instinct MI210"},
}

// gkeProducts are GKE's node labels, where they are not a spelling of the card's name.
var gkeProducts = map[string][]string{"H200": {"nvidia-h200-141gb"}, "H100-SXM": {"nvidia-h100-mega-80gb"}}

// brands are the words of a product name that tell no two cards apart.
var brands = []string{"nvidia", "geforce", "tesla", "amd", "instinct"}

// Products returns what nvidia-smi, or AMD's driver, calls the card. A MIG slice or a CPU type has none.
func (g GPU) Products() []string { return slices.Clone(products[g.Name]) }

// FromProduct turns what nvidia-smi or a node label calls a card, such as
// "NVIDIA H100 80GB HBM3", into its catalogue name. The whole name must match,
// since one more word makes another card: "RTX 4090 D".
func FromProduct(product string) (name string, found bool) {
	key := model(product)
	for _, gpu := range table {
		known := slices.Concat(gpu.spellings(), products[gpu.Name], gkeProducts[gpu.Name])
		if products[gpu.Name] != nil && slices.ContainsFunc(known, func(s string) bool { return model(s) == key }) {
			return gpu.Name, true
		}
	}
	return "", false
}

// NameOf is FromProduct, with a card that the catalogue lacks under its own name: "GeForce-GTX-1080-Ti".
func NameOf(product string) string {
	if name, found := FromProduct(product); found {
		return name
	}
	return strings.Join(strings.Fields(strings.TrimPrefix(strings.TrimSpace(product), "NVIDIA ")), "-")
}

// model is a product name without its brand, letter case and punctuation.
func model(product string) string {
	words := strings.FieldsFunc(strings.ToLower(product), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return slices.Contains(brands, word) }), "")
}
