package mask

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestAStreamIsMaskedAsAWholeHoweverItIsCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.StringMatching(`[ab]{1,6}`), 1, 3).Draw(t, "values")
		pieces := rapid.SliceOf(rapid.StringMatching(`[ab ]{0,5}`)).Draw(t, "pieces")
		var got bytes.Buffer
		writer := Writer{Patterns: ForText(values), To: &got}
		for _, piece := range pieces {
			_, err := writer.Write([]byte(piece))
			require.NoError(t, err)
		}
		require.NoError(t, writer.Flush())

		text := strings.Join(pieces, "")
		want := []byte(text)
		for at := range text {
			for _, value := range values {
				if strings.HasPrefix(text[at:], value) {
					copy(want[at:], strings.Repeat("*", len(value)))
				}
			}
		}
		require.Equal(t, string(want), got.String())
	})
}

func TestOnlyThePossibleStartOfASecretIsHeldBack(t *testing.T) {
	var got bytes.Buffer
	_, err := (&Writer{Patterns: ForText([]string{"hf_token"}), To: &got}).Write([]byte("hf_tofu, hf_to"))
	require.NoError(t, err)
	assert.Equal(t, "hf_tofu, ", got.String())
}

func TestAValueIsFoundInJSONAndLineByLine(t *testing.T) {
	patterns := ForText([]string{`pa"ss<é>`, "{\n  first-long-line\n}\n"})
	for text, want := range map[string]string{
		`{"p": "pa\"ss<é>"}`:      `{"p": "**********"}`,
		`{"p": "pa\"ss<\u00e9>"}`: `{"p": "**************"}`,
		"[0] first-long-line {}":  "[0] *************** {}",
	} {
		assert.Equal(t, want, string(patterns.Apply([]byte(text))))
	}
}

func TestNumbersAndShortNamesInAResultStay(t *testing.T) {
	const result = `{"loss": 0.12345678, "who": "hunter2"}`
	assert.Equal(t, `{"loss": 0.12345678, "who": "*******"}`, string(ForJSON([]string{"loss", "12345678", "hunter2"}).Apply([]byte(result))))
}
