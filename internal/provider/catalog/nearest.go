package catalog

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
)

// lookalikes are real cards outside the catalogue, whose names read as a slip for one in it.
var lookalikes = []string{"a400", "rtxa400", "a1000", "l2", "mi25", "mi50"}

// Nearest returns the name, alias or other word that an unknown name is a slip
// of the hand for, or "". Cards' names differ by one character, so a name with
// a changed or added one gets no answer: it may be a card that the catalogue lacks.
func Nearest(name string, others ...string) string {
	if name, found := FromProduct(name); found {
		return name
	}
	key := fold(name)
	if len(key) < 2 || len(key) > 64 || slices.Contains(lookalikes, key) {
		return ""
	}
	for _, gpu := range table {
		for _, spelling := range gpu.spellings() {
			if isSlip(key, fold(spelling)) {
				return spelling
			}
		}
	}
	for _, word := range others {
		if strings.HasPrefix(word, key) || levenshtein.ComputeDistance(key, word) <= 2 {
			return word
		}
	}
	return ""
}

// isSlip reports whether typed is meant with its last character or a digit left
// out, with one doubled, with two swapped, or with the letter o for a zero.
func isSlip(typed, meant string) bool {
	zeros := strings.NewReplacer("o", "0")
	if typed == meant[:len(meant)-1] || zeros.Replace(typed) == zeros.Replace(meant) {
		return true
	}
	for i := range len(meant) {
		dropped := unicode.IsDigit(rune(meant[i])) && typed == meant[:i]+meant[i+1:]
		doubled := typed == meant[:i+1]+meant[i:]
		swapped := i > 0 && typed == meant[:i-1]+meant[i:i+1]+meant[i-1:i]+meant[i+1:]
		if dropped || doubled || swapped {
			return true
		}
	}
	return false
}

// Advice is what to say of an unknown name in a setting.
func Advice(name string) string {
	if meant := Nearest(name); meant != "" {
		return fmt.Sprintf("did you mean %q?", meant)
	}
	return "gpudev.Catalog lists the names"
}
