package main

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

func (a *app) whoamiCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "whoami",
		Short: "Show the providers, identity, keys and state folder, and what is wrong",
		Long: `Try each enabled provider's credentials and the bucket's, and show the SSH keys and
the state folder. It spends nothing. The exit status is 1 if one of them cannot be used.`,
		Example: `  gpudev whoami --provider runpod`,
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			who := newIdentity(client.Diagnose(cmd.Context()), a.chosenBy)
			if asJSON {
				err = writeJSON(a.stdout, who)
			} else {
				_, err = io.WriteString(a.stdout, who.String())
			}
			if err == nil && (who.StoreError != "" || slices.ContainsFunc(who.Providers, func(p providerIdentity) bool { return p.Error != "" })) {
				err = silentExit(exitFailure)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
	return cmd
}

type identity struct {
	Providers  []providerIdentity `json:"providers"`
	ChosenBy   string             `json:"chosen_by"`
	Keys       []string           `json:"keys"`
	StateDir   string             `json:"state_dir"`
	Store      string             `json:"store,omitzero"`
	StoreError string             `json:"store_error,omitzero"`
}

type providerIdentity struct {
	Name     string `json:"name"`
	Identity string `json:"identity"`
	Error    string `json:"error,omitzero"`
}

func newIdentity(diagnosis gpudev.Diagnosis, chosenBy string) identity {
	who := identity{ChosenBy: chosenBy, Keys: append([]string{}, diagnosis.Keys...), StateDir: diagnosis.StateDir, Store: diagnosis.Store}
	if diagnosis.StoreErr != nil {
		who.StoreError = diagnosis.StoreErr.Error()
	}
	for _, found := range diagnosis.Providers {
		provider := providerIdentity{Name: found.Name, Identity: found.Identity}
		if found.Err != nil {
			provider.Error = found.Err.Error()
		}
		who.Providers = append(who.Providers, provider)
	}
	return who
}

func (who identity) String() string {
	lines := []string{"Providers (by " + who.ChosenBy + "):"}
	for _, provider := range who.Providers {
		lines = append(lines, fmt.Sprintf("  %s %s: %s", verdict(provider.Error), provider.Name, human.Line(cmp.Or(provider.Error, provider.Identity, "ready"))))
	}
	lines = append(lines, "SSH keys:")
	for _, key := range who.Keys {
		lines = append(lines, "  "+human.Line(key))
	}
	if len(who.Keys) == 0 {
		lines = append(lines, "  none in ssh-agent or ~/.ssh; except on OSDC, gpudev's own key is enough")
	}
	if who.Store != "" {
		lines = append(lines, "Bucket (by "+storeVariable+"):", "  "+verdict(who.StoreError)+" "+human.Line(cmp.Or(who.StoreError, who.Store)))
	}
	return strings.Join(append(lines, "State folder:", "  "+human.Line(who.StateDir), ""), "\n")
}

func verdict(problem string) string {
	if problem != "" {
		return "✗"
	}
	return "✓"
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Fprintln(a.stdout, "gpudev", version())
			return err
		},
	}
}

func version() string {
	module := "(devel)"
	if build, known := debug.ReadBuildInfo(); known {
		module = cmp.Or(build.Main.Version, module)
	}
	return fmt.Sprintf("%s %s %s/%s", module, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
