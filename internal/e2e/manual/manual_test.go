package manual

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
)

// imports are at hand in a block that is not a whole file.
var imports = []string{
	"bytes", "context", "errors", "fmt", "io", "io/fs", "log", "net/http", "os", "os/signal", "strings", "testing", "time",
	"golang.org/x/sync/errgroup", "github.com/gpudev-go/gpudev", "github.com/gpudev-go/gpudev/kube", "github.com/gpudev-go/gpudev/gpudevtest",
	"github.com/gpudev-go/gpudev/search",
}

func TestTheGoCodeCompiles(t *testing.T) {
	importer := testkit.Importer(t, imports...)
	compiled := 0
	for path, text := range pages(t) {
		for _, b := range blocks(text) {
			if b.language != "go" || path == tutorial { // its blocks build on each other, and its own test runs them
				continue
			}
			compiled++
			whole := strings.HasPrefix(b.code, "package ")
			source := fmt.Sprintf("//line %s:%d\n%s", path, b.line, b.code)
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
	assert.Positive(t, compiled)
}
