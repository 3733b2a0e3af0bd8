package kubernetes

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
)

type labels = map[string]string

func settled(t *testing.T, config Config) *settings {
	t.Helper()
	s, err := settle(config)
	require.NoError(t, err)
	return &s
}

func gpuNode(name string, gpus int64, has labels, taints ...corev1.Taint) corev1.Node {
	return corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: has},
		Spec:       corev1.NodeSpec{Taints: taints},
		Status: corev1.NodeStatus{
			Allocatable: corev1.ResourceList{nvidiaGPU: *resource.NewQuantity(gpus, resource.DecimalSI)},
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

func podFor(s *settings, want provider.Want) *corev1.Pod {
	req := provider.Request{Want: want, ID: "id", Offer: s.quote(want, stock{})[0]}
	return s.sandboxPod(req, s.place(want.GPU, nil), "")
}

// fits applies a pod's node affinity as the scheduler does.
func fits(pod *corev1.Pod, node labels) bool {
	node = maps.Clone(node)
	node[corev1.LabelOSStable] = "linux"
	terms := pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	return slices.ContainsFunc(terms, func(term corev1.NodeSelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchExpressions, func(r corev1.NodeSelectorRequirement) bool {
			if r.Values == nil {
				return (node[r.Key] != "") != (r.Operator == corev1.NodeSelectorOpExists)
			}
			return slices.Contains(r.Values, node[r.Key]) != (r.Operator == corev1.NodeSelectorOpIn)
		})
	})
}

func TestAGPUsNameSelectsItsNodesWithoutSeeingThem(t *testing.T) {
	const karpenter = "karpenter.k8s.aws/instance-gpu-"
	nodes := []struct {
		gpu string
		has labels
	}{
		{"H100-SXM", labels{nvidiaProduct: "NVIDIA-H100-80GB-HBM3"}},
		{"H100-SXM", labels{gkeProduct: "nvidia-h100-mega-80gb"}},
		{"H100-SXM", labels{"eks.amazonaws.com/instance-gpu-name": "h100"}},
		{"H100-PCIe", labels{nvidiaProduct: "NVIDIA-H100-PCIe"}},
		{"A100-40GB", labels{karpenter + "name": "a100", karpenter + "memory": "40960"}},
		{"A100-80GB", labels{karpenter + "name": "a100", karpenter + "memory": "81920"}},
		{"L40S", labels{nvidiaProduct: "NVIDIA-L40S"}},
		{"L40S", labels{karpenter + "name": "l40s"}},
		{"L40", labels{nvidiaProduct: "NVIDIA-L40"}},
		{"RTX-A6000", labels{nvidiaProduct: "NVIDIA-RTX-A6000"}},
		{"V100-16GB", labels{gkeProduct: "nvidia-tesla-v100"}},
		{"V100-32GB", labels{nvidiaProduct: "Tesla-V100-SXM2-32GB"}},
		{"V100-32GB", labels{karpenter + "name": "v100", karpenter + "memory": "32768"}},
		{"MI300X", labels{amdProduct: "AMD_Instinct_MI300X_OAM"}},
	}
	for _, wanted := range nodes {
		pod := podFor(settled(t, Config{}), provider.Want{GPU: wanted.gpu, GPUCount: 1})
		for _, node := range nodes {
			assert.Equal(t, wanted.gpu == node.gpu, fits(pod, node.has), "%s on %v", wanted.gpu, node.has)
		}
	}
}

func TestNoGPUOfTheCatalogueMayLandOnJustAnyNode(t *testing.T) {
	for _, gpu := range catalog.All() {
		where := settled(t, Config{}).place(gpu.Name, nil)
		assert.Equal(t, gpu.Vendor == catalog.NoVendor, where.Resource == "", gpu.Name)
		assert.True(t, gpu.Vendor == catalog.NoVendor || len(where.Nodes) > 0, gpu.Name)
		for _, has := range where.Nodes {
			assert.NoError(t, checkLabels(has))
		}
	}
}

func TestSpotAndOnDemandKeepToTheirOwnNodes(t *testing.T) {
	s := settled(t, Config{})
	spot, onDemand := podFor(s, provider.Want{GPU: "cpu", Spot: true}), podFor(s, provider.Want{GPU: "cpu"})
	for key, value := range spotLabels {
		tainted := node{taints: []corev1.Taint{{Key: key, Value: value, Effect: corev1.TaintEffectNoSchedule}}}
		assert.True(t, fits(spot, labels{key: value}), key)
		assert.True(t, tainted.tolerated(spot.Spec.Tolerations), key)
		assert.False(t, fits(onDemand, labels{key: value}), key)
	}
	assert.False(t, fits(spot, labels{"karpenter.sh/capacity-type": "on-demand"}))
	assert.True(t, fits(onDemand, labels{"karpenter.sh/capacity-type": "on-demand"}))
}

func TestLabelsCanBeOverridden(t *testing.T) {
	s := settled(t, Config{GPUNodes: map[string]labels{"h100": {"pool": "big"}}, SpotNodes: labels{"cheap": "yes"}})
	pod := podFor(s, provider.Want{GPU: "H100-SXM", GPUCount: 1, Spot: true})
	assert.True(t, fits(pod, labels{"pool": "big", "cheap": "yes"}))
	assert.False(t, fits(pod, labels{"pool": "big", "karpenter.sh/capacity-type": "spot"}))
	assert.False(t, fits(pod, labels{nvidiaProduct: "NVIDIA-H100-80GB-HBM3", "cheap": "yes"}))
}

