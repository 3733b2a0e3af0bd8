// Package catalog names GPUs the same way on every provider.
package catalog

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// CPU is the type of a machine without a GPU.
const CPU = "cpu"

// Vendor is who makes a GPU, and so which images suit it.
type Vendor string

// The vendors. A CPU type has none.
const (
	NVIDIA   Vendor = "NVIDIA"
	AMD      Vendor = "AMD"
	NoVendor Vendor = ""
)

// GPU is one row of the catalogue.
type GPU struct {
	Name        string
	Aliases     []string
	Vendor      Vendor
	MemoryGB    int
	TFLOPS      float64
	BandwidthGB float64 // per second
}

// All returns the catalogue.
func All() []GPU { return slices.Clone(table) }

// Lookup finds a name or alias, whatever its letter case, dashes and spaces.
func Lookup(name string) (GPU, bool) {
	key := fold(name)
	for _, gpu := range table {
		if slices.ContainsFunc(gpu.spellings(), func(s string) bool { return fold(s) == key }) {
			return gpu, true
		}
	}
	return GPU{}, false
}

// IsCPU reports whether name is a type without a GPU.
func IsCPU(name string) bool {
	gpu, found := Lookup(name)
	return found && gpu.Vendor == NoVendor
}

// Label is the name that people use for a type in a sentence.
func Label(name string) string { return strings.TrimSuffix(name, "-SXM") }

func (g GPU) spellings() []string { return append([]string{g.Name}, g.Aliases...) }

func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || r == '_' || unicode.IsSpace(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

// Describe names a machine by its GPUs: "4× H100".
func Describe(gpu string, count int) string {
	if gpu == "" {
		return "a machine"
	}
	if count == 0 || IsCPU(gpu) {
		return gpu
	}
	return fmt.Sprintf("%d× %s", count, Label(gpu))
}
