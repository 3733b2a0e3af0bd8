//go:build linux || darwin

package gpudevtest_test

import (
	"errors"
	"fmt"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/gpudevtest"
)

// A spot machine is taken back, and its disk outlives it.
func Example() {
	t := new(exampleT) // in a test, use its *testing.T
	defer t.end()

	cloud := gpudevtest.New(t)
	cloud.SetPrice("h100", 2.50)
	sb, err := cloud.Client().Reserve(t.Context(), gpudev.Spec{GPU: "h100", GPUCount: 8, Spot: true, Disk: "work"})
	if err != nil {
		t.Fatal(err)
	}
	fmt.Println(sb.Info().HourlyPrice, "an hour")
	if _, err := sb.Exec(t.Context(), "echo step 100 >checkpoint"); err != nil {
		t.Fatal(err)
	}

	cloud.Preempt(sb.ID())
	_, err = sb.Exec(t.Context(), "true")
	fmt.Println("preempted:", errors.Is(err, gpudev.ErrPreempted))

	next, err := cloud.Client().Reserve(t.Context(), gpudev.Spec{GPU: "h100", Disk: "work"})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = next.Cancel() }()
	result, err := next.Exec(t.Context(), "cat checkpoint")
	if err != nil {
		t.Fatal(err)
	}
	fmt.Print(result.Stdout)
	// Output:
	// $20.00 an hour
	// preempted: true
	// step 100
}
