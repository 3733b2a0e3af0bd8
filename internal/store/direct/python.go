package direct

import (
	"embed"
	"encoding/json"
	"slices"
)

//go:embed python/*.py
var sources embed.FS

// Module is a Python module's name and source.
type Module [2]string

func ownModule(name string) Module {
	source, _ := sources.ReadFile("python/" + name + ".py") // it is embedded
	return Module{name, string(source)}
}

// Load returns Python that ends in an expression for the last of some modules.
// Each may import those before it, and direct_base, direct_http and direct_put.
func Load(modules ...Module) string {
	shared := []Module{ownModule("direct_base"), ownModule("direct_http"), ownModule("direct_put")}
	literal, _ := json.Marshal(slices.Concat(shared, modules)) // strings, which Python reads as JSON writes them
	return ownModule("loader")[1] + "\nload(" + string(literal) + ")"
}
