// Package attendant leaves a process behind to look after the runs and sandboxes of a state folder.
//
// That process is this same program, started again and caught in an init
// function. It makes its client from an Order, which it gets through a pipe,
// since the providers' settings may hold keys.
package attendant

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/provider"
)

// Order describes a client. gpudev.Config documents the fields.
type Order struct {
	StateDir, Store    string
	Providers, Standby []Recipe
	Names              map[string]string
}

// Recipe is a provider as its constructor was asked for it.
type Recipe struct {
	Name     string
	Settings json.RawMessage
}

// WithRecipe lets another process make the same provider, with the constructor that is registered for its name.
func WithRecipe[Config any](handle provider.Handle, config Config) provider.Handle {
	settings, _ := json.Marshal(config) // what cannot be encoded has no recipe
	return handle.WithSettings(settings)
}

// Recipes keeps nil apart from empty. ok is false if a provider has none.
func Recipes(handles []provider.Handle) (recipes []Recipe, ok bool) {
	for _, handle := range handles {
		if handle.Settings() == nil {
			return nil, false
		}
		recipes = append(recipes, Recipe{handle.Name(), handle.Settings()})
	}
	return recipes, true
}

// providerVariable matches the variables that can change what a provider does.
var providerVariable = regexp.MustCompile(`^((GPUDEV|GPU_DEV|AWS|RUNPOD|VAST|HOTAISLE)_.*|KUBECONFIG|PATH|HOME|XDG_CONFIG_HOME|SSH_AUTH_SOCK)=`)

// file names one of the attendant's files. Clients with the same settings share one attendant.
func (o Order) file(extension string) string {
	variables := slices.DeleteFunc(os.Environ(), func(entry string) bool { return !providerVariable.MatchString(entry) })
	slices.Sort(variables)
	variables = append(variables, o.Store)
	recipes, _ := json.Marshal([][]Recipe{o.Providers, o.Standby}) // they were JSON before
	sum := sha256.Sum256(append(recipes, strings.Join(variables, "\x00")...))
	return filepath.Join(o.StateDir, "attendants", hex.EncodeToString(sum[:8])+extension)
}
