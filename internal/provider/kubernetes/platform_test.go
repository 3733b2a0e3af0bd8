package kubernetes

import (
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// managed stands for a cloud's API server, and what it turns away.
type managed struct {
	group, resource string
	objection       func(*corev1.Pod) string
	nodes           []corev1.Node
	othersPods      []corev1.Pod

	mu   sync.Mutex
	last *corev1.Pod
}

func autopilotCluster() *managed {
	allowed := []string{
		corev1.LabelOSStable, corev1.LabelArchStable, gkeProduct, "cloud.google.com/gke-spot",
		"cloud.google.com/gke-gpu-partition-size", "cloud.google.com/gke-gpu-sharing-strategy",
	}
	return &managed{group: "auto.gke.io", resource: "allowlistedworkloads", objection: func(pod *corev1.Pod) string {
		for _, key := range keysOf(pod) {
			if !slices.Contains(allowed, key) {
				return "key " + key + " is not allowed"
			}
		}
		tolerates := slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == string(nvidiaGPU) })
		switch gpus := gpusOf(pod)[nvidiaGPU]; {
		case gpus > 0 && pod.Spec.NodeSelector[gkeProduct] == "":
			return "GPUs need a node selector"
		case gpus == 0 && tolerates:
			return "the GPU toleration needs GPUs"
		}
		return ""
	}}
}

// autoModeCluster refuses the pods that the real one admits and then makes no node for.
func autoModeCluster() *managed {
	return &managed{group: "eks.amazonaws.com", resource: "nodeclasses", objection: func(pod *corev1.Pod) string {
		for _, key := range keysOf(pod) {
			if strings.HasPrefix(key, "karpenter.k8s.aws/") || key == "eks.amazonaws.com/capacityType" {
				return "the domain of " + key + " is restricted"
			}
		}
		return ""
	}}
}

func keysOf(pod *corev1.Pod) []string {
	keys := slices.Collect(maps.Keys(pod.Spec.NodeSelector))
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.NodeAffinity == nil {
		return keys
	}
	for _, term := range pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		for _, requirement := range term.MatchExpressions {
			keys = append(keys, requirement.Key)
		}
	}
	return keys
}

func (m *managed) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	reply := json.NewEncoder(w)
	switch r.Method + " " + r.URL.Path {
	case "GET /apis/" + m.group + "/v1":
		_ = reply.Encode(metav1.APIResourceList{APIResources: []metav1.APIResource{{Name: m.resource}}})
	case "GET /api/v1/nodes":
		_ = reply.Encode(corev1.NodeList{Items: m.nodes})
	case "GET /api/v1/pods":
		_ = reply.Encode(corev1.PodList{Items: slices.DeleteFunc(slices.Clone(m.othersPods), func(pod corev1.Pod) bool {
			_, node, one := strings.Cut(r.URL.Query().Get("fieldSelector"), "spec.nodeName=")
			return one && pod.Spec.NodeName != node
		})})
	case "POST /api/v1/namespaces/test/pods":
		scheme, pod := runtime.NewScheme(), &corev1.Pod{}
		body, err := io.ReadAll(r.Body)
		if err = errors.Join(err, corev1.AddToScheme(scheme)); err == nil {
			err = runtime.DecodeInto(serializer.NewCodecFactory(scheme).UniversalDeserializer(), body, pod)
		}
		if objection := m.objection(pod); objection != "" || err != nil {
			status := apierrors.NewBadRequest(objection).ErrStatus
			status.Kind, status.APIVersion = "Status", "v1"
			w.WriteHeader(http.StatusBadRequest)
			_ = reply.Encode(status)
			return
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.last = pod
		_ = reply.Encode(pod)
	default:
		if strings.HasPrefix(r.URL.Path, "/apis/") {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, "{}")
	}
}

