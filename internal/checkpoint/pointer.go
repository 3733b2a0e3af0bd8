package checkpoint

import (
	"context"
	"path"
	"slices"
	"strings"
	"unicode"
)

// largestPointer is the size up to which a file, such as "latest", may name a step's folder.
const largestPointer = 512

// pointers holds the text of each link and small file of the saves that are not a step's.
func pointers(ctx context.Context, in draft, of ...save) (texts []string, _ error) {
	for _, s := range of {
		if s.pattern != s.name {
			continue
		}
		for _, file := range s.state {
			if file.Link != "" {
				texts = append(texts, file.Link)
			} else if file.Size <= largestPointer {
				text, err := in.read(ctx, file)
				if err != nil {
					return nil, err
				}
				texts = append(texts, strings.TrimSpace(text))
			}
		}
	}
	return texts, nil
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
