package layout

import (
	"go/ast"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/kube"
)

// apiName finds a name in a string literal: between braces, or as all of it.
var apiName = regexp.MustCompile(`\{((?:kube\.)?[A-Z]\w*\.[A-Z]\w*)\}|^"((?:kube\.)?[A-Z]\w*\.[A-Z]\w*)"$`)

func namesIn(files []*ast.File) (names []string) {
	for _, file := range files {
		for node := range ast.Preorder(file) {
			if literal, ok := node.(*ast.BasicLit); ok {
				for _, match := range apiName.FindAllStringSubmatch(literal.Value, -1) {
					names = append(names, match[1]+match[2])
				}
			}
		}
	}
	return names
}

func exists(name string) bool {
	for owner, value := range map[string]any{
		"Config": gpudev.Config{}, "Client": gpudev.Client{}, "Spec": gpudev.Spec{}, "Sandbox": gpudev.Sandbox{}, "Cmd": gpudev.Cmd{},
		"PublishSpec": gpudev.PublishSpec{}, "EvalSpec": gpudev.EvalSpec{}, "GetOptions": gpudev.GetOptions{}, "PutOptions": gpudev.PutOptions{},
		"RunSpec": gpudev.RunSpec{}, "Run": gpudev.Run{}, "SweepSpec": gpudev.SweepSpec{}, "Trial": gpudev.Trial{}, "Sweep": gpudev.Sweep{},
		"Limits": gpudev.Limits{}, "UsageQuery": gpudev.UsageQuery{},
		"LocalConfig": gpudev.LocalConfig{}, "HostsConfig": gpudev.HostsConfig{}, "OSDCConfig": gpudev.OSDCConfig{}, "RunPodConfig": gpudev.RunPodConfig{},
		"VastAIConfig": gpudev.VastAIConfig{}, "HotAisleConfig": gpudev.HotAisleConfig{}, "kube.Config": kube.Config{},
	} {
		if member, found := strings.CutPrefix(name, owner+"."); found {
			_, isField := reflect.TypeOf(value).FieldByName(member)
			_, isMethod := reflect.PointerTo(reflect.TypeOf(value)).MethodByName(member)
			return isField || isMethod
		}
	}
	return false
}

// libraryOnly holds the names in messages that no use of the command can bring about.
var libraryOnly = []string{
	"Client.StartRun", "Config.Signers", "Config.Standby", "Cmd.Dir", "Run.Follow", "Spec.NoWait", "RunSpec.Stdout",
	"Client.Submit", "RunSpec.Key", "RunSpec.Resume", "RunSpec.Rerun", "OSDCConfig.Environment",
}

func TestEveryNameInAMessageIsRealAndTheCommandHasAWordForIt(t *testing.T) {
	packages := sources(t)
	mapped := namesIn(packages["cmd/gpudev"])
	for dir, files := range packages {
		if kindOf(dir) == "rig" {
			continue
		}
		for _, name := range namesIn(files) {
			assert.True(t, exists(name), "%s names %s, which the API lacks", dir, name)
			assert.True(t, slices.Contains(mapped, name) || slices.Contains(libraryOnly, name), "cmd/gpudev/names.go lacks %s, from %s", name, dir)
		}
	}
}
