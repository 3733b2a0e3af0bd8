package tensorboard

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func tensor(dataType int64, parts ...[]byte) []byte {
	return nested(8, varint(1, dataType), slices.Concat(parts...))
}

func plugin(name string) []byte { return nested(9, nested(1, nested(1, []byte(name)))) }

func shape(size int64) []byte { return nested(2, nested(2, varint(1, size))) }

var values = map[string]struct {
	value []byte
	want  string
}{
	"shortest decimal":  {float(2, 0.1), "0.1"},
	"zero":              {float(2, 0), "0"},
	"tiny":              {float(2, 3e-9), "3e-09"},
	"NaN":               {float(2, float32(math.NaN())), "null"},
	"infinity":          {tensor(2, double(6, math.Inf(-1))), "null"},
	"float":             {tensor(1, float(5, 0.3)), "0.3"},
	"packed float":      {slices.Concat(plugin("scalars"), tensor(1, nested(5, []byte{0, 0, 0, 0x3f}))), "0.5"},
	"float content":     {tensor(1, nested(2), nested(4, []byte{0, 0, 0xc0, 0xbf})), "-1.5"},
	"double":            {tensor(2, double(6, 0.123456789012)), "0.123456789012"},
	"half":              {tensor(19, varint(13, 0xc100)), "-2.5"},
	"subnormal half":    {tensor(19, nested(4, []byte{1, 0})), "5.9604645e-08"},
	"infinite half":     {tensor(19, varint(13, 0x7c00)), "null"},
	"bfloat16":          {tensor(14, varint(13, 0x3fc0)), "1.5"},
	"int32":             {tensor(3, varint(7, -7)), "-7"},
	"int8 content":      {tensor(6, nested(4, []byte{0xff})), "-1"},
	"int64":             {tensor(9, varint(10, 1<<60+1)), "1152921504606846977"},
	"uint64":            {tensor(23, varint(17, -1)), "18446744073709551615"},
	"vector of one":     {tensor(1, shape(1), float(5, 2)), "2"},
	"vector":            {tensor(1, shape(3), float(5, 2)), ""},
	"no element":        {tensor(1), ""},
	"two elements":      {tensor(1, nested(5, make([]byte, 8))), ""},
	"text":              {tensor(7, nested(8, []byte("1"))), ""},
	"of another plugin": {slices.Concat(plugin("hparams"), tensor(1, float(5, 0))), ""},
	"histogram":         {nested(5, double(1, 1)), ""},
}

func TestScalarsOfEachKind(t *testing.T) {
	for name, test := range values {
		assert.Equal(t, test.want, numberOf(test.value), name)
	}
}

func TestOnlyThePlaceholderOfHpMetricIsDropped(t *testing.T) {
	assert.Empty(t, scalarsOf(summary(0, "hp_metric", float(2, -1))))
	assert.Equal(t, []scalar{{-3, "hp_metric", "0.5"}}, scalarsOf(summary(-3, "hp_metric", float(2, 0.5))))
}

func TestTheChecksumIsAMaskedCRC32C(t *testing.T) {
	// Every file of TensorFlow 1 starts with these bytes.
	assert.Equal(t, []byte("\x18\x00\x00\x00\x00\x00\x00\x00\xa3\x7f\x4b\x22"), opening(0)[:headerSize])
}

func FuzzAnyBytesGiveLinesOfJSON(f *testing.F) {
	for _, test := range values {
		f.Add(summary(1, "tag", test.value))
	}
	f.Add(slices.Concat(opening(1), loss(1), loss(2)[:20]))
	f.Add([]byte("B\n0 1 1 1.5B0 1 3 9 9 9.5\n./a\x00abcBgone\nB"))
	f.Fuzz(func(t *testing.T, data []byte) {
		p := progress{Files: map[string]*file{}, Streams: map[string]*stream{}, Names: map[series]string{}}
		// Random bytes would never get past a checksum.
		content := slices.Concat(record(data), data)
		text, more := p.apply(report{chunks: []chunk{{name: "./tfevents", size: int64(len(content)), data: content}}})
		require.False(t, more)
		parsed, _ := parseReport(data)
		rest, _ := p.apply(parsed)
		for line := range bytes.Lines(append(text, rest...)) {
			require.True(t, json.Valid(line), "%s", line)
		}
	})
}
