//go:build !unix

package s3server

import "syscall"

const supported = false

func detached() *syscall.SysProcAttr { return nil }
