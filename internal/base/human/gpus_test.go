package human

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGPUsAreReadAsSkyPilotsUsersWriteThem(t *testing.T) {
	for text, want := range map[string]string{
		" ": "", "H100:8": "H100:8", " h100 , RTX 4090 : 2 ": "h100,RTX 4090:2", "RunPod / h100:4,vastai/a100": "runpod/h100:4,vastai/a100",
		"local/": "local/", "local/:2": "local/:2", "cheapest:2": "cheapest:2",
		"['L4:1', 'H100:1']": "L4:1,H100:1", `{"L4:1", "H100"}`: "{L4:1,H100}", "{A100:1, V100:1}": "{A100:1,V100:1}", "{'A100': 1, 'V100': 4}": "{A100:1,V100:4}",
	} {
		list, err := ParseGPUs(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, list.String())
		again, _ := ParseGPUs(want)
		assert.Equal(t, list, again)
	}
}

func TestMiswrittenGPUsAreRefused(t *testing.T) {
	for text, says := range map[string]string{
		"h100,": "without a name", ",": "without a name", ":8": "without a name", "[]": "without a name", "/h100": "no provider",
		"h100:": `count ""`, "h100:0": `count "0"`, "h100:-1": `count "-1"`, "h100:1.5": `count "1.5"`, "h100:2:3": `count "2:3"`, "h100:4+": `count "4+"`,
		"H100:0.5": "TrialGPUs", strings.Repeat("t4,", 40) + "t4": "more than 32",
	} {
		_, err := ParseGPUs(text)
		assert.ErrorContains(t, err, says, text)
		assert.Equal(t, text, GPUsOn("local", text))
		assert.Equal(t, text, UncountedGPUs(text))
	}
}

func TestEveryEntryIsHeldToTheProvider(t *testing.T) {
	for text, want := range map[string]string{
		"": "local/", "h100:8, a100": "local/h100:8,local/a100", "runpod/h100,t4": "local/t4", "{l4,Local/t4}": "{local/l4,local/t4}",
	} {
		assert.Equal(t, want, GPUsOn("local", text))
	}
}
