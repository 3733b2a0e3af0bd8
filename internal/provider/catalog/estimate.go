package catalog

import (
	"math"
	"regexp"
)

// Speed estimates how fast a card trains, with an H100-SXM as 1. Training is
// bound partly by arithmetic and partly by memory, so it is their geometric mean.
func (g GPU) Speed() float64 {
	reference, _ := Lookup("H100-SXM")
	return math.Sqrt(g.TFLOPS / reference.TFLOPS * g.BandwidthGB / reference.BandwidthGB)
}

var (
	rocmImage = regexp.MustCompile(`(?i)(^|[^a-z])rocm`)
	cudaImage = regexp.MustCompile(`(?i)(^|[^a-z])(cuda|nvidia([^a-z]|$)|cu\d{3})`)
)

// ImageVendor tells from an image's name whose GPUs it was built for, if the name says so.
func ImageVendor(image string) Vendor {
	switch rocm, cuda := rocmImage.MatchString(image), cudaImage.MatchString(image); {
	case rocm && !cuda:
		return AMD
	case cuda && !rocm:
		return NVIDIA
	}
	return NoVendor
}

// Suits reports whether image can use this card, as far as its name tells.
func (g GPU) Suits(image string) bool {
	vendor := ImageVendor(image)
	return vendor == NoVendor || g.Vendor == NoVendor || vendor == g.Vendor
}
