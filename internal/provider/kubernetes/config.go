package kubernetes

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/user"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
)

// Config is kube.Config, which documents the fields.
type Config struct {
	Kubeconfig, Context, Namespace, User string

	Image       string
	PullSecrets []string
	RunAsUser   int64
	CPU, Memory string
	MaxDuration time.Duration

	GPUNodes                    map[string]map[string]string
	SpotNodes                   map[string]string
	Tolerations                 []string
	Labels, Annotations         map[string]string
	PriorityClass, RuntimeClass string

	StorageClass, DiskSize string
	CSIClone               bool

	Prices, SpotPrices map[string]float64
}

// settings is a Config that was checked, with its defaults and with catalogue names as keys.
type settings struct {
	Config
	perGPU      corev1.ResourceList
	diskSize    resource.Quantity
	tolerations []corev1.Toleration
	platform    platform // set by cluster.platformSettings
}

func settle(config Config) (settings, error) {
	s := settings{Config: config, perGPU: corev1.ResourceList{}}
	s.User = cmp.Or(s.User, loginName())
	s.Labels, s.Annotations, s.SpotNodes = maps.Clone(s.Labels), maps.Clone(s.Annotations), maps.Clone(s.SpotNodes)

	var problems []error
	note := func(field string, err error) {
		if err != nil {
			problems = append(problems, errs.Invalid("%s: %w", errs.Name("kube.Config."+field), err))
		}
	}
	var err error
	if s.Namespace != "" {
		note("Namespace", complaint(s.Namespace, validation.IsDNS1123Label(s.Namespace)))
	}
	if s.MaxDuration < 0 {
		note("MaxDuration", errs.Errorf("it is negative").Hint("leave it out for the default"))
	}
	if s.RunAsUser != 0 {
		note("RunAsUser", complaint(fmt.Sprint(s.RunAsUser), validation.IsValidUserID(s.RunAsUser)))
	}
	if s.CPU != "" {
		s.perGPU[corev1.ResourceCPU], err = parseQuantity(s.CPU, "1m", "8")
		note("CPU", err)
	}
	if s.Memory != "" {
		s.perGPU[corev1.ResourceMemory], err = parseQuantity(s.Memory, "1Mi", "64Gi")
		note("Memory", err)
	}
	s.diskSize, err = parseQuantity(cmp.Or(s.DiskSize, "100Gi"), "1Mi", "100Gi")
	note("DiskSize", err)
	for _, taint := range s.Tolerations {
		toleration, err := parseToleration(taint)
		note("Tolerations", err)
		s.tolerations = append(s.tolerations, toleration)
	}
	note("Labels", checkLabels(s.Labels))
	note("SpotNodes", checkLabels(s.SpotNodes))
	s.GPUNodes, err = byCatalogName(s.GPUNodes, checkLabels)
	note("GPUNodes", err)
	s.Prices, err = byCatalogName(s.Prices, checkPrice)
	note("Prices", err)
	s.SpotPrices, err = byCatalogName(s.SpotPrices, checkPrice)
	note("SpotPrices", err)
	return s, errors.Join(problems...)
}

func loginName() string {
	if current, err := user.Current(); err == nil {
		return current.Username
	}
	return cmp.Or(os.Getenv("USER"), "unknown")
}

func complaint(value string, reasons []string) error {
	if len(reasons) == 0 {
		return nil
	}
	return errs.Errorf("%q: %s", value, strings.Join(reasons, "; "))
}

// parseQuantity's lower bound catches a forgotten unit: "100" is a hundred bytes.
func parseQuantity(text, least, example string) (resource.Quantity, error) {
	quantity, err := resource.ParseQuantity(text)
	if err != nil || quantity.Cmp(resource.MustParse(least)) < 0 {
		return quantity, errs.Errorf("%q is not a quantity of at least %s, such as %q", text, least, example)
	}
	return quantity, nil
}

// parseToleration reads a taint as kubectl writes it: key[=value][:effect].
func parseToleration(taint string) (corev1.Toleration, error) {
	pair, effect, _ := strings.Cut(taint, ":")
	key, value, hasValue := strings.Cut(pair, "=")
	toleration := corev1.Toleration{Key: key, Value: value, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffect(effect)}
	if hasValue {
		toleration.Operator = corev1.TolerationOpEqual
	}
	switch toleration.Effect {
	case "", corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute:
		return toleration, checkLabels(map[string]string{key: value})
	}
	return toleration, errs.Errorf("%q: the effect must be NoSchedule, PreferNoSchedule or NoExecute", taint)
}

func checkLabels(labels map[string]string) error {
	for key, value := range labels {
		if err := cmp.Or(complaint(key, validation.IsQualifiedName(key)), complaint(value, validation.IsValidLabelValue(value))); err != nil {
			return err
		}
	}
	return nil
}

func checkPrice(dollars float64) error {
	if !money.Valid(dollars) {
		return errs.Errorf("%v is not a price in dollars an hour", dollars)
	}
	return nil
}

func byCatalogName[V any](given map[string]V, check func(V) error) (map[string]V, error) {
	named := make(map[string]V, len(given))
	for name, value := range given {
		gpu, found := catalog.Lookup(name)
		if !found {
			return nil, errs.Errorf("unknown GPU %q; %s", name, catalog.Advice(name))
		}
		if _, twice := named[gpu.Name]; twice {
			return nil, errs.Errorf("two keys name %s", gpu.Name).Hint("keep one")
		}
		if err := check(value); err != nil {
			return nil, errs.Errorf("%s: %w", name, err)
		}
		named[gpu.Name] = value
	}
	return named, nil
}
