package provider

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const uptimeClock = unix.CLOCK_BOOTTIME

func readBootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // "" stands for unknown
	return strings.TrimSpace(string(id))
}
