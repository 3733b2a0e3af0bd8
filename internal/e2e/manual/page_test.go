package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const root = "../../.."

var tutorial = filepath.Join(root, "docs", "tutorial.md")

// pages returns the text of each page, by its path.
func pages(t *testing.T) map[string]string {
	paths, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	require.NoError(t, err)
	for _, name := range []string{"README.md", "CONTRIBUTING.md", "CHANGELOG.md"} {
		paths = append(paths, filepath.Join(root, name))
	}
	texts := map[string]string{}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		texts[path] = strings.ReplaceAll(string(text), "\r\n", "\n")
	}
	return texts
}

// block is a fenced block of a page.
type block struct {
	language, code string
	line           int    // of its code in the page, from 1
	lead           string // the prose since the block before
}

var fence = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```")

func blocks(page string) (all []block) {
	end := 0
	for _, at := range fence.FindAllStringSubmatchIndex(page, -1) {
		all = append(all, block{
			language: page[at[2]:at[3]], code: page[at[4]:at[5]],
			line: strings.Count(page[:at[4]], "\n") + 1, lead: strings.TrimSpace(page[end:at[0]]),
		})
		end = at[1]
	}
	return all
}
