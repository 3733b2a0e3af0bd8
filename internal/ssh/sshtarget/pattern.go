package sshtarget

import "strings"

// matchHost matches a comma-separated list, in any letter case.
func matchHost(list, host string) bool {
	return matchCommas(strings.ToLower(list), strings.ToLower(host))
}

func matchCommas(list, subject string) bool { return matchList(strings.Split(list, ","), subject) }

// matchList is true if a pattern matches, and none that starts with "!" does.
func matchList(patterns []string, subject string) bool {
	found := false
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(pattern, "!")
		if matchPattern(pattern, subject) {
			if negated {
				return false
			}
			found = true
		}
	}
	return found
}

// matchPattern knows "*" and "?" only, as ssh does.
func matchPattern(pattern, subject string) bool {
	p, s := 0, 0
	star, taken := -1, 0 // the last "*", and where its match ends
	for s < len(subject) {
		switch {
		case p < len(pattern) && pattern[p] == '*':
			star, taken = p, s
			p++
		case p < len(pattern) && (pattern[p] == '?' || pattern[p] == subject[s]):
			p++
			s++
		case star >= 0:
			taken++
			p, s = star+1, taken
		default:
			return false
		}
	}
	return strings.Trim(pattern[p:], "*") == ""
}
