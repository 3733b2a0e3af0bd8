package checkpoint

import (
	"regexp"
	"strings"
)

// topLevel names the save of the files that lie in no folder.
const topLevel = "."

var (
	digits   = regexp.MustCompile(`\d+`)
	stepWord = regexp.MustCompile(`(?i)(step|epoch|iter[a-z]*|ckpt|checkpoint|update|batch)s?[^a-z0-9/]?\d|\d_steps`)
	// The numbers in such a name count the pieces of one save, not steps.
	shardName = regexp.MustCompile(`(?i)(shard|rank|part|layer|worker|expert)[_-]?\d|\d[_-]of[_-]\d|\.distcp$`)
	tempName  = regexp.MustCompile(`(?i)(^|[^a-z])(tmp|temp|partial|incomplete|new|next|lock)([^a-z]|$)|\.part$|~$`)
)

func hasDigit(name string) bool { return strings.ContainsAny(name, "0123456789") }

// namesStep reports whether a file's or folder's name holds a step, as "epoch=3.ckpt" and "100" do.
func namesStep(name string) bool {
	number, _, _ := strings.Cut(name, ".")
	return hasDigit(name) && (stepWord.MatchString(name) || digits.FindString(number) == number)
}

// saveOf names a file's save: the first step's folder that holds it, else its top-level folder.
func saveOf(path string) string {
	top, _, nested := strings.Cut(path, "/")
	if !nested {
		return topLevel
	}
	if namesStep(top) {
		return top
	}
	for end := len(top); ; {
		folder, _, nested := strings.Cut(path[end+1:], "/")
		if !nested {
			return top
		}
		// Further down, a bare number is as likely to be a rank or a chunk.
		if end += 1 + len(folder); hasDigit(folder) && stepWord.MatchString(folder) {
			return path[:end]
		}
	}
}

// pattern is the same for paths that differ only in the step: "exp2/step-#".
func pattern(path string) string {
	cut := strings.LastIndexByte(path, '/') + 1
	if name := path[cut:]; hasDigit(name) && !shardName.MatchString(name) {
		return path[:cut] + digits.ReplaceAllString(name, "#")
	}
	return path
}

// role is the same for a file and for the one that takes its place in the next save.
func role(path string) string {
	folder := saveOf(path)
	if folder == topLevel || pattern(folder) == folder {
		return pattern(path)
	}
	// In a step's folder, only a number that repeats the step is one. A single digit may as well count shards.
	rest := path[len(folder):]
	if step := stepOf(folder); len(step) > 1 && strings.Contains(rest, step) {
		rest = digits.ReplaceAllStringFunc(rest, func(number string) string {
			if number == step {
				return "#"
			}
			return number
		})
	}
	return pattern(folder) + rest
}

// stepOf is the first number in the last name of a path, or "".
func stepOf(path string) string { return digits.FindString(path[strings.LastIndexByte(path, '/')+1:]) }
