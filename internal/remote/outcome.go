package remote

import "strings"

// OutcomeError is what Follow returns for a job that started and left the file exit.<outcome>. lastLines are of its stderr.
func OutcomeError(outcome, lastLines string) error {
	var stderr strings.Builder
	stderr.WriteString(lastLines)
	return outcomeError(outcome, &stderr)
}
