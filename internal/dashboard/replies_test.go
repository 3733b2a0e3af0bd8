package dashboard

import (
	"cmp"
	"go/ast"
	"go/parser"
	"go/token"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// tsc checks the page against types.d.ts, and this checks that against the server.
func TestThePageDeclaresEachReplyAsItIsSent(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "replies.go", nil, parser.SkipObjectResolution)
	require.NoError(t, err)
	var wanted []string
	for node := range ast.Preorder(file) {
		if spec, ok := node.(*ast.TypeSpec); ok {
			if fields, ok := spec.Type.(*ast.StructType); ok {
				wanted = append(wanted, tsInterface(spec.Name.Name, fields.Fields.List))
			}
		}
	}
	declared, err := page.ReadFile("page/types.d.ts")
	require.NoError(t, err)
	_, replies, _ := strings.Cut(strings.ReplaceAll(string(declared), "\r", ""), "// The structs of replies.go, in its order. A test compares them.\n\n")
	assert.Equal(t, strings.Join(wanted, "\n"), replies)
}

func tsInterface(name string, fields []*ast.Field) string {
	var embedded, lines []string
	for _, field := range fields {
		if field.Tag == nil {
			embedded = append(embedded, tsType(field.Type))
			continue
		}
		key := strings.Replace(reflect.StructTag(strings.Trim(field.Tag.Value, "`")).Get("json"), ",omitzero", "?", 1)
		kind := tsType(field.Type)
		if name == "Points" && key == "x" { // it is always finite
			kind = "number[]"
		}
		lines = append(lines, "  "+key+": "+kind+";\n")
	}
	if len(embedded) > 0 {
		name += " extends " + strings.Join(embedded, ", ")
	}
	return "export interface " + name + " {\n" + strings.Join(lines, "") + "}\n"
}

var tsNames = map[string]string{
	"bool": "boolean", "int": "number", "int64": "number", "float64": "number", "Time": "string", "Number": "Metric", "Floats": "(number | null)[]",
}

func tsType(goType ast.Expr) string {
	switch t := goType.(type) {
	case *ast.ArrayType:
		return tsType(t.Elt) + "[]"
	case *ast.MapType:
		return "Record<string, " + tsType(t.Value) + ">"
	case *ast.StarExpr:
		return tsType(t.X)
	case *ast.SelectorExpr:
		return tsType(t.Sel)
	case *ast.Ident:
		return cmp.Or(tsNames[t.Name], t.Name)
	}
	return "unknown"
}
