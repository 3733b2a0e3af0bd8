//go:build linux || darwin

package gpudevtest_test

import (
	"context"
	"fmt"
	"log"
	"slices"
	"testing"
)

// exampleT stands for the *testing.T that an example lacks. What would fail a test spoils the example's output.
type exampleT struct {
	testing.TB
	cleanups []func()
}

func (*exampleT) Helper()                           {}
func (*exampleT) Context() context.Context          { return context.Background() }
func (*exampleT) Errorf(format string, args ...any) { fmt.Printf(format+"\n", args...) }
func (*exampleT) Fatalf(format string, args ...any) { log.Panicf(format, args...) }
func (*exampleT) Fatal(args ...any)                 { log.Panic(args...) }
func (t *exampleT) Cleanup(cleanup func())          { t.cleanups = append(t.cleanups, cleanup) }

func (t *exampleT) end() {
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
}
