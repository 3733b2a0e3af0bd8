package runscript

import (
	"embed"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/runner/pyentry"
)

//go:embed python/*.py python/gpudev/*.py python/gpudev/_entry/*.py
var pythonSources embed.FS

// Under RunDir/run/python/, command.sh writes:
//
//	library/gpudev.py    what `import gpudev` finds on PYTHONPATH
//	library/_gpudev/     the module itself; for an entry, with the wrapper in _entry/
//	entry/<file>         the launcher, named as the entry's file for the sake of usage messages
//	entry.first          the id and the folder of the entry's first process

// pythonFiles returns their contents by their paths, and the launcher's path or "".
func pythonFiles(config Config) (files map[string]string, launcher string) {
	files = map[string]string{"library/gpudev.py": pythonSource("python/fallback.py")}
	addFolder := func(folder string) {
		names, _ := fs.Glob(pythonSources, "python/"+folder+"/*.py") // the pattern is valid
		for _, name := range names {
			files["library/_"+strings.TrimPrefix(name, "python/")] = pythonSource(name)
		}
	}
	addFolder("gpudev")
	if config.Entry == "" {
		return files, ""
	}
	file, function, _ := pyentry.Split(config.Entry) // checked when the run was planned
	launcher = "entry/" + path.Base(file)
	addFolder("gpudev/_entry")
	files["entry.first"] = ""
	files[launcher] = fmt.Sprintf("%s\n\nlaunch(%s, %s, %s, %s)\n", pythonSource("python/launcher.py"),
		pythonBytes(file), pythonBytes(function), pythonDict(config.Args), pythonDict(config.Variables))
	return files, launcher
}

// forPrintf returns each path and then its content for `printf %b`. That has
// no quote or newline, which each layer of quoting on the way would multiply.
func forPrintf(files map[string]string) (words []string) {
	escape := strings.NewReplacer(`\`, `\\`, "\n", `\n`, "'", `\0047`)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		words = append(words, name, escape.Replace(files[name]))
	}
	return words
}

func pythonSource(name string) string {
	source, _ := pythonSources.ReadFile(name) // it is embedded
	return string(source)
}

// pythonBytes makes a literal of any bytes, which need not be UTF-8.
func pythonBytes(text string) string {
	var out strings.Builder
	for _, char := range []byte(text) {
		if char < ' ' || char > '~' || char == '"' || char == '\\' {
			fmt.Fprintf(&out, `\x%02x`, char)
		} else {
			out.WriteByte(char)
		}
	}
	return `b"` + out.String() + `"`
}

func pythonDict(settings map[string]string) string {
	var items []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		items = append(items, pythonBytes(name)+": "+pythonBytes(settings[name]))
	}
	return "{" + strings.Join(items, ", ") + "}"
}
