package provider

import "golang.org/x/sys/unix"

const uptimeClock = unix.CLOCK_MONOTONIC

func readBootID() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid") // "" stands for unknown
	return id
}
