package human

import "time"

// Midnight is the first moment of a day. As in time.Date, the month and the day may lie outside their ranges.
func Midnight(year int, month time.Month, day int, zone *time.Location) time.Time {
	start, dayBefore := time.Date(year, month, day, 0, 0, 0, 0, zone), time.Date(year, month, day-1, 0, 0, 0, 0, time.UTC).Day()
	for start.Day() == dayBefore { // summer time skips midnight in some places
		start = start.Add(time.Hour)
	}
	return start
}
