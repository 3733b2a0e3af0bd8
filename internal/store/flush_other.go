//go:build !darwin

package store

import "os"

func flush(file *os.File) error { return file.Sync() }
