// Package human writes amounts and outside text for people to read, and reads the text that they save.
package human

import (
	"fmt"
	"strings"
	"time"
	"unicode"
)

// Duration gives the two largest units: "3.2s", "12m 40s", "1h 0m".
func Duration(d time.Duration) string {
	if d = d.Round(100 * time.Millisecond); d < time.Minute {
		return fmt.Sprintf("%.1fs", max(d, 0).Seconds())
	}
	seconds := int64(d.Round(time.Second) / time.Second)
	if seconds < 3600 {
		return fmt.Sprintf("%dm %ds", seconds/60, seconds%60)
	}
	return fmt.Sprintf("%dh %dm", seconds/3600, seconds%3600/60)
}

// Bytes uses decimal units: "38.2 KB".
func Bytes(n int64) string {
	if n < 1000 {
		return fmt.Sprintf("%d B", n)
	}
	size, units := float64(n)/1000, "KMGTPE"
	for ; size >= 999.95; units = units[1:] {
		size /= 1000
	}
	return fmt.Sprintf("%.1f %cB", size, units[0])
}

// Count gives "1 file" or "2 files".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// ShortID is the part of a sandbox's id that messages show, and that Get accepts.
func ShortID(id string) string { return id[:min(len(id), 8)] }

// Line keeps a server's or a file's text from moving a terminal's cursor.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
