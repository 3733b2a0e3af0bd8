package dashboard

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (n *Number) UnmarshalJSON(text []byte) error {
	value, err := strconv.ParseFloat(strings.Trim(string(text), `"`), 64)
	*n = Number(value)
	return err
}

func (f *Floats) UnmarshalJSON(text []byte) error {
	var values []*float64
	err := json.Unmarshal(text, &values)
	for _, value := range values {
		if value == nil {
			value = new(math.NaN())
		}
		*f = append(*f, *value)
	}
	return err
}

func TestNumbersThatAreNotFiniteSurviveJSON(t *testing.T) {
	text, err := json.Marshal([]Number{1e-7, Number(math.NaN()), Number(math.Inf(1)), Number(math.Inf(-1))})
	require.NoError(t, err)
	assert.JSONEq(t, `[1e-7, "NaN", "Infinity", "-Infinity"]`, string(text))

	text, err = json.Marshal(Points{Y: Floats{1, math.NaN(), math.Inf(-1)}})
	require.NoError(t, err)
	assert.JSONEq(t, `{"x": [], "y": [1, null, null]}`, string(text))
}
