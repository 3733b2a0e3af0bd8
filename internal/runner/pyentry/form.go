package pyentry

import (
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type formKind uint8

const (
	noneForm formKind = iota + 1
	boolForm
	intForm
	floatForm
	wordForm   // one string
	memberForm // one name, in any case
	oneIntForm
	listForm
	dictForm
)

// form is one way to write a parameter's value. The wrapper's scalars.py and convert.py have the same rules.
type form struct {
	kind  formKind
	word  string
	items []form // of a list; nil: anything
}

var (
	decimal    = regexp.MustCompile(`^[+-]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?$`)
	notFinite  = regexp.MustCompile(`^[+-]?(?i:inf|infinity|nan)$`)
	boolWords  = []string{"true", "false", "1", "0", "yes", "no"}
	whitespace = " \t\r\n"
)

// maxDigits is less than Python turns into an int.
const maxDigits = 1000

func accepts(forms []form, text string) bool {
	return forms == nil || slices.ContainsFunc(forms, func(f form) bool { return f.accepts(text) })
}

func (f form) accepts(text string) bool {
	trimmed := strings.Trim(text, whitespace)
	switch f.kind {
	case noneForm:
		return trimmed == "None" || trimmed == "null"
	case boolForm:
		return slices.Contains(boolWords, strings.ToLower(trimmed))
	case wordForm:
		return text == f.word
	case memberForm:
		return strings.EqualFold(text, f.word)
	case listForm:
		return f.acceptsList(expression(trimmed))
	case dictForm:
		words := expression(trimmed)
		return len(words) == 1 && words[0].opens("{")
	}
	number := exact(trimmed)
	if number == nil {
		return f.kind == floatForm && notFinite.MatchString(trimmed)
	}
	if f.kind == floatForm {
		nearest, _ := number.Float64()
		return !math.IsInf(nearest, 0) && (nearest != 0 || number.Sign() == 0)
	}
	return number.IsInt() && (f.kind == intForm || number.Num().String() == f.word)
}

func exact(text string) *big.Rat {
	if len(text) > maxDigits || !decimal.MatchString(text) {
		return nil
	}
	number, _ := new(big.Rat).SetString(strings.ReplaceAll(text, "_", ""))
	return number
}

// acceptsList checks the items that are plain decimal numbers or names.
func (f form) acceptsList(words tokens) bool {
	switch {
	case len(words) == 1 && words[0].kind == groupToken:
		words = words[0].inner
	case words.index(",") < 0:
		return false
	}
	for _, item := range words.split(",") {
		if len(item) != 1 {
			continue
		}
		switch word := item[0]; {
		case word.kind == nameToken && !slices.Contains([]string{"None", "null", "True", "true", "False", "false", "NaN", "Infinity"}, word.text),
			word.kind == numberToken && decimal.MatchString(word.text) && !accepts(f.items, word.text):
			return false
		}
	}
	return true
}

func describe(forms []form) string {
	var names []string
	for _, f := range forms {
		name := map[formKind]string{
			noneForm: "None", boolForm: "true or false", intForm: "a whole number", floatForm: "a number", wordForm: strconv.Quote(f.word),
			memberForm: f.word, oneIntForm: f.word, listForm: `a list such as [1, 2] or ["a", "b"]`, dictForm: `a dict such as {"a": 1}`,
		}[f.kind]
		if f.items != nil {
			name = "a list such as […, …], each item " + describe(f.items)
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return strings.Join(names, " or ")
}
