package kube_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/conformance"
	"github.com/gpudev-go/gpudev/kube"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	f := onCluster(t, func(c *kube.Config) { c.SpotNodes = map[string]string{} })
	var shared gpudev.RunSpec
	if rigDir != "" { // another cluster may have no node with two GPUs
		shared.Spec = gpudev.Spec{GPU: testGPU, GPUCount: 2}
	}
	conformance.Run(t, conformance.Subject{
		Provider: kube.Provider(f.config), Env: f.env(), Spec: gpudev.Spec{GPU: testGPU}, Shared: shared,
		Disks: true, Extend: true, Spot: true, Detach: true,
		Billing: func() (ids []string) {
			for _, pod := range f.ownPods() {
				if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
					ids = append(ids, pod.Labels["gpudev/id"])
				}
			}
			return ids
		},
		Preempt: f.deletePodOf,
	})
}

func (f *fixture) deletePodOf(id string) {
	for _, pod := range f.ownPods() {
		if pod.Labels["gpudev/id"] == id {
			require.NoError(f.t, f.pods.Delete(f.t.Context(), pod.Name, metav1.DeleteOptions{}))
		}
	}
}
