//go:build !linux && !darwin

package provider

import "time"

var processStart = time.Now()

// Uptime counts from the start of this process.
func Uptime() time.Duration { return time.Since(processStart) }

func readBootID() string { return "" }
