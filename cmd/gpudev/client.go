package main

import (
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/kube"
)

var providerNames = []string{"local", "hosts", "osdc", "kubernetes", "runpod", "vastai", "hotaisle"}

const (
	providerVariable = "GPUDEV_PROVIDER"
	byDefault        = "default"
)

// open returns the command's client. Every provider stands by, so that a sandbox
// is found wherever the state folder says it is, and none is contacted unless named.
func (a *app) open() (*gpudev.Client, error) {
	if a.client != nil {
		return a.client, nil
	}
	if err := a.chooseProviders(); err != nil {
		return nil, err
	}
	s, err := readSettings(a.priceList)
	if err != nil {
		return nil, err
	}
	config := gpudev.Config{OnEvent: a.hear, Names: a.names, Store: s.store, NoAttendant: s.noAttendant, Standby: []gpudev.Provider{
		gpudev.Local(s.local), gpudev.Hosts(s.hosts), gpudev.OSDC(s.osdc), kube.Provider(s.kube),
		gpudev.RunPod(s.runPod), gpudev.VastAI(s.vastAI), gpudev.HotAisle(s.hotAisle),
	}}
	if a.debug {
		config.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	a.client, err = gpudev.New(config)
	return a.client, err
}

// chooseProviders goes through the variable, since Config.Providers would hide the sandboxes on all others.
func (a *app) chooseProviders() error {
	names := splitList(strings.ToLower(strings.Join(a.providerNames, ",")))
	if len(names) == 0 {
		if a.chosenBy = providerVariable; len(splitList(os.Getenv(providerVariable))) == 0 {
			a.chosenBy = byDefault
		} else if a.projectProviders != nil {
			a.chosenBy = projectFileName
		}
		return nil
	}
	for _, name := range names {
		if !slices.Contains(providerNames, name) {
			return usagef("--provider %.40q is none of %s", name, strings.Join(providerNames, ", "))
		}
	}
	a.chosenBy = "--provider"
	return os.Setenv(providerVariable, strings.Join(names, ","))
}

// enable adds a provider to those that new machines may come from.
func (a *app) enable(provider string) error {
	enabled := splitList(strings.ToLower(os.Getenv(providerVariable)))
	if provider == "" || slices.Contains(enabled, provider) {
		return nil
	}
	a.providerNames = slices.Concat(enabled, []string{provider})
	return a.closeClient()
}
