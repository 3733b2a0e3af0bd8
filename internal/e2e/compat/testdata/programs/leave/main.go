// Leave is built with a release's library, and leaves work running. It reads
// a RunSpec or a SweepSpec, as its argument says, from the standard input.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"

	"github.com/gpudev-go/gpudev"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func read[T any]() (spec T) {
	must(0, json.NewDecoder(os.Stdin).Decode(&spec))
	return spec
}

func main() {
	ctx := context.Background()
	client := must(gpudev.New(gpudev.Config{Providers: []gpudev.Provider{gpudev.Local(gpudev.LocalConfig{HourlyPrice: 4.95})}}))
	switch os.Args[1] {
	case "run":
		fmt.Print(must(client.StartRun(ctx, read[gpudev.RunSpec]())).ID())
	case "sweep":
		spec := read[gpudev.SweepSpec]()
		spec.Run.Stdout = os.Stdout
		must(client.Sweep(ctx, spec))
	}
	must(0, client.Close())
}
