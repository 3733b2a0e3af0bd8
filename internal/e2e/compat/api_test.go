package compat

import (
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

const (
	module = "github.com/gpudev-go/gpudev"
	root   = "../../.."
)

// madeOfPrivateType matches an option's type, of which a program can only use the name.
var madeOfPrivateType = regexp.MustCompile(`^(\S+ type) .*\b(gpudev|kube|gpudevtest|search)\.[a-z].*`)

func TestTheExportedAPI(t *testing.T) {
	t.Parallel()
	var paths, api []string
	for _, folder := range []string{"", "/kube", "/gpudevtest", "/search"} {
		paths = append(paths, module+folder)
		// go test reuses a pass until something changes that the test itself has read.
		_, err := os.ReadDir(filepath.Join(root, folder))
		require.NoError(t, err)
	}
	importer := testkit.Importer(t, paths...)
	for _, path := range paths {
		pkg, err := importer.Import(path)
		require.NoError(t, err)
		api = append(api, describePackage(pkg)...)
	}

	t.Run("keeps every released name", func(t *testing.T) {
		var usable []string
		for _, line := range api {
			usable = append(usable, madeOfPrivateType.ReplaceAllString(line, "$1"))
		}
		requireKept(t, "testdata/api.txt", usable, "removed or changed: programs that use these would break")
	})
	t.Run("shows no internal type", func(t *testing.T) {
		for _, line := range api {
			assert.NotRegexp(t, `/internal/|pkg/sftp|aws|k8s\.io`, line)
		}
	})
}

// describePackage gives a line for each thing that a program can see.
func describePackage(pkg *types.Package) (lines []string) {
	add := func(words ...string) { lines = append(lines, pkg.Name()+"."+strings.Join(words, " ")) }
	for _, name := range pkg.Scope().Names() {
		object := pkg.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		switch object := object.(type) {
		case *types.Const:
			add(name, "const", describeType(object.Type()), "=", object.Val().ExactString())
		case *types.TypeName:
			if object.IsAlias() {
				add(name, "alias", describeType(object.Type()))
			}
			describeMembers(name, object.Type(), add)
		default:
			add(name, describeType(object.Type()))
		}
	}
	return lines
}

func describeMembers(name string, t types.Type, add func(words ...string)) {
	if structure, ok := t.Underlying().(*types.Struct); ok {
		add(name, "type struct{}")
		// A promoted field is no substitute: a literal cannot set it.
		for field := range structure.Fields() {
			if field.Exported() {
				add(name+"."+field.Name(), "field", describeType(field.Type()))
			}
		}
	} else {
		add(name, "type", describeType(t.Underlying()))
	}
	// By method sets, a method may move to an embedded type, or from the pointer to the value.
	for kind, receiver := range map[string]types.Type{"method": t, "pointer method": types.NewPointer(t)} {
		for method := range types.NewMethodSet(receiver).Methods() {
			if method.Obj().Exported() {
				add(name+"."+method.Obj().Name(), kind, describeType(method.Type()))
			}
		}
	}
}

func describeType(t types.Type) string {
	return strings.ReplaceAll(types.TypeString(plain(t), nil), "github.com/gpudev-go/", "")
}

// plain leaves out aliases and the names of parameters, which may change.
func plain(t types.Type) types.Type {
	signature, ok := types.Unalias(t).(*types.Signature)
	if !ok {
		return types.Unalias(t)
	}
	unnamed := func(tuple *types.Tuple) *types.Tuple {
		var vars []*types.Var
		for v := range tuple.Variables() {
			vars = append(vars, types.NewParam(0, nil, "", plain(v.Type())))
		}
		return types.NewTuple(vars...)
	}
	return types.NewSignatureType(nil, nil, nil, unnamed(signature.Params()), unnamed(signature.Results()), signature.Variadic())
}
