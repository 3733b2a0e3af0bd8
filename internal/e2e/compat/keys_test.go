package compat

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// storedKeys lists the JSON of a type, as "path:kind".
func storedKeys(path string, of reflect.Type) (keys []string) {
	switch kind := of.Kind(); {
	case of == reflect.TypeFor[time.Time]():
		return []string{path + ":time"}
	case kind == reflect.Pointer:
		return storedKeys(path, of.Elem())
	case kind == reflect.Slice:
		return storedKeys(path+"[]", of.Elem())
	case kind == reflect.Map:
		return storedKeys(path+"{}", of.Elem())
	case kind != reflect.Struct:
		return []string{path + ":" + kind.String()}
	}
	for field := range of.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "-" || !field.IsExported() && !field.Anonymous {
			continue
		}
		keys = append(keys, storedKeys(strings.TrimSuffix(path+"."+name, "."), field.Type)...)
	}
	return keys
}

// No fixture holds every key: some are written only after a provider's fault.
func TestStoredKeysKeepTheirNamesAndKinds(t *testing.T) {
	keys := storedKeys("entry", reflect.TypeFor[journal.Entry]())
	keys = append(keys, storedKeys("run", reflect.TypeFor[runstore.Record]())...)
	keys = append(keys, storedKeys("trial", reflect.TypeFor[runstore.Trial]())...)
	keys = append(keys, storedKeys("machine", reflect.TypeFor[runstore.Machine]())...)
	keys = append(keys, storedKeys("settings", reflect.TypeFor[runstore.Settings]())...)
	requireKept(t, "testdata/keys.txt", keys, "a released key may change or go only with a new state.Format")
}
