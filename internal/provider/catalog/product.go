package catalog

import (
	"slices"
	"strings"
	"unicode"
)

// products lists the words that mark each card in a driver's product name.
// The first row that matches wins, so narrower rows come first.
var products = []struct{ words, name string }{
	{"h100 pcie", "H100-PCIe"}, {"h100 nvl", ""}, {"h100", "H100-SXM"},
	{"a100 80gb", "A100-80GB"}, {"a100", "A100-40GB"},
	{"h200", "H200"}, {"b200", "B200"}, {"b300", "B300"},
	{"rtx pro 6000", "RTX-PRO-6000"}, {"rtx 6000 ada", "RTX-6000-ADA"},
	{"laptop", ""}, {"rtx 5090", "RTX-5090"}, {"rtx 4090", "RTX-4090"}, {"rtx 3090", "RTX-3090"},
	{"l4", "L4"}, {"a10g", "A10G"}, {"t4", "T4"}, {"mi300x", "MI300X"},
}

// FromProduct turns what nvidia-smi or a node label calls a card, such as
// "NVIDIA H100 80GB HBM3", into its catalogue name.
func FromProduct(product string) (name string, found bool) {
	words := strings.FieldsFunc(strings.ToLower(product), func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r)
	})
	lacks := func(word string) bool { return !slices.Contains(words, word) }
	if !lacks("mig") {
		return "", false
	}
	for _, row := range products {
		if !slices.ContainsFunc(strings.Fields(row.words), lacks) {
			return row.name, row.name != ""
		}
	}
	return "", false
}
