package checkpoint

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// largestPointer is the size up to which a top-level file, such as "latest", may name a step's folder.
const largestPointer = 512

// pointers holds the text of each link and small file among files, whose local copies are in dir.
func pointers(dir string, files []filesync.File) (texts []string) {
	for _, file := range files {
		if file.Link != "" {
			texts = append(texts, file.Link)
		} else if file.Size <= largestPointer && !file.Log {
			text, _ := os.ReadFile(filepath.Join(dir, file.Path)) // what is not there points nowhere
			texts = append(texts, strings.TrimSpace(string(text)))
		}
	}
	return texts
}

// pointsTo reports whether one of the texts has a folder's name in it, or is its step's number.
func pointsTo(texts []string, folder string) bool {
	step := digits.FindString(folder)
	parts := func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`/"',:`, r) }
	return slices.ContainsFunc(texts, func(text string) bool {
		isStep := step != "" && text != "" && strings.TrimLeft(text, "0") == strings.TrimLeft(step, "0")
		return isStep || text == folder || slices.Contains(strings.FieldsFunc(text, parts), folder)
	})
}
