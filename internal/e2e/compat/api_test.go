package compat

import (
	"flag"
	"fmt"
	"go/types"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
)

const (
	module  = "github.com/gpudev-go/gpudev"
	apiFile = "testdata/api.txt"
)

var addToAPI = flag.Bool("add", false, "record additions to the exported API; it never drops a line")

func TestTheExportedAPIOnlyGrows(t *testing.T) {
	paths := []string{module, module + "/kube", module + "/gpudevtest"}
	importer := testkit.Importer(t, paths...)
	var current []string
	for _, path := range paths {
		pkg, err := importer.Import(path)
		require.NoError(t, err)
		current = append(current, describePackage(pkg)...)
	}
	text, err := os.ReadFile(apiFile)
	require.NoError(t, err)
	pinned := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })

	assert.Empty(t, without(pinned, current), "removed or changed: programs that use these would break")
	added := without(current, pinned)
	if *addToAPI {
		all := slices.Sorted(slices.Values(append(pinned, added...)))
		require.NoError(t, os.WriteFile(apiFile, []byte(strings.Join(all, "\n")+"\n"), 0o644))
	} else {
		assert.Empty(t, added, "new, and to be kept for good: record it with go test ./internal/e2e/compat -add")
	}
	for _, line := range current {
		assert.NotRegexp(t, `/internal/|pkg/sftp|aws|k8s\.io`, line, "the API must not show this type")
	}
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

// describePackage gives a line for each thing that a program can depend on.
func describePackage(pkg *types.Package) (lines []string) {
	add := func(name, format string, t types.Type) {
		lines = append(lines, pkg.Name()+"."+name+" "+fmt.Sprintf(format, describeType(t)))
	}
	for _, name := range pkg.Scope().Names() {
		switch object := pkg.Scope().Lookup(name); object := object.(type) {
		case *types.Const:
			if object.Exported() {
				add(name, "const %s = "+object.Val().ExactString(), object.Type())
			}
		case *types.TypeName:
			if object.Exported() {
				describeNamed(name, object.Type().(*types.Named), add)
			}
		default:
			if object.Exported() {
				add(name, "%s", object.Type())
			}
		}
	}
	return lines
}

func describeNamed(name string, named *types.Named, add func(name, format string, t types.Type)) {
	if structure, ok := named.Underlying().(*types.Struct); ok {
		add(name, "type %s", types.NewStruct(nil, nil))
		for field := range structure.Fields() {
			if field.Exported() {
				add(name+"."+field.Name(), "field %s", field.Type())
			}
		}
	} else {
		add(name, "type %s", named.Underlying())
	}
	for method := range named.Methods() {
		if _, pointer := method.Signature().Recv().Type().(*types.Pointer); method.Exported() && pointer {
			add(name+"."+method.Name(), "pointer method %s", method.Type())
		} else if method.Exported() {
			add(name+"."+method.Name(), "method %s", method.Type())
		}
	}
}

// describeType leaves out the names of parameters, which may change.
func describeType(t types.Type) string {
	if signature, ok := t.(*types.Signature); ok {
		unnamed := func(tuple *types.Tuple) *types.Tuple {
			var vars []*types.Var
			for v := range tuple.Variables() {
				vars = append(vars, types.NewParam(0, nil, "", v.Type()))
			}
			return types.NewTuple(vars...)
		}
		t = types.NewSignatureType(nil, nil, nil, unnamed(signature.Params()), unnamed(signature.Results()), signature.Variadic())
	}
	return strings.ReplaceAll(types.TypeString(t, nil), "github.com/gpudev-go/", "")
}