func TestStockCountsOnlyWhatASandboxCouldGet(t *testing.T) {
	s := settled(t, Config{Prices: map[string]float64{"h100": 4, "b200": 6}})
	h100 := labels{nvidiaProduct: "NVIDIA-H100-80GB-HBM3"}
	cordoned := gpuNode("cordoned", 8, h100)
	cordoned.Spec.Unschedulable = true
	busy, queued := podFor(s, provider.Want{GPU: "H100-SXM", GPUCount: 3}), podFor(s, provider.Want{GPU: "H100-SXM", GPUCount: 8})
	busy.Spec.NodeName = "a"
	seen := takeStock([]corev1.Node{
		gpuNode("a", 8, h100, corev1.Taint{Key: string(nvidiaGPU), Value: "present", Effect: corev1.TaintEffectNoSchedule}),
		gpuNode("an-unusual-label", 4, labels{nvidiaProduct: "H100-SXM"}),
		gpuNode("another-team's", 8, h100, corev1.Taint{Key: "team", Effect: corev1.TaintEffectNoSchedule}),
		gpuNode("spot", 8, labels{gkeProduct: "nvidia-h100-80gb", "cloud.google.com/gke-spot": "true"}),
		gpuNode("uncatalogued", 2, labels{nvidiaProduct: "Tesla-K80"}),
		cordoned,
	}, []corev1.Pod{*busy, *queued})

	var rows []string
	for _, o := range slices.Concat(s.gpuOffers(1, false, seen), s.gpuOffers(1, true, seen)) {
		rows = append(rows, fmt.Sprintf("%s spot=%t %d/%d largest=%d queued=%d %v", o.GPU, o.Spot, o.Available, o.Total, o.Largest, o.Queued, o.Rate.Hourly))
	}
	assert.Equal(t, []string{
		"B200 spot=false 0/0 largest=0 queued=0 $6.00",
		"H100-SXM spot=false 9/12 largest=5 queued=1 $4.00",
		"Tesla-K80 spot=false 2/2 largest=2 queued=0 $0.00",
		"H100-SXM spot=true 8/8 largest=8 queued=0 $4.00",
	}, rows)

	offers := s.quote(provider.Want{GPUCount: 4}, seen)
	require.Len(t, offers, 1)
	assert.Equal(t, "H100-SXM", offers[0].GPU)
	assert.Equal(t, money.FromDollars(16), offers[0].Rate.Hourly)
}

func TestThePodAsksForWhatItsTypeNeeds(t *testing.T) {
	s := settled(t, Config{CPU: "1500m", Memory: "64Gi"})
	amd := podFor(s, provider.Want{GPU: "MI300X", GPUCount: 4, Duration: time.Hour})
	main := amd.Spec.Containers[0]
	assert.Equal(t, rocmImage, main.Image)
	assert.Equal(t, map[corev1.ResourceName]int{amdGPU: 4}, gpusOf(amd))
	assert.Equal(t, "6 256Gi", main.Resources.Limits.Cpu().String()+" "+main.Resources.Limits.Memory().String())
	assert.EqualValues(t, 25*3600, *amd.Spec.ActiveDeadlineSeconds)

	slice := podFor(s, provider.Want{GPU: "H100-MIG-1g", GPUCount: 1})
	assert.Equal(t, cudaImage, slice.Spec.Containers[0].Image)
	assert.Equal(t, map[corev1.ResourceName]int{"nvidia.com/mig-1g.10gb": 1}, gpusOf(slice))

	cpu := podFor(s, provider.Want{GPU: "cpu-arm"})
	assert.Empty(t, gpusOf(cpu))
	assert.Contains(t, cpu.Spec.Containers[0].Env, noGPUs)
	assert.False(t, fits(cpu, labels{corev1.LabelArchStable: "amd64"}))
}

func TestDisksWithSimilarNamesGetDifferentValidClaims(t *testing.T) {
	long := "a123456789b123456789c123456789d123456789e123456789f123456789"
	claims := map[string]bool{}
	for _, disk := range []string{"a-b", "a_b", "A-B", "-", "_", long + "1", long + "2"} {
		assert.Empty(t, validation.IsDNS1123Label(claimName(disk)), disk)
		assert.False(t, claims[claimName(disk)], disk)
		claims[claimName(disk)] = true
	}
}

func TestAPartOfACardNeverPassesForTheCard(t *testing.T) {
	s, want := settled(t, Config{}), provider.Want{GPU: "H100-SXM", GPUCount: 1}
	asked := settled(t, Config{GPUNodes: map[string]labels{"h100": {gkeProduct: "nvidia-h100-80gb"}}})
	for key, value := range (labels{
		"cloud.google.com/gke-gpu-partition-size":   "1g.10gb",
		"cloud.google.com/gke-gpu-sharing-strategy": "time-sharing",
		"nvidia.com/gpu.sharing-strategy":           "mps",
	}) {
		has := labels{gkeProduct: "nvidia-h100-80gb", key: value}
		assert.False(t, fits(podFor(s, want), has), key)
		assert.Zero(t, s.quote(want, takeStock([]corev1.Node{gpuNode("a", 56, has)}, nil))[0].Total, key)
		assert.True(t, fits(podFor(asked, want), has), "GPUNodes has the last word")
	}
	assert.True(t, fits(podFor(s, want), labels{nvidiaProduct: "NVIDIA-H100-80GB-HBM3", "nvidia.com/gpu.sharing-strategy": "none"}))
}
