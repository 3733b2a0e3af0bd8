package main

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/gpudev-go/gpudev"
)

func TestAmountsReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]gpudev.USD{
		"5": 5, "5.00": 5, "$5": 5, " $ 0.50": 0.5, "5$": 5, "5 USD": 5, "US$5.": 5, "$1,250.75": 1250.75,
		".5": 0.5, "$.50": 0.5, "5.": 5, "2\u00a0usd": 2,
	} {
		got, err := parseDollars(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "$", ".", "5,00", "0,500", "-5", "NaN", "Inf", "1e3", "€5", "5 5", strings.Repeat("9", 400)} {
		_, err := parseDollars(text)
		assert.Error(t, err, text)
	}
}

func TestTimesReadAsPeopleTypeThem(t *testing.T) {
	for _, text := range []string{
		"90m", "1.5h", "1h30m", "1h 30m", "1 hour, 30 minutes", "90 MIN", "5400s", ".0625d",
		"1h30", "1 h 30", "1 hour and 30 min", "01:30:00", "1:30:00", "00:90:00", "0-1:30", "0-01:30:00", "89m60s",
	} {
		got, err := parseDuration(text)
		assert.NoError(t, err, text)
		assert.Equal(t, 90*time.Minute, got, text)
	}
	for text, want := range map[string]time.Duration{
		"1w": week, "2 weeks": 2 * week, "1w2": 9 * day, "2 days": 2 * day, "1d12": 36 * time.Hour, "1m30": 90 * time.Second,
		"1-12:00:00": 36 * time.Hour, "1-12": 36 * time.Hour, "48:00:00": 2 * day, "1h05": 65 * time.Minute,
	} {
		got, err := parseDuration(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	_, err := parseDuration("1:30")
	assert.ErrorContains(t, err, "minutes and seconds in Slurm; write 1h30m or 1m30s")
	for _, text := range []string{"", "90", "1h90", "1h.5", "1s5", "1 30m", "1h 2 3", "1:2:3:4", "00:00:00", "53w", "-1h", "0s", "1,5h", "h", "2 months", "366d", strings.Repeat("9", 400) + "h"} {
		_, err := parseDuration(text)
		assert.Error(t, err, text)
	}
}

func TestAnHourlyPriceMayNameTheHourAndATotalMayNot(t *testing.T) {
	for _, text := range []string{"$2/hr", "2/h", "2/hour", "2 USD / H", "$2.00 per hour", "2 dollars an hour"} {
		var limit limitFlag
		require.NoError(t, hourlyFlag{&limit}.Set(text), text)
		require.EqualValues(t, 2, limit, text)
		require.ErrorContains(t, limit.Set(text), "goes in --max-hourly-price", text)
		s, err := readSettings([]string{"local=" + text})
		require.NoError(t, err, text)
		require.EqualValues(t, 2, s.local.HourlyPrice, text)
	}
	for _, text := range []string{"2/min", "2/day", "/h", "0/h", "2/h/h"} {
		require.Error(t, hourlyFlag{new(limitFlag)}.Set(text), text)
	}
}

func TestAPriceThatAShellMayHaveCutIsRefused(t *testing.T) {
	_, err := readSettings([]string{"local=.95"})
	require.ErrorContains(t, err, "a digit before the point")
}

func TestATimeOfZeroIsAnsweredWithWhatToWrite(t *testing.T) {
	for _, text := range []string{"0", "0s"} {
		_, err := parseDuration(text)
		require.ErrorContains(t, err, "write 1s")
	}
}

func TestSizesReadAsPeopleTypeThem(t *testing.T) {
	var size int
	for text, want := range map[string]int{
		"80": 80, "80Gi": 80, "80GiB": 80, "80 GB": 80, "80g": 80, " 80 gigs": 80, "79.6G": 80, "81920MB": 80, "81559 MiB": 80, "1.5TB": 1500, "1Ti": 1024,
	} {
		require.NoError(t, gigabytesFlag{&size}.Set(text), text)
		require.Equal(t, want, size, text)
	}
	for _, text := range []string{"", "GB", "0", "-80", "80KB", "80i", "1,5TB", strings.Repeat("9", 400)} {
		require.Error(t, gigabytesFlag{&size}.Set(text), text)
	}
	for text, want := range map[string]string{"64Gi": "64Gi", "64 GiB": "64Gi", "64gb": "64G", "512m": "512M", "68719476736": "68719476736", "1e11": "1e11"} {
		t.Setenv("GPUDEV_KUBERNETES_MEMORY", text)
		s, err := readSettings(nil)
		require.NoError(t, err)
		require.Equal(t, want, s.kube.Memory)
	}
}

func utf16File(text string) []byte {
	data, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(text))
	return data
}

func readEnvFile(t *testing.T, data []byte) (map[string]string, error) {
	path := filepath.Join(t.TempDir(), ".env")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return (&envFlags{files: []string{path}}).read()
}

func TestEnvFilesReadAsPeopleSaveThem(t *testing.T) {
	t.Setenv("INHERITED", "mine")
	const file = `PLAIN=replaced
# a comment, which doesn't end
PLAIN=a=b c#d $HOME ${X} \n 'é' # a comment

  export	SPACED = value
export=1
EMPTY=
COMMENTED= # nothing
COLOUR=#fff
SINGLE='$HOME \n "x" # y' # a comment
DOUBLE="$HOME \$ \"x\"\t\\ \d # y\n"
LINES="one
# two"
export INHERITED # a=b
`
	want := map[string]string{
		"PLAIN": `a=b c#d $HOME ${X} \n 'é'`, "SPACED": "value", "export": "1", "EMPTY": "", "COMMENTED": "", "COLOUR": "#fff",
		"SINGLE": `$HOME \n "x" # y`, "DOUBLE": "$HOME $ \"x\"\t\\ \\d # y\n", "LINES": "one\n# two", "INHERITED": "mine",
	}
	windows := strings.ReplaceAll(file, "\n", "\r\n")
	bigEndian, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(file))
	for name, data := range map[string][]byte{
		"plain":               []byte(file),
		"no last line end":    []byte(strings.TrimSpace(file)),
		"BOM and CRLF":        []byte("\ufeff" + windows),
		"CR":                  []byte(strings.ReplaceAll(file, "\n", "\r")),
		"UTF-16":              utf16File(windows),
		"UTF-16BE":            bigEndian,
		"Latin-1 in comments": []byte("# caf\xe9\n" + file),
	} {
		got, err := readEnvFile(t, data)
		assert.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}

func TestAnExportLineReadsAsInAShell(t *testing.T) {
	t.Setenv("A", "own")
	for file, want := range map[string][2]string{
		"export A=1 B=2":                       {"1", "2"},
		"export\tA=1\u00a0 B=2 # C=3":          {"1", "2"},
		`export A="1 C=3" B='2; #'`:            {"1 C=3", "2; #"},
		"export A= B=x=2":                      {"", "x=2"},
		"export A = x=1\nB = 2":                {"x=1", "2"},
		"export A=1\v\u0085B=2":                {"1", "2"},
		"export A=1; B=2":                      {"1", "2"},
		"export A=1;export B=2;":               {"1", "2"},
		"export A=1 && export B=2":             {"1", "2"},
		"export A=1 \\\n  B=2":                 {"1", "2"},
		"export A='1\n1' B=\"2\n2\"":           {"1\n1", "2\n2"},
		"A=1\nB=2\nexport A B":                 {"1", "2"},
		"A=1\nexport A\nexport B=2 A":          {"1", "2"},
		"A=1; export A\nB='2'; export B":       {"1", "2"},
		"export B=2 A":                         {"own", "2"},
		`A="1" B=2`:                            {"1", "2"},
		`export A='it'\''s' B=a\ b"c d"`:       {"it's", "a bc d"},
		`export A=$HOME B=C:\data`:             {"$HOME", `C:\data`},
		"A=hello world\nexport B=hello world":  {"hello world", "hello world"},
		"export A=it's\nexport B=it's":         {"it's", "it's"},
		"export A={\"a\":1}\nexport B=x;y":     {`{"a":1}`, "x;y"},
		"A=host=db user=me\nB=-Xmx1g -Dx=1":    {"host=db user=me", "-Xmx1g -Dx=1"},
		"A=db://h;name=x\nB=python t.py lr=1;": {"db://h;name=x", "python t.py lr=1;"},
	} {
		got, err := readEnvFile(t, []byte(file))
		assert.NoError(t, err, file)
		assert.Equal(t, map[string]string{"A": want[0], "B": want[1]}, got, file)
	}
	for _, line := range []string{"A=1 B=2", "A=1; B=2", `A=1 B="2 3"`} {
		_, err := readEnvFile(t, []byte(line))
		assert.ErrorContains(t, err, "line 1: this may be one variable or several", line)
	}
}

func TestAnyTextIsReadOrRefused(t *testing.T) {
	pieces := []string{"export ", "A", "=", "1", " ", "\v", "\u2028", ";", "&&", "#", "'", `"`, `\`, "\n", "\xe9", "[", "]", "{", "}", ".", ","}
	rapid.Check(t, func(t *rapid.T) {
		lines := strings.Split(strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 20).Draw(t, "text"), ""), "\n")
		if _, err := parseEnv(lines, os.LookupEnv); err != nil {
			require.Regexp(t, `^line [1-9]`, err)
		}
		if _, err := parseTOML(lines); err != nil {
			require.Regexp(t, `^line [1-9]`, err)
		}
	})
}

func TestAnEnvFileErrorNamesTheLineAndNeverAValue(t *testing.T) {
	for _, line := range []string{
		"hunter2", "KEY: hunter2", "hunter2/x=", "=hunter2", `K="hunter2`, "K='a'hunter2", "K=“hunter2”", "K=hunter2\xe9",
		"K=1 L=hunter2", "export K=1 hunter2 L=2", "export K=1 L='hunter2", "export K=1 L=“hunter2”", "export K=1 L=hunter2\xe9", "export hunter2",
	} {
		_, err := readEnvFile(t, []byte("A='1\n2'\n"+line+"\nB=2\n"))
		require.ErrorContains(t, err, ".env, line 3: ", line)
		require.NotContains(t, err.Error(), "hunter2")
	}
	_, err := readEnvFile(t, []byte("A=1\nB=\x00"))
	require.ErrorContains(t, err, "not text")
	_, err = readEnvFile(t, slices.Repeat([]byte("A=1\n"), maxTextFile))
	require.ErrorContains(t, err, "over 1 MiB")
}

func TestCurvesFitAnyValues(t *testing.T) {
	nan := sample(math.NaN())
	for want, values := range map[string][]sample{
		"▁▂▃▄▅▆▇█":                      {0, 1, 2, 3, 4, 5, 6, 7},
		"█·▁":                           {math.MaxFloat64, nan, -math.MaxFloat64},
		"··":                            {nan, nan},
		strings.Repeat("▅", curveWidth): slices.Repeat([]sample{0.1}, 1000),
	} {
		assert.Equal(t, want, curve(values))
	}
}

func TestABadSettingNamesItsVariable(t *testing.T) {
	t.Setenv("GPUDEV_KUBERNETES_MAX_DURATION", "2d")
	t.Setenv("GPUDEV_KUBERNETES_TOLERATIONS", "a=b:NoSchedule, c")
	t.Setenv(keyOnMachineVariable, "1")
	s, err := readSettings(nil)
	require.NoError(t, err)
	require.Equal(t, 48*time.Hour, s.kube.MaxDuration)
	require.Equal(t, []string{"a=b:NoSchedule", "c"}, s.kube.Tolerations)
	require.True(t, s.hotAisle.KeyOnMachine)

	t.Setenv(keyOnMachineVariable, "maybe")
	_, err = readSettings(nil)
	require.ErrorContains(t, err, keyOnMachineVariable)
	require.Equal(t, "GPUDEV_KUBERNETES_MEMORY", libraryNames()["kube.Config.Memory"])
}
