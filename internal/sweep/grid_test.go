package sweep_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/sweep"
)

func gridNames(values ...string) (names []string) {
	for _, trial := range sweep.Grid(map[string][]string{"M": values}) {
		names = append(names, trial.Name)
	}
	return names
}

func TestAnOrdinaryNameSpellsOutItsVariables(t *testing.T) {
	assert.Equal(t, "BATCH=32,LR=1e-3,OPT=Adam W", sweep.NameOf(map[string]string{"LR": "1e-3", "OPT": "Adam W", "BATCH": "32"}))
	longest := strings.Repeat("x", 110)
	assert.Equal(t, []string{"M=" + longest, "M=[8,16]"}, gridNames(longest, "[8,16]"))
}

func TestNamesThatWouldBeAlikeDoNotDependOnTheirOrder(t *testing.T) {
	long := strings.Repeat("é", 200)
	values := []string{"org/model", "org:model", "org_model", "..", long, long + "x", "\xff", "\xfe", "a\x1b[2J", strings.Repeat("/", 110)}
	names, folders := gridNames(values...), map[string]bool{}
	for i := range values {
		assert.True(t, sandbox.ValidName(names[i]+"~100000"), names[i])
		assert.NotContains(t, names[i], "/")
		folders[strings.ToLower(names[i])] = true
	}
	assert.Len(t, folders, len(values))
	assert.Equal(t, "M=org_model~wr7ux6fw", names[0], "stored sweeps have this name")
	slices.Reverse(values)
	assert.ElementsMatch(t, names, gridNames(values...))
	assert.Equal(t, []string{"M=org_model"}, gridNames("org/model"))
}

func TestACutNameKeepsItsShortVariables(t *testing.T) {
	assert.Regexp(t, `^LR=0\.25,SEED=1~\w{8}$`, sweep.NameOf(map[string]string{"DATA": strings.Repeat("/data", 30), "LR": "0.25", "SEED": "1"}))
}

func TestTrialsNeverShareAFolder(t *testing.T) {
	assert.Equal(t, []string{"M=1", "M=2", "M=1~2", "M=1~3"}, gridNames("1", "2", "1", "1"))
	twins := gridNames("Adam", "adam")
	assert.NotEqual(t, strings.ToLower(twins[0]), strings.ToLower(twins[1]))
	assert.Equal(t, []string{twins[1], twins[0]}, gridNames("adam", "Adam"))
}
