//go:build unix

package s3server

import "syscall"

const supported = true

// A signal to the tests' process group must not end the supervisor before it has tidied up.
func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
