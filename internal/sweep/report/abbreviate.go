package report

import (
	"cmp"
	"fmt"
	"strings"
)

// valueWidth is in characters, and holds any float64.
const valueWidth = 28

// abbreviate gives each of some distinct values a short form of its own.
func abbreviate(values []string) map[string]string {
	short := make(map[string]string, len(values))
	for _, value := range values {
		short[value] = bothEnds([]rune(printable(value)))
	}
	for _, alike := range lookAlikes(values, short) {
		from := sharedStart(alike)
		for _, value := range alike {
			short[value] = around([]rune(printable(value)), from)
		}
	}
	for _, alike := range lookAlikes(values, short) {
		for i, value := range alike {
			short[value] += fmt.Sprintf(" (%d)", i+1)
		}
	}
	return short
}

// lookAlikes returns the groups of values that have one short form.
func lookAlikes(values []string, short map[string]string) (groups [][]string) {
	byForm := map[string][]string{}
	for _, value := range values {
		form := strings.TrimRight(short[value], " ")
		byForm[form] = append(byForm[form], value)
	}
	for _, alike := range byForm {
		if len(alike) > 1 {
			groups = append(groups, alike)
		}
	}
	return groups
}

// bothEnds keeps more of the end, where paths and models' names differ most.
func bothEnds(text []rune) string {
	const head = valueWidth / 3
	if len(text) <= valueWidth {
		return cmp.Or(string(text), `""`)
	}
	return string(text[:head]) + "…" + string(text[len(text)-(valueWidth-head-1):])
}

// sharedStart counts the characters that all the values begin with.
func sharedStart(values []string) int {
	shared := []rune(printable(values[0]))
	for _, value := range values[1:] {
		n, text := 0, []rune(printable(value))
		for n < min(len(shared), len(text)) && shared[n] == text[n] {
			n++
		}
		shared = shared[:n]
	}
	return len(shared)
}

// around keeps the character at an index, and its neighbours.
func around(text []rune, index int) string {
	if len(text) <= valueWidth {
		return bothEnds(text)
	}
	start := max(index-valueWidth/3, 0)
	end := min(start+valueWidth-2, len(text))
	part := string(text[start:end])
	if start > 0 {
		part = "…" + part
	}
	if end < len(text) {
		part += "…"
	}
	return part
}
