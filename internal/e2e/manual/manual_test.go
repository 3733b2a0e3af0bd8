package manual

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
)

const root = "../../.."

// imports are at hand in a block that is not a whole file.
var imports = []string{
	"bytes", "context", "errors", "fmt", "io", "io/fs", "log", "net/http", "os", "os/signal", "strings", "testing", "time",
	"golang.org/x/sync/errgroup", "github.com/gpudev-go/gpudev", "github.com/gpudev-go/gpudev/kube", "github.com/gpudev-go/gpudev/gpudevtest",
	"github.com/gpudev-go/gpudev/search",
}

func pages(t *testing.T) map[string]string {
	paths, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	require.NoError(t, err)
	texts := map[string]string{}
	for _, path := range append(paths, filepath.Join(root, "README.md")) {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		texts[path] = strings.ReplaceAll(string(text), "\r\n", "\n")
	}
	return texts
}

var goBlock = regexp.MustCompile("(?ms)^```go\n(.*?)^```")

func TestTheGoCodeCompiles(t *testing.T) {
	importer := testkit.Importer(t, imports...)
	blocks := 0
	for path, text := range pages(t) {
		for _, match := range goBlock.FindAllStringSubmatchIndex(text, -1) {
			blocks++
			code := text[match[2]:match[3]]
			whole := strings.HasPrefix(code, "package ")
			source := fmt.Sprintf("//line %s:%d\n%s", path, strings.Count(text[:match[2]], "\n")+1, code)
			if !whole {
				source = `package page; import ("` + strings.Join(imports, `"; "`) + "\")\n" +
					"func _(ctx context.Context, client *gpudev.Client, sb *gpudev.Sandbox, mux *http.ServeMux, t *testing.T) (err error) {{\n" + source + "}\nreturn nil\n}"
			}
			files := token.NewFileSet()
			file, err := parser.ParseFile(files, "", source, 0)
			require.NoError(t, err)
			config := types.Config{Importer: importer, Error: func(err error) {
				if whole || !strings.Contains(err.Error(), "and not used") {
					t.Error(err)
				}
			}}
			_, _ = config.Check("page", files, []*ast.File{file}, nil) // Error has heard of each
		}
	}
	assert.Positive(t, blocks)
}

var localLink = regexp.MustCompile(`\]\(([^):#\s]+)(#[^)]*)?\)`)

func TestLinksLeadSomewhereAndTheREADMEListsEveryPage(t *testing.T) {
	texts := pages(t)
	for path, text := range texts {
		for _, link := range localLink.FindAllStringSubmatch(goBlock.ReplaceAllString(text, ""), -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(path), link[1]))
			assert.NoError(t, err, "a link in %s", path)
		}
		if name := filepath.Base(path); name != "README.md" {
			assert.True(t, strings.Contains(texts[filepath.Join(root, "README.md")], "(docs/"+name+")"), "the README does not list %s", name)
		}
	}
}
