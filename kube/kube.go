package kube

import (
	"time"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/attendant"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/kubernetes"
)

// Config describes a cluster. The zero value uses kubectl's current context.
// Keys that name a GPU are spelt as in gpudev.Spec.
type Config struct {
	// Kubeconfig is a file's path. "": $KUBECONFIG, else ~/.kube/config, else the pod's own service account.
	Kubeconfig string
	// Context is a context of the kubeconfig. "": its current one.
	Context string
	// Namespace holds the pods and disks. "": the context's.
	Namespace string
	// User says whose sandboxes List and Get find. It is a label, and grants nothing. "": the login name.
	User string

	// Image is for a Spec that names none, and for the pods that clone disks.
	// "": pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime, rocm/pytorch:latest for AMD, and debian:stable-slim to clone.
	Image string
	// PullSecrets names the namespace's secrets for private images.
	PullSecrets []string
	// RunAsUser is a user id to run as, under the "restricted" Pod Security
	// Standard. The image must then have sshd. 0: root, under "baseline".
	RunAsUser int64
	// CPU and Memory are requested, and are the limit, for each GPU or for a
	// sandbox without one: "8", "64Gi". "": the namespace's default.
	CPU, Memory string
	// MaxDuration is the pods' activeDeadlineSeconds, which neither
	// Spec.Duration nor Extend can pass. 0: 24 hours more than Spec.Duration.
	MaxDuration time.Duration

	// GPUNodes gives the labels that a node must all have to serve a GPU, in
	// place of the usual product labels. No labels mean any node.
	GPUNodes map[string]map[string]string
	// SpotNodes holds labels of which any one marks a spot node; a spot
	// sandbox tolerates taints of the same name. Nil: those of EKS, Karpenter,
	// GKE and AKS. Empty: every node serves both spot and on-demand sandboxes.
	SpotNodes map[string]string
	// Tolerations are more taints to tolerate, each as key[=value][:effect].
	Tolerations []string
	// Labels and Annotations are added to every pod.
	Labels, Annotations map[string]string
	// PriorityClass is that of every pod. "": the cluster's default.
	PriorityClass string
	// RuntimeClass is that of pods with GPUs, such as "nvidia". "": the cluster's default.
	RuntimeClass string

	// StorageClass is that of new disks. "": the cluster's default.
	StorageClass string
	// DiskSize is the size of new disks. "": "100Gi".
	DiskSize string
	// CSIClone says that the storage driver can clone volumes, and has it
	// clone disks that are not in use. A clone that turns out empty is copied
	// by a pod instead, as every clone is by default: without such a driver,
	// Kubernetes binds the "clone" to an empty volume and reports nothing.
	CSIClone bool

	// Prices are per GPU-hour, or per hour for a CPU type. Spec.MaxSpend is refused for a type that has none.
	Prices map[string]gpudev.USD
	// SpotPrices replace Prices for spot sandboxes.
	SpotPrices map[string]gpudev.USD
}

// Provider returns the provider named "kubernetes". A bad field is
// gpudev.ErrInvalid from gpudev.New. The kubeconfig is read by the first call
// that needs the cluster, which gives gpudev.ErrAuth if there is none.
func Provider(config Config) gpudev.Provider {
	return gpudev.Provider(attendant.WithRecipe(handle(config), config))
}

const providerName = "kubernetes"

func init() { attendant.Register(providerName, handle) }

func handle(config Config) provider.Handle {
	return provider.NewHandle(providerName, func(provider.Env) (provider.Driver, error) {
		return kubernetes.Open(kubernetes.Config{
			Kubeconfig:    config.Kubeconfig,
			Context:       config.Context,
			Namespace:     config.Namespace,
			User:          config.User,
			Image:         config.Image,
			PullSecrets:   config.PullSecrets,
			RunAsUser:     config.RunAsUser,
			CPU:           config.CPU,
			Memory:        config.Memory,
			MaxDuration:   config.MaxDuration,
			GPUNodes:      config.GPUNodes,
			SpotNodes:     config.SpotNodes,
			Tolerations:   config.Tolerations,
			Labels:        config.Labels,
			Annotations:   config.Annotations,
			PriorityClass: config.PriorityClass,
			RuntimeClass:  config.RuntimeClass,
			StorageClass:  config.StorageClass,
			DiskSize:      config.DiskSize,
			CSIClone:      config.CSIClone,
			Prices:        dollars(config.Prices),
			SpotPrices:    dollars(config.SpotPrices),
		})
	})
}

func dollars(prices map[string]gpudev.USD) map[string]float64 {
	plain := make(map[string]float64, len(prices))
	for gpu, price := range prices {
		plain[gpu] = float64(price)
	}
	return plain
}
