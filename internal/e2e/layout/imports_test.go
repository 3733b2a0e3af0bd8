package layout

import (
	"bytes"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module, root = "github.com/gpudev-go/gpudev", "../../.."

// kinds sorts the packages by their paths. The first match holds.
var kinds = []struct{ path, kind string }{
	{`^internal/(testkit|e2e|bench|provider/conformance|.*test)(/|$)`, "rig"},
	{`^internal/base/human$`, "human"},
	{`^internal/base/`, "base"},
	{`^internal/state$`, "state"},
	{`^internal/state/journal$`, "journal"},
	{`^internal/state/runstore$`, "runstore"},
	{`^internal/provider(/catalog|/watchdog)?$`, "contract"},
	{`^internal/provider/`, "driver"},
	{`^internal/ssh/sshkeys$`, "keys"},
	{`^internal/ssh/`, "ssh"},
	{`^internal/remote$`, "remote"},
	{`^internal/remote/filesync(/|$)`, "filesync"},
	{`^internal/project(/|$)`, "project"},
	{`^internal/store/direct(/|$)`, "direct"},
	{`^internal/store(/|$)`, "store"},
	{`^internal/model$`, "model"},
	{`^internal/snapshot$`, "snapshot"},
	{`^internal/prune$`, "prune"},
	{`^internal/limits$`, "limits"},
	{`^internal/usage$`, "usage"},
	{`^internal/curve$`, "curve"},
	{`^internal/dashboard(/|$)`, "dashboard"},
	{`^internal/state/secrets$`, "secrets"},
	{`^internal/checkpoint$`, "checkpoint"},
	{`^internal/attendant$`, "attendant"},
	{`^internal/sandbox$`, "sandbox"},
	{`^internal/runner(/|$)`, "runner"},
	{`^internal/sweep(/|$)`, "sweep"},
	{`^search$`, "search"},
	{`^\.$`, "root"},
	{`^(kube|gpudevtest)$`, "provider"},
	{`^(cmd|examples)/`, "program"},
}

// mayImport is what each kind may import, beside its own kind. All but programs may import the base too.
var mayImport = map[string]string{
	"human":      "",
	"base":       "",
	"state":      "",
	"journal":    "state",
	"runstore":   "state journal store",
	"snapshot":   "state store project",
	"prune":      "runstore store runner usage",
	"limits":     "state journal contract",
	"usage":      "state journal runstore limits",
	"curve":      "runstore runner",
	"dashboard":  "journal runstore contract sandbox limits usage curve runner sweep store model secrets",
	"keys":       "state",
	"contract":   "keys",
	"ssh":        "state contract keys",
	"remote":     "contract keys ssh",
	"project":    "",
	"search":     "",
	"store":      "state",
	"direct":     "store remote filesync",
	"model":      "state runstore store checkpoint project snapshot runner sweep",
	"secrets":    "state",
	"filesync":   "ssh remote project",
	"driver":     "state contract keys ssh remote",
	"sandbox":    "state journal limits contract keys ssh remote filesync",
	"checkpoint": "state filesync store",
	"attendant":  "state contract",
	"runner":     "state journal runstore contract remote filesync sandbox checkpoint project store direct snapshot secrets",
	"sweep":      "journal runstore contract sandbox runner search",
	"root":       "state journal limits usage dashboard runstore contract driver remote filesync sandbox runner sweep attendant prune secrets search store model",
	"provider":   "root contract driver ssh attendant",
	"program":    "root provider human search",
}

func kindOf(path string) string {
	for _, k := range kinds {
		if regexp.MustCompile(k.path).MatchString(path) {
			return k.kind
		}
	}
	return ""
}

func allowed(from, to string) bool {
	from, to = kindOf(from), kindOf(to)
	if from == "rig" || from != "program" && (to == "base" || to == "human") {
		return from != ""
	}
	return from != "" && (from == to || slices.Contains(strings.Fields(mayImport[from]), to))
}

// sources parses the module's files for every system, without tests, by their folders.
func sources(t *testing.T) map[string][]*ast.File {
	packages := map[string][]*ast.File{}
	require.NoError(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == "testdata" || entry.Name() == ".git") {
			return fs.SkipDir
		}
		if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path.Join(root, name), nil, parser.SkipObjectResolution)
		packages[path.Dir(name)] = append(packages[path.Dir(name)], file)
		return err
	}))
	return packages
}

func TestImportsRunOneWay(t *testing.T) {
	for dir, files := range sources(t) {
		assert.NotEmpty(t, kindOf(dir), "%s has no place in the architecture", dir)
		for _, file := range files {
			for _, spec := range file.Imports {
				if rest, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ours {
					assert.True(t, allowed(dir, path.Clean("."+rest)), "%s may not import %s", dir, spec.Path.Value)
				}
			}
		}
	}
}

func TestAnImportThatRunsTheWrongWayIsRefused(t *testing.T) {
	for _, wrong := range [][2]string{
		{"internal/sandbox", "internal/runner"}, {"internal/runner", "internal/sweep"}, {"internal/sweep", "."},
		{"internal/sandbox", "internal/provider/osdc"}, {"internal/provider/osdc", "internal/state/journal"},
		{"cmd/gpudev", "internal/base/errs"}, {"internal/runner", "internal/testkit"}, {"internal/new", "internal/base/errs"},
	} {
		assert.False(t, allowed(wrong[0], wrong[1]), wrong)
	}
}

func TestTheRootStaysSmall(t *testing.T) {
	files, err := filepath.Glob(filepath.Join(root, "*.go"))
	require.NoError(t, err)
	assert.LessOrEqual(t, len(files), 12)
	lines := 0
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		if !strings.HasSuffix(file, "_test.go") {
			lines += bytes.Count(text, []byte("\n"))
		}
	}
	assert.LessOrEqual(t, lines, 3000)
}
