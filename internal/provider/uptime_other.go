//go:build !linux && !darwin

package provider

import "time"

var processStart = time.Now()

func uptime() time.Duration { return time.Since(processStart) }

func readBootID() string { return "" }
