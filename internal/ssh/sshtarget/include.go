package sshtarget

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// includedFiles lists the files of an Include line, in the order of reading.
func (r *reader) includedFiles(rest string) ([]string, error) {
	patterns, err := splitWords(rest)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, pattern := range patterns {
		if pattern, err = r.expandIfAble(pattern); err != nil {
			return nil, err
		}
		dir, pattern, err := r.cutHome(pattern)
		switch volume := filepath.VolumeName(pattern); {
		case err != nil: // ssh finds no file there
			continue
		case dir != "":
		case filepath.IsAbs(pattern):
			dir, pattern = volume, pattern[len(volume):]
		default:
			dir = r.base
		}
		files = append(files, glob(dir, pattern)...)
	}
	return files, nil
}

// glob differs from filepath.Glob as the shell does: a wildcard skips hidden
// files, "[!a]" negates, and ".." follows links. It takes dir literally.
func glob(dir, pattern string) []string {
	paths := []string{dir}
	for part := range strings.FieldsFuncSeq(filepath.ToSlash(pattern), func(r rune) bool { return r == '/' }) {
		var longer []string
		for _, parent := range paths {
			parent += string(filepath.Separator)
			for _, name := range namesLike(parent, part) {
				longer = append(longer, parent+name)
			}
		}
		paths = longer
	}
	slices.Sort(paths)
	return slices.DeleteFunc(paths, func(path string) bool {
		info, err := os.Stat(path)
		return err != nil || info.IsDir()
	})
}

func namesLike(dir, pattern string) []string {
	if !strings.ContainsAny(pattern, `*?[\`) {
		return []string{pattern}
	}
	var names []string
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		matched, _ := path.Match(strings.ReplaceAll(pattern, "[!", "[^"), entry.Name())
		if matched && (pattern[0] == '.' || entry.Name()[0] != '.') {
			names = append(names, entry.Name())
		}
	}
	return names
}
