package checkpoint

import (
	"os"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// largestPointer is the size up to which a file, such as "latest", may name a step's folder.
const largestPointer = 512

// pointers holds the text of each link and small file of a save that is not a step's. local finds a file's copy.
func pointers(s save, local func(filesync.File) string) (texts []string) {
	if s.pattern != s.name {
		return nil
	}
	for _, file := range s.state {
		if file.Link != "" {
			texts = append(texts, file.Link)
		} else if file.Size <= largestPointer {
			text, _ := os.ReadFile(local(file)) // what is not there points nowhere
			texts = append(texts, strings.TrimSpace(string(text)))
		}
	}
	return texts
}

// pointsTo reports whether one of the texts is a folder's path or its step's number, or names a step's folder among other things.
func pointsTo(texts []string, folder string) bool {
	name, step := path.Base(folder), stepOf(folder)
	parts := func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`/"',:`, r) }
	return folder != topLevel && slices.ContainsFunc(texts, func(text string) bool {
		if step == "" {
			return strings.HasPrefix(text+"/", name+"/")
		}
		isStep := text != "" && strings.TrimLeft(text, "0") == strings.TrimLeft(step, "0")
		return isStep || text == name || slices.Contains(strings.FieldsFunc(text, parts), name)
	})
}
