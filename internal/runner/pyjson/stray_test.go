package pyjson

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLinesThatAreNoObjectsAreCounted(t *testing.T) {
	const text = "[{\"a\": NaN},\n{\n\"a\": 2}]\n\nloss=3\n{'a': 4}\n{\"a\": 5}\n{\"a\":"
	for whole, want := range map[bool]int{false: 2, true: 3} {
		count, first, err := StrayLines(strings.NewReader(text), whole)
		require.NoError(t, err)
		assert.Equal(t, [2]int{want, 5}, [2]int{count, first})
	}
}
