package tensorboard

import (
	"encoding/binary"
	"iter"
	"math"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers, from TensorBoard's event.proto, summary.proto, tensor.proto and tensor_shape.proto.
const (
	eventWallTime, eventStep, eventFileVersion, eventSummary = 1, 2, 3, 5
	summaryValue                                             = 1
	valueTag, valueSimple, valueTensor, valueMetadata        = 1, 2, 8, 9
	metadataPlugin, pluginName                               = 1, 1
	tensorType, tensorShape, tensorContent                   = 1, 2, 4
	tensorFloats, tensorDoubles, tensorInts, tensorInt64s    = 5, 6, 7, 10
	tensorBools, tensorHalves, tensorUint32s, tensorUint64s  = 11, 13, 16, 17
	shapeDimension, dimensionSize                            = 2, 1
)

// scalar is one point of a series.
type scalar struct {
	step  int64
	tag   string
	value string // as JSON
}

// field is one field of a message: its number's bits, or its bytes.
type field struct {
	kind  protowire.Type
	bits  uint64
	bytes []byte
}

// fields ends at the first that is malformed.
func fields(message []byte) iter.Seq2[protowire.Number, field] {
	return func(yield func(protowire.Number, field) bool) {
		for rest := message; ; {
			number, kind, tagSize := protowire.ConsumeTag(rest)
			if tagSize < 0 {
				return
			}
			next, size := consume(kind, rest[tagSize:])
			if size < 0 || !yield(number, next) {
				return
			}
			rest = rest[tagSize+size:]
		}
	}
}

func consume(kind protowire.Type, data []byte) (next field, size int) {
	next.kind, size = kind, -1
	switch kind {
	case protowire.VarintType:
		next.bits, size = protowire.ConsumeVarint(data)
	case protowire.Fixed32Type:
		var bits uint32
		bits, size = protowire.ConsumeFixed32(data)
		next.bits = uint64(bits)
	case protowire.Fixed64Type:
		next.bits, size = protowire.ConsumeFixed64(data)
	case protowire.BytesType:
		next.bytes, size = protowire.ConsumeBytes(data)
	}
	return next, size
}

// lookup returns the last field with this number, as protobuf does.
func lookup(message []byte, wanted protowire.Number) (last field, found bool) {
	for number, next := range fields(message) {
		if number == wanted {
			last, found = next, true
		}
	}
	return last, found
}

// get returns a zero field for one that is absent.
func get(message []byte, number protowire.Number) field {
	last, _ := lookup(message, number)
	return last
}

// openedAt returns the time in the event with which a writer starts its file, and 0 for another event.
func openedAt(event []byte) float64 {
	if _, found := lookup(event, eventFileVersion); !found {
		return 0
	}
	return math.Float64frombits(get(event, eventWallTime).bits)
}

func scalarsOf(event []byte) (scalars []scalar) {
	step := int64(get(event, eventStep).bits)
	for number, value := range fields(get(event, eventSummary).bytes) {
		if number != summaryValue {
			continue
		}
		text, tag := numberOf(value.bytes), string(get(value.bytes, valueTag).bytes)
		placeholder := tag == "hp_metric" && text == "-1" // Lightning's
		if text != "" && tag != "" && !placeholder {
			scalars = append(scalars, scalar{step, tag, text})
		}
	}
	return scalars
}

// numberOf returns "" for a value that is no scalar.
func numberOf(value []byte) string {
	if simple := get(value, valueSimple); simple.kind == protowire.Fixed32Type {
		return formatFloat32(simple.bits)
	}
	// Some writers name the plugin only in a tag's first value.
	plugin := string(get(get(get(value, valueMetadata).bytes, metadataPlugin).bytes, pluginName).bytes)
	if plugin != "" && plugin != "scalars" {
		return ""
	}
	return numberIn(get(value, valueTensor).bytes)
}

// dataType says how a tensor holds its elements: in tensor_content with this size, or else in a list.
type dataType struct {
	size   int
	list   protowire.Number
	kind   protowire.Type
	format func(bits uint64) string
}

// dataTypes is indexed by the DataType of types.proto.
var dataTypes = map[uint64]dataType{
	1:  {4, tensorFloats, protowire.Fixed32Type, formatFloat32},
	2:  {8, tensorDoubles, protowire.Fixed64Type, formatFloat64},
	3:  {4, tensorInts, protowire.VarintType, formatInt[int32]},
	4:  {1, tensorInts, protowire.VarintType, formatUint},
	5:  {2, tensorInts, protowire.VarintType, formatInt[int16]},
	6:  {1, tensorInts, protowire.VarintType, formatInt[int8]},
	9:  {8, tensorInt64s, protowire.VarintType, formatInt[int64]},
	10: {1, tensorBools, protowire.VarintType, formatUint},
	14: {2, tensorHalves, protowire.VarintType, formatBfloat16},
	17: {2, tensorInts, protowire.VarintType, formatUint},
	19: {2, tensorHalves, protowire.VarintType, formatHalf},
	22: {4, tensorUint32s, protowire.VarintType, formatUint},
	23: {8, tensorUint64s, protowire.VarintType, formatUint},
}

// numberIn returns a tensor's only element, or "".
func numberIn(tensor []byte) string {
	element, numeric := dataTypes[get(tensor, tensorType).bits]
	if !numeric {
		return ""
	}
	for number, dimension := range fields(get(tensor, tensorShape).bytes) {
		if number == shapeDimension && get(dimension.bytes, dimensionSize).bits != 1 {
			return ""
		}
	}
	if content := get(tensor, tensorContent).bytes; len(content) == element.size {
		var padded [8]byte
		copy(padded[:], content)
		return element.format(binary.LittleEndian.Uint64(padded[:]))
	}
	list, found := lookup(tensor, element.list)
	if packed := list.bytes; list.kind == protowire.BytesType {
		var size int
		list, size = consume(element.kind, packed)
		found = size == len(packed)
	}
	if !found || list.kind != element.kind {
		return ""
	}
	return element.format(list.bits)
}

func formatInt[T int8 | int16 | int32 | int64](bits uint64) string {
	return strconv.FormatInt(int64(T(bits)), 10)
}

func formatUint(bits uint64) string { return strconv.FormatUint(bits, 10) }

func formatFloat64(bits uint64) string { return formatFloat(math.Float64frombits(bits), 64) }

func formatFloat32(bits uint64) string {
	return formatFloat(float64(math.Float32frombits(uint32(bits))), 32)
}

func formatBfloat16(bits uint64) string { return formatFloat32(bits << 16) }

func formatHalf(bits uint64) string {
	exponent, fraction := int(bits>>10&0x1f), float64(bits&0x3ff)
	value := math.Ldexp(fraction+1024, exponent-25)
	switch exponent {
	case 0:
		value = math.Ldexp(fraction, -24)
	case 0x1f:
		value = math.NaN()
	}
	if bits&0x8000 != 0 {
		value = -value
	}
	return formatFloat(value, 32)
}

func formatFloat(value float64, bitSize int) string {
	size := math.Abs(value)
	switch {
	case math.IsNaN(size) || math.IsInf(size, 1):
		return "null"
	case size != 0 && (size < 1e-6 || size >= 1e21):
		return strconv.FormatFloat(value, 'e', -1, bitSize)
	}
	return strconv.FormatFloat(value, 'f', -1, bitSize)
}