func (m *managed) reserve(t *testing.T, want provider.Want) (*corev1.Pod, error) {
	d := driverOf(t, m.ServeHTTP)
	want.Duration = time.Hour
	offers, err := d.Quote(t.Context(), want)
	if err == nil {
		_, err = d.Create(t.Context(), provider.Request{ID: "id", Want: want, Offer: offers[0], Save: func(provider.Notes) error { return nil }})
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.last, err
}

func TestAutopilotAdmitsThePod(t *testing.T) {
	for _, c := range []struct {
		want     provider.Want
		selector labels
	}{
		{provider.Want{GPU: "H100-SXM", GPUCount: 8}, labels{gkeProduct: "nvidia-h100-80gb"}},
		{provider.Want{GPU: "L4", GPUCount: 1, Spot: true}, labels{gkeProduct: "nvidia-l4", "cloud.google.com/gke-spot": "true"}},
		{provider.Want{GPU: "cpu-arm"}, labels{corev1.LabelArchStable: "arm64"}},
		{provider.Want{GPU: "cpu"}, nil},
	} {
		pod, err := autopilotCluster().reserve(t, c.want)
		require.NoError(t, err, c.want.GPU)
		assert.Equal(t, c.selector, pod.Spec.NodeSelector)
	}
}

func TestAutopilotRefusesWhatItCannotName(t *testing.T) {
	for gpu, want := range map[string]error{"RTX-4090": errors.ErrUnsupported, "H100-MIG-1g": errors.ErrUnsupported, "": errs.ErrInvalid} {
		_, err := autopilotCluster().reserve(t, provider.Want{GPU: gpu, GPUCount: 1})
		assert.ErrorIs(t, err, want, gpu)
		assert.ErrorContains(t, err, "Autopilot")
	}
}

func TestAutopilotAdmitsThePodThatCopiesADisk(t *testing.T) {
	cluster := autopilotCluster()
	s, err := driverOf(t, cluster.ServeHTTP).cluster.platformSettings(t.Context())
	require.NoError(t, err)
	assert.Empty(t, cluster.objection(s.copier(s.newClaim("a"), s.newClaim("b"), nil)))
}

func TestAutoModeCanMakeANodeForThePod(t *testing.T) {
	for capacity, other := range (labels{"spot": "on-demand", "on-demand": "spot"}) {
		pod, err := autoModeCluster().reserve(t, provider.Want{GPU: "L40S", GPUCount: 1, Spot: capacity == "spot"})
		require.NoError(t, err)
		assert.True(t, fits(pod, labels{"eks.amazonaws.com/instance-gpu-name": "l40s", "karpenter.sh/capacity-type": capacity}))
		assert.False(t, fits(pod, labels{"eks.amazonaws.com/instance-gpu-name": "l40s", "karpenter.sh/capacity-type": other}))
		assert.False(t, fits(pod, labels{"eks.amazonaws.com/instance-gpu-name": "l4", "karpenter.sh/capacity-type": capacity}))
	}
}

func TestAutoModeUsesNodeGroupsUnlessOneIsSpot(t *testing.T) {
	for capacity, usable := range map[string]bool{"ON_DEMAND": true, "SPOT": false} {
		has := labels{nvidiaProduct: "NVIDIA-L4", "eks.amazonaws.com/capacityType": capacity}
		cluster := autoModeCluster()
		cluster.nodes = []corev1.Node{gpuNode("a", 1, has)}
		pod, err := cluster.reserve(t, provider.Want{GPU: "L4", GPUCount: 1})
		require.NoError(t, err)
		assert.Equal(t, usable, fits(pod, has), capacity)
		assert.True(t, fits(pod, labels{"eks.amazonaws.com/instance-gpu-name": "l4", "karpenter.sh/capacity-type": "on-demand"}))
	}
}

func TestAnOfferWaitsUnlessOneNodeHasRoom(t *testing.T) {
	h100 := labels{nvidiaProduct: "NVIDIA-H100-80GB-HBM3"}
	cluster := &managed{nodes: []corev1.Node{gpuNode("a", 8, h100), gpuNode("b", 8, h100)}}
	for node, count := range map[string]int{"a": 7, "b": 4} {
		pod := podFor(settled(t, Config{}), provider.Want{GPU: "H100-SXM", GPUCount: count})
		pod.Spec.NodeName = node
		cluster.othersPods = append(cluster.othersPods, *pod)
	}
	d := driverOf(t, cluster.ServeHTTP)
	for want, waits := range map[provider.Want]bool{
		{GPU: "H100-SXM", GPUCount: 4}: false, {GPU: "H100-SXM", GPUCount: 5}: true, {GPU: "L4", GPUCount: 1}: true,
		{AnyGPU: true, GPUCount: 4}: false, {AnyGPU: true, GPUCount: 5}: true,
		{GPU: "cpu"}: false, {GPU: "cpu-arm"}: true,
	} {
		offers, err := d.Quote(t.Context(), want)
		require.NoError(t, err)
		assert.Equal(t, waits, offers[0].Waits, "%+v", want)
	}
	assert.False(t, settled(t, Config{}).quote(provider.Want{GPU: "L4", GPUCount: 1}, stock{})[0].Waits, "nodes that cannot be listed may have room")
}
