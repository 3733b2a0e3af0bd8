package manual

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

var (
	// localLink finds a path, an anchor, and a title that names a test.
	localLink   = regexp.MustCompile(`\]\(([^):#\s]*)(?:#([^)\s]*))?(?: "(\w+)")?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	linkTarget  = regexp.MustCompile(`\]\([^)]*\)`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func prose(page string) string { return fence.ReplaceAllString(page, "") }

// anchors names a page's headings as GitHub does.
func anchors(page string) (names []string) {
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(prose(page), -1) {
		words := punctuation.ReplaceAllString(linkTarget.ReplaceAllString(match[1], ""), "")
		name := strings.ReplaceAll(strings.ToLower(words), " ", "-")
		if earlier := seen[name]; earlier > 0 {
			names = append(names, fmt.Sprintf("%s-%d", name, earlier))
		} else {
			names = append(names, name)
		}
		seen[name]++
	}
	return names
}

func TestAnAnchorIsAHeadingWithoutItsPunctuation(t *testing.T) {
	page := "# Runs\n## `/home/dev`, and [spot](a.md) re-use\n```sh\n# a comment\n```\n### Runs\n"
	assert.Equal(t, []string{"runs", "homedev-and-spot-re-use", "runs-1"}, anchors(page))
}

func TestLinksLeadToAFileAHeadingOrATest(t *testing.T) {
	texts := pages(t)
	for path, text := range texts {
		for _, link := range localLink.FindAllStringSubmatch(prose(text), -1) {
			target, anchor, test := path, link[2], link[3]
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			if _, err := os.Stat(target); !assert.NoError(t, err, "a link in %s", path) {
				continue
			}
			if anchor != "" {
				assert.Contains(t, anchors(texts[target]), anchor, "a link from %s to %s", path, target)
			}
			if test != "" {
				source, err := os.ReadFile(target)
				assert.NoError(t, err)
				assert.True(t, strings.Contains(string(source), "\nfunc "+test+"("), "%s cites %s, which %s lacks", path, test, target)
			}
		}
	}
}

func TestTheREADMEListsEveryPage(t *testing.T) {
	texts := pages(t)
	for path := range texts {
		name := strings.TrimPrefix(filepath.ToSlash(path), root+"/")
		if name != "README.md" {
			assert.True(t, strings.Contains(texts[filepath.Join(root, "README.md")], "]("+name+")"), "the README does not list %s", name)
		}
	}
}
