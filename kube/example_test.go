package kube_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/kube"
)

// A request is checked against the Config before the cluster is asked, so this runs without one.
func Example() {
	stateDir, err := os.MkdirTemp("", "example-")
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = os.RemoveAll(stateDir) }()

	cluster := kube.Provider(kube.Config{
		Namespace:   "research",
		GPUNodes:    map[string]map[string]string{"h100": {"pool": "training"}},
		Tolerations: []string{"team=research:NoSchedule"},
		Prices:      map[string]gpudev.USD{"h100": 3.90},
		MaxDuration: 12 * time.Hour,
	})
	client, err := gpudev.New(gpudev.Config{Providers: []gpudev.Provider{cluster}, StateDir: stateDir})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = client.Close() }()

	_, err = client.Quote(context.Background(), gpudev.Spec{GPU: "h100", GPUCount: 8, Duration: 48 * time.Hour})
	fmt.Println(errors.Is(err, gpudev.ErrInvalid))
	fmt.Println(err)
	// Output:
	// true
	// kubernetes: invalid request: Spec.Duration is 48h0m0s, but kube.Config.MaxDuration is 12h0m0s; change either
}
