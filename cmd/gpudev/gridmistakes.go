package main

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// numberPattern is a regexp in which N stands for a number.
func numberPattern(pattern string) *regexp.Regexp {
	return regexp.MustCompile(strings.ReplaceAll(pattern, "N", `[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?`))
}

var (
	oneNumber  = numberPattern(`^N$`)
	numberList = numberPattern(`^N(?:[\s;|，；、]+N)+[;|]?$`)
	wordList   = regexp.MustCompile(`^[\w./+-]+(?:\s*[;|，；、]\s*[\w./+-]+)+;?$`)
	separators = regexp.MustCompile(`[\s;|，；、]+`)
	// bracketed is a list, or a shell's braces. A colon makes braces an object.
	bracketed = regexp.MustCompile(`^(?:\[(.*)\]|\((.*)\)|\{([^:]*)\})$`)

	dottedSpan = numberPattern(`^[\[({]?(?:N\s*(?:\.\.[.=<]?|…)\s*N(?:(?:\.\.|:)N)?)[\])}]?$|^\{\w\.\.\w\}$`)
	otherSpan  = numberPattern(`^\[?(?:N(?::N){1,2}|N\s*(?:-|–|~|to)\s*N(?::N)?)\]?$`)
	wholeSpan  = regexp.MustCompile(`^\{?(-?\d+)\s*(?:\.\.\.?|:|-|to)\s*(-?\d+)\}?$`)

	choiceCall = regexp.MustCompile(`^(?:\w+\.)*(?:choices?|grid_search|categorical)[(:]\[?(.*?)\]?\)?$`)
	rangeCall  = regexp.MustCompile(`(?i)^(?:(?:\w+\.)*(?:a?range|interval|(?:lin|log|geom)space|q?(?:log_?)?(?:uniform|normal|randint)|suggest_\w+|` +
		`tag|glob|sort|shuffle|seq|list|int|float)[(\[].*[)\]]|\$\(seq .*|seq \d.*)$`)
	ownRange = numberPattern(`^(?:log|uniform|int):N:N$`)

	nextVariable = regexp.MustCompile(`(?:^|[\s;])[A-Za-z_][\w.-]*=`)
	afterNumber  = numberPattern(`^N[\s;]+[A-Za-z_][\w.-]*=`)
	otherQuotes  = regexp.MustCompile(`^(?:'.*'|[“‘].*[”’])`)
)

// checkMeaning refuses values that were probably meant as several, since each wrong trial is paid for.
// The error goes after the flag and its value.
func checkMeaning(name string, values []gridValue) error {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = value.text
	}
	axis := axisShape{name: name, alone: len(values) == 1, hasNumber: slices.ContainsFunc(texts, oneNumber.MatchString)}
	if all := strings.Join(texts, ","); !values[0].quoted && otherQuotes.MatchString(all) {
		return fmt.Errorf(`has quotes that a trial would get; write %s=A,B, with "double quotes" around a value that is to stay as it is`, name)
	}
	for i, value := range values {
		if value.quoted {
			continue
		}
		if last := len(texts) - 1; i < last && strings.HasSuffix(value.text, `\`) && !strings.HasSuffix(texts[last], `\`) {
			return fmt.Errorf(`has a \ before a comma, which escapes nothing; write --grid '%s="A,B",C'`, name)
		}
		if advice := axis.advise(value.text); advice != "" {
			literal := name + `="` + strings.ReplaceAll(value.text, `"`, `""`) + `"`
			return fmt.Errorf("would give one trial the value %.80q; %s. To keep the value as it is, write --grid %s", value.text, advice, quoteWord(literal))
		}
	}
	return nil
}

// axisShape is what a value is judged beside: 16:9,4:3 are ratios, but 1:5 alone, or beside a 7, is a range.
type axisShape struct {
	name             string
	alone, hasNumber bool
}

// advise says how to write what a value seems to mean. It is "" for an ordinary value.
func (a axisShape) advise(text string) string {
	doubtful := a.alone || a.hasNumber
	inside := ""
	if match := bracketed.FindStringSubmatch(text); match != nil && a.alone {
		inside = match[1] + match[2] + match[3]
	}
	switch {
	case oneNumber.MatchString(text):
		return ""
	case ownRange.MatchString(text):
		return "to sample a range, write --range " + a.name + "=" + text + " --trials 20"
	case choiceCall.MatchString(text):
		return a.adviseList(choiceCall.FindStringSubmatch(text)[1])
	case dottedSpan.MatchString(text), rangeCall.MatchString(text), doubtful && otherSpan.MatchString(text), a.hasNumber && (text == "..." || text == "…" || text == ".."):
		return a.adviseSpan(text)
	case doubtful && numberList.MatchString(text), a.alone && wordList.MatchString(text):
		return a.adviseList(commaList(text))
	case numberList.MatchString(inside):
		return a.adviseList(commaList(inside))
	case strings.Contains(inside, ","):
		return a.adviseList(inside)
	case afterNumber.MatchString(text), a.hasNumber && nextVariable.MatchString(text):
		return "give each variable a --grid of its own"
	}
	return ""
}

func commaList(text string) string { return strings.Trim(separators.ReplaceAllString(text, ","), ",") }

func (a axisShape) adviseList(list string) string {
	list = strings.NewReplacer(", ", ",", "'", "").Replace(list)
	return "for a trial each, write --grid " + quoteWord(a.name+"="+list)
}

func (a axisShape) adviseSpan(text string) string {
	const longest = 20
	if ends := wholeSpan.FindStringSubmatch(text); ends != nil {
		low, lowErr := strconv.ParseInt(ends[1], 10, 32)
		high, highErr := strconv.ParseInt(ends[2], 10, 32)
		switch {
		case lowErr != nil || highErr != nil || high <= low:
		case high-low >= longest:
			return fmt.Sprintf("for a trial each, write --grid %s=$(seq -s, %d %d), or sample them with --range %[1]s=int:%[2]d:%[3]d", a.name, low, high)
		default:
			var list []string
			for n := low; n <= high; n++ {
				list = append(list, strconv.FormatInt(n, 10))
			}
			return a.adviseList(strings.Join(list, ","))
		}
	}
	return fmt.Sprintf("list the values, as in --grid %s=1,2,3, or sample them, as in --range %[1]s=uniform:0:1 (or log:1e-5:1e-1, or int:1:8)", a.name)
}

// checkStrayValues explains the words that a shell makes of LR=0.1 0.01, or of LR={1..3}.
func checkStrayValues(entries, args []string) error {
	if len(args) < 2 {
		return nil
	}
	for _, entry := range slices.Backward(entries) {
		name, _, _ := strings.Cut(entry, "=")
		if value, named := strings.CutPrefix(args[0], name+"="); named || oneNumber.MatchString(strings.TrimSuffix(value, ",")) {
			return usagef("%.80q is a word of its own; join the values with commas and no spaces, as in --grid %s,%s", args[0], strings.TrimSuffix(entry, ","), value)
		}
	}
	return nil
}
