package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

// withKey makes each provider that takes a key.
var withKey = map[string]func(s settings, key string) gpudev.Provider{
	"runpod": func(s settings, key string) gpudev.Provider { s.runPod.APIKey = key; return gpudev.RunPod(s.runPod) },
	"vastai": func(s settings, key string) gpudev.Provider { s.vastAI.APIKey = key; return gpudev.VastAI(s.vastAI) },
	"hotaisle": func(s settings, key string) gpudev.Provider {
		s.hotAisle.APIKey = key
		return gpudev.HotAisle(s.hotAisle)
	},
}

var withoutKey = map[string]string{
	"local":      "nothing",
	"hosts":      "your SSH keys",
	"osdc":       "your AWS credentials and the gpu-dev CLI's settings",
	"kubernetes": "your kubeconfig",
}

// errLoginUsage repeats nothing that was typed, which may be the key.
var errLoginUsage = usagef("login takes one word, which is runpod, vastai or hotaisle; give the key at the prompt or on stdin, since others can read a command line")

func (a *app) loginCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "login PROVIDER",
		Short: "Check a cloud's API key, and store it",
		Long: `Read the API key of runpod, vastai or hotaisle from a hidden prompt or from stdin,
check it with one call that costs nothing, and store it, readable by you alone,
in ~/.config/gpudev/keys. A key that is refused replaces nothing.`,
		Example: "  gpudev login runpod\n  gpudev login vastai <key.txt",
		RunE:    a.login,
	}
	cmd.SetFlagErrorFunc(func(*cobra.Command, error) error { return errLoginUsage })
	return cmd
}

func (a *app) login(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return errLoginUsage
	}
	name := strings.NewReplacer(".", "", "-", "", " ", "").Replace(strings.ToLower(args[0]))
	if needs := withoutKey[name]; needs != "" {
		return usagef("%s takes no API key: it needs %s; gpudev whoami --provider %[1]s tries it", name, needs)
	}
	if withKey[name] == nil {
		return errLoginUsage
	}
	s, err := readSettings(a.priceList)
	if err != nil {
		return err
	}
	for _, config := range []string{"RunPodConfig", "VastAIConfig", "HotAisleConfig"} {
		a.names[config+".APIKey"] = "your input"
	}
	client, err := a.open()
	if err != nil {
		return err
	}
	key, err := a.readSecret(cmd.Context(), "API key of "+name)
	if err != nil {
		return err
	}
	if strings.Trim(key, "\"' \t\r\n") == "" {
		return usagef("no key was given, so nothing is stored")
	}
	stored, err := client.Login(cmd.Context(), withKey[name](*s, key))
	if err != nil {
		return err
	}
	a.say("The key works, and is stored in %s. Use it with --provider %s, or a GPU such as %[2]s/cheapest.", human.Line(stored.Path), name)
	if stored.OverriddenBy != "" {
		a.say("! $%s holds another key, which is used until you unset it.", stored.OverriddenBy)
	}
	return nil
}
