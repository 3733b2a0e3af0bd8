package errs

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var flags = map[string]string{"Spec.Name": "--name", "Spec.MaxSpend": "--max-spend", "RunPodConfig.APIKey": ""}

func TestOnlyTheFormatsNamesAreRenamed(t *testing.T) {
	err := Errorf("%w: {Spec.Name} %s is taken", ErrInvalid, "Spec.MaxSpend-{Spec.Name}-%d").Hint("raise {Spec.MaxSpend} by %d%%", 5)
	assert.Equal(t, "invalid request: Spec.Name Spec.MaxSpend-{Spec.Name}-%d is taken; raise Spec.MaxSpend by 5%", err.Error())
	assert.Equal(t, "invalid request: --name Spec.MaxSpend-{Spec.Name}-%d is taken; raise --max-spend by 5%", err.Text().Render(flags))
}

func TestTheFieldAndTheHintSurviveWrappingJoiningAndStoring(t *testing.T) {
	inner := Errorf("%w: see {Client.List} for %s", ErrNotFound, Name("Spec.Name")).Hint("raise {Spec.MaxSpend}")
	err := Errorf("trial %q: %w", "a", errors.Join(fs.ErrNotExist, errors.Join(About("vastai", inner)), Errorf("other").Hint("wait")))
	require.ErrorIs(t, err, ErrNotFound)
	require.ErrorIs(t, err, fs.ErrNotExist)

	stored, jsonErr := json.Marshal(TextOf(err))
	require.NoError(t, jsonErr)
	var text Text
	require.NoError(t, json.Unmarshal(stored, &text))
	assert.Equal(t, "trial \"a\": file does not exist\nvastai: not found: see Client.List for --name; raise --max-spend\nother; wait", text.Render(flags))
	assert.Equal(t, Name("Spec.Name"), text.Field())
	assert.Equal(t, "raise --max-spend", text.Hint().Render(flags))
}

func TestVerbsFormatAsInFmt(t *testing.T) {
	const format = "%5.1f|%-4s|%.3q|%v|%v|%x|{not a name}|%s"
	args := []any{1.25, "a", "abcdef", nil, []int{1}, 255, ErrAuth}
	assert.Equal(t, fmt.Sprintf(format, args...), Sprintf(format, args...).String())
	assert.True(t, Sprintf(format, args...).IsPlain())
	assert.NotErrorIs(t, Errorf("%v", ErrAuth), ErrAuth)
}

func TestANameThatAToolLacksGoesWithItsOr(t *testing.T) {
	text := Sprintf("set RUNPOD_API_KEY or {RunPodConfig.APIKey}, or {Spec.Name}")
	assert.Equal(t, "set RUNPOD_API_KEY or RunPodConfig.APIKey, or Spec.Name", text.String())
	assert.Equal(t, "set RUNPOD_API_KEY, or --name", text.Render(flags))
}

func TestOnlyATemporaryHintIsLeftOutOfWhatLasts(t *testing.T) {
	err := errors.Join(Errorf("a").Hint("b"), Errorf("c").TemporaryHint("call {Client.Reap}"))
	assert.Equal(t, "a; b\nc; call Client.Reap", TextOf(err).String())
	assert.Equal(t, "a; b\nc", TextOf(err).Lasting().String())
}

func TestASubjectIsNamedOnce(t *testing.T) {
	require.NoError(t, About("osdc", nil))
	assert.EqualError(t, About("osdc", About("osdc", ErrAuth)), "osdc: not authorised")
	assert.EqualError(t, About("runpod", About("osdc", ErrAuth)), "runpod: osdc: not authorised")
}

func TestAHintLeavesItsErrorAsItWas(t *testing.T) {
	base := Errorf("full")
	assert.EqualError(t, base.Hint("wait"), "full; wait")
	assert.EqualError(t, base, "full")
}
