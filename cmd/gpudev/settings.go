package main

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/kube"
)

// settings holds what a program would write in the providers' configs.
type settings struct {
	local    gpudev.LocalConfig
	hosts    gpudev.HostsConfig
	osdc     gpudev.OSDCConfig
	runPod   gpudev.RunPodConfig
	vastAI   gpudev.VastAIConfig
	hotAisle gpudev.HotAisleConfig
	kube     kube.Config

	store       string
	noAttendant bool
}

// variable is an environment variable, and the field that it sets, as the library's errors name it.
type variable struct {
	name, field string
	set         func(string) error
}

const (
	pricesVariable       = "GPUDEV_PRICES"
	storeVariable        = "GPUDEV_STORE"
	keyOnMachineVariable = "GPUDEV_HOTAISLE_KEY_ON_MACHINE"
)

func (s *settings) variables() []variable {
	k := &s.kube
	return []variable{
		{storeVariable, "Config.Store", into(&s.store, parseText)},
		{"GPUDEV_NO_ATTENDANT", "Config.NoAttendant", into(&s.noAttendant, parseSwitch)},
		{keyOnMachineVariable, "HotAisleConfig.KeyOnMachine", into(&s.hotAisle.KeyOnMachine, parseSwitch)},
		{"GPUDEV_HOTAISLE_NO_WATCHDOG", "HotAisleConfig.NoWatchdog", into(&s.hotAisle.NoWatchdog, parseSwitch)},
		{"GPUDEV_HOSTS_DIR", "HostsConfig.Dir", into(&s.hosts.Dir, parseText)},
		{"GPUDEV_HOSTS_TIMEOUT", "HostsConfig.Timeout", into(&s.hosts.Timeout, parseDuration)},
		{"GPUDEV_RUNPOD_CONTAINER_GB", "RunPodConfig.ContainerGB", gigabytesFlag{&s.runPod.ContainerGB}.Set},
		{"GPUDEV_RUNPOD_DISK_GB", "RunPodConfig.DiskGB", gigabytesFlag{&s.runPod.DiskGB}.Set},
		{"GPUDEV_VASTAI_CONTAINER_GB", "VastAIConfig.ContainerGB", gigabytesFlag{&s.vastAI.ContainerGB}.Set},
		{"GPUDEV_KUBERNETES_CONTEXT", "kube.Config.Context", into(&k.Context, parseText)},
		{"GPUDEV_KUBERNETES_NAMESPACE", "kube.Config.Namespace", into(&k.Namespace, parseText)},
		{"GPUDEV_KUBERNETES_USER", "kube.Config.User", into(&k.User, parseText)},
		{"GPUDEV_KUBERNETES_IMAGE", "kube.Config.Image", into(&k.Image, parseText)},
		{"GPUDEV_KUBERNETES_PULL_SECRETS", "kube.Config.PullSecrets", into(&k.PullSecrets, parseList)},
		{"GPUDEV_KUBERNETES_RUN_AS_USER", "kube.Config.RunAsUser", into(&k.RunAsUser, parseUserID)},
		{"GPUDEV_KUBERNETES_CPU", "kube.Config.CPU", into(&k.CPU, parseText)},
		{"GPUDEV_KUBERNETES_MEMORY", "kube.Config.Memory", into(&k.Memory, parseQuantity)},
		{"GPUDEV_KUBERNETES_MAX_DURATION", "kube.Config.MaxDuration", into(&k.MaxDuration, parseDuration)},
		{"GPUDEV_KUBERNETES_TOLERATIONS", "kube.Config.Tolerations", into(&k.Tolerations, parseList)},
		{"GPUDEV_KUBERNETES_PRIORITY_CLASS", "kube.Config.PriorityClass", into(&k.PriorityClass, parseText)},
		{"GPUDEV_KUBERNETES_RUNTIME_CLASS", "kube.Config.RuntimeClass", into(&k.RuntimeClass, parseText)},
		{"GPUDEV_KUBERNETES_STORAGE_CLASS", "kube.Config.StorageClass", into(&k.StorageClass, parseText)},
		{"GPUDEV_KUBERNETES_DISK_SIZE", "kube.Config.DiskSize", into(&k.DiskSize, parseQuantity)},
	}
}

func into[T any](field *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*field, err = parse(text)
		return err
	}
}

func parseText(text string) (string, error) { return text, nil }

func parseList(text string) ([]string, error) { return splitList(text), nil }

func splitList(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }

func parseUserID(text string) (int64, error) {
	id, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, errors.New("write a user's number, such as 1000")
	}
	return id, nil
}

func newSettings() *settings {
	s := &settings{}
	s.hosts.Prices, s.osdc.Prices, s.kube.Prices = map[string]gpudev.USD{}, map[string]gpudev.USD{}, map[string]gpudev.USD{}
	return s
}

// readSettings lets the prices that are given win over those of the environment.
func readSettings(prices []string) (*settings, error) {
	s := newSettings()
	for _, v := range s.variables() {
		if text := strings.TrimSpace(os.Getenv(v.name)); text != "" {
			if err := v.set(text); err != nil {
				return nil, usagef("%s is %.80q: %w", v.name, text, err)
			}
		}
	}
	if err := s.addPrices(pricesVariable, os.Getenv(pricesVariable)); err != nil {
		return nil, err
	}
	return s, s.addPrices("--price", strings.Join(prices, ","))
}

func (s *settings) addPrices(source, list string) error {
	for entry := range strings.SplitSeq(list, ",") {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		what, amount, _ := strings.Cut(strings.ToLower(entry), "=")
		provider, gpu, _ := strings.Cut(strings.TrimSpace(what), "/")
		price, err := parseHourly(amount)
		switch {
		case err == nil && provider == "local" && gpu == "":
			s.local.HourlyPrice = price
		case err == nil && provider == "hosts" && gpu == "":
			s.hosts.HourlyPrice = price
		case err == nil && provider == "hosts":
			s.hosts.Prices[catalogName(gpu)] = price
		case err == nil && provider == "osdc" && gpu != "":
			s.osdc.Prices[catalogName(gpu)] = price
		case err == nil && provider == "kubernetes" && gpu != "":
			s.kube.Prices[catalogName(gpu)] = price
		default:
			return usagef("%s has %.80q; write dollars an hour as osdc/h100=4.95, kubernetes/a100=2.10, hosts=0.50 or local=4.95", source, entry)
		}
		// Too low a price lets a limit be overspent.
		if strings.HasPrefix(amount, ".") {
			return usagef("%s has %.80q, which is what a shell leaves of a price such as $4.95; write it with a digit before the point, and no $", source, entry)
		}
	}
	return nil
}

var withoutSeparators = strings.NewReplacer("-", "", "_", "", " ", "")

// catalogName gives the spellings of a card one name.
func catalogName(name string) string {
	same := func(known string) bool {
		return strings.EqualFold(withoutSeparators.Replace(known), withoutSeparators.Replace(name))
	}
	for _, gpu := range gpudev.Catalog() {
		if slices.ContainsFunc(append(gpu.Aliases, gpu.Name), same) {
			return gpu.Name
		}
	}
	return name
}
