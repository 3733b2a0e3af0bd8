package human

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestDurationsShowTheirTwoLargestUnits(t *testing.T) {
	for d, want := range map[time.Duration]string{
		-time.Second: "0.0s", 3240 * time.Millisecond: "3.2s", 59990 * time.Millisecond: "1m 0s",
		760 * time.Second: "12m 40s", time.Hour - 100*time.Millisecond: "1h 0m", 49*time.Hour + 5*time.Minute: "49h 5m",
	} {
		assert.Equal(t, want, Duration(d))
	}
}

func TestSizesNeverShowFourDigits(t *testing.T) {
	for n, want := range map[int64]string{999: "999 B", 38_200: "38.2 KB", 999_999: "1.0 MB", math.MaxInt64: "9.2 EB"} {
		assert.Equal(t, want, Bytes(n))
	}
}

func TestOutsideTextStaysOnItsLine(t *testing.T) {
	assert.Equal(t, "a b [2J é", Line("a\nb\x1b[2J\u009bé"))
	assert.Equal(t, "█░ é", Fit("█░ é", 4))
	assert.Equal(t, "a模", Fit("a模型", 4))
	assert.Empty(t, Fit("a", 0))
}

func TestTextIsDecodedByItsMarkAlone(t *testing.T) {
	for file, want := range map[string]string{
		"": "", "a": "a", "\ufeffé": "é", "\xff\xfe\xe9\x00": "é", "\xfe\xff\x00\xe9": "é", "caf\xe9": "caf\xe9", "\ufeff\xe9": "\xe9", "a\x00": "a\x00",
	} {
		assert.Equal(t, want, string(Decode([]byte(file))))
	}
}

func TestACutNeverSplitsACharacter(t *testing.T) {
	assert.Equal(t, "e\u0301", Fit("e\u0301x", 1))
	assert.Equal(t, "👩\u200d🔬", Fit("👩\u200d🔬x", 2))
	assert.Equal(t, "模…", Shorten("模型模型", 4))
	assert.Equal(t, "模型", Shorten("模型", 4))
}

func TestColumnsLineUpWhateverTheScript(t *testing.T) {
	var out strings.Builder
	assert.NoError(t, Table(&out, [][]string{{"NAME", "N"}, {"模型模", "1"}, {"e\u0301\tx", "2"}}))
	assert.Equal(t, "NAME    N\n模型模  1\ne\u0301 x     2\n", out.String())
}
