package kubernetes

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpudev-go/gpudev/internal/provider/catalog"
)

const (
	nvidiaGPU corev1.ResourceName = "nvidia.com/gpu"
	amdGPU    corev1.ResourceName = "amd.com/gpu"
	migPrefix                     = "nvidia.com/mig-"

	nvidiaProduct = "nvidia.com/gpu.product"
	amdProduct    = "amd.com/gpu.product-name"
	gkeProduct    = "cloud.google.com/gke-accelerator"

	// anyGPU is the type of an NVIDIA GPU that no label names.
	anyGPU = "GPU"
)

// placement is how a pod asks for one type. It travels in Offer.Key.
type placement struct {
	Resource corev1.ResourceName // "" for a CPU type
	Nodes    []map[string]string // a node must have all labels of any one; none: any node
	Whole    bool                // keep off the nodes that sharingLabels mark
}

// sharingLabels mark nodes that count a part of a card as one nvidia.com/gpu, under
// the whole card's name. A label without values does so whatever its value.
var sharingLabels = []corev1.NodeSelectorRequirement{
	{Key: "cloud.google.com/gke-gpu-partition-size", Operator: corev1.NodeSelectorOpDoesNotExist},
	{Key: "cloud.google.com/gke-gpu-sharing-strategy", Operator: corev1.NodeSelectorOpDoesNotExist},
	{Key: "nvidia.com/gpu.sharing-strategy", Operator: corev1.NodeSelectorOpNotIn, Values: []string{"mps", "time-slicing"}},
}

func shared(labels map[string]string) bool {
	return slices.ContainsFunc(sharingLabels, func(mark corev1.NodeSelectorRequirement) bool {
		value, has := labels[mark.Key]
		return has && (mark.Values == nil || slices.Contains(mark.Values, value))
	})
}

// card is what the usual node labels call one type. They are known in advance
// so that a pod can ask for a pool that has scaled to zero, or whose nodes it may not list.
type card struct {
	products []string // NVIDIA's feature discovery, or AMD's node labeller
	gke      []string
	name     string // Karpenter and EKS Auto Mode
	memory   string // MiB, where name is not enough
}

var cards = map[string]card{
	"B300":         {products: []string{"NVIDIA-B300-SXM6-AC"}, name: "b300"},
	"B200":         {products: []string{"NVIDIA-B200"}, gke: []string{"nvidia-b200"}, name: "b200"},
	"H200":         {products: []string{"NVIDIA-H200"}, gke: []string{"nvidia-h200-141gb"}, name: "h200"},
	"H100-SXM":     {products: []string{"NVIDIA-H100-80GB-HBM3"}, gke: []string{"nvidia-h100-80gb", "nvidia-h100-mega-80gb"}, name: "h100"},
	"H100-PCIe":    {products: []string{"NVIDIA-H100-PCIe"}},
	"A100-80GB":    {products: []string{"NVIDIA-A100-SXM4-80GB", "NVIDIA-A100-80GB-PCIe"}, gke: []string{"nvidia-a100-80gb"}, name: "a100", memory: "81920"},
	"A100-40GB":    {products: []string{"NVIDIA-A100-SXM4-40GB", "NVIDIA-A100-PCIE-40GB"}, gke: []string{"nvidia-tesla-a100"}, name: "a100", memory: "40960"},
	"RTX-PRO-6000": {products: []string{"NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition"}, gke: []string{"nvidia-rtx-pro-6000"}},
	"RTX-6000-ADA": {products: []string{"NVIDIA-RTX-6000-Ada-Generation"}},
	"RTX-5090":     {products: []string{"NVIDIA-GeForce-RTX-5090"}},
	"RTX-4090":     {products: []string{"NVIDIA-GeForce-RTX-4090"}},
	"RTX-3090":     {products: []string{"NVIDIA-GeForce-RTX-3090"}},
	"L4":           {products: []string{"NVIDIA-L4"}, gke: []string{"nvidia-l4"}, name: "l4"},
	"A10G":         {products: []string{"NVIDIA-A10G"}, name: "a10g"},
	"T4":           {products: []string{"Tesla-T4"}, gke: []string{"nvidia-tesla-t4"}, name: "t4"},
	"MI300X":       {products: []string{"AMD_Instinct_MI300X_OAM", "AMD_Instinct_MI300X_VF"}},
}

// variants are the types that run on another type's nodes.
var variants = map[string]struct {
	card     string
	resource corev1.ResourceName
}{
	"T4-small":    {"T4", nvidiaGPU},
	"H100-MIG-1g": {"H100-SXM", migPrefix + "1g.10gb"},
	"H100-MIG-2g": {"H100-SXM", migPrefix + "2g.20gb"},
	"H100-MIG-3g": {"H100-SXM", migPrefix + "3g.40gb"},
	"B200-MIG-1g": {"B200", migPrefix + "1g.23gb"},
	"B200-MIG-2g": {"B200", migPrefix + "2g.45gb"},
	"B200-MIG-3g": {"B200", migPrefix + "3g.90gb"},
}

var architectures = map[string]string{"cpu-x86": "amd64", "cpu-arm": "arm64"}

// spotLabels mark spot nodes on EKS, Karpenter, GKE (twice) and AKS.
var spotLabels = map[string]string{
	"eks.amazonaws.com/capacityType":        "SPOT",
	"karpenter.sh/capacity-type":            "spot",
	"cloud.google.com/gke-spot":             "true",
	"cloud.google.com/gke-preemptible":      "true",
	"kubernetes.azure.com/scalesetpriority": "spot",
}

// place says how to ask for a catalogue type, by the usual labels and by those that nodes are seen to have.
func (s *settings) place(gpu string, nodes []node) placement {
	where, base := placement{Resource: nvidiaGPU}, gpu
	if variant, found := variants[gpu]; found {
		where.Resource, base = variant.resource, variant.card
	}
	productKey := nvidiaProduct
	switch known, _ := catalog.Lookup(gpu); known.Vendor {
	case catalog.AMD:
		where.Resource, productKey = amdGPU, amdProduct
	case catalog.NoVendor:
		where.Resource = ""
	}
	add := func(labels map[string]string) {
		if !slices.ContainsFunc(where.Nodes, func(had map[string]string) bool { return maps.Equal(had, labels) }) {
			where.Nodes = append(where.Nodes, labels)
		}
	}

	for _, name := range []string{gpu, base} {
		if labels, overridden := s.GPUNodes[name]; overridden {
			add(labels)
			return where
		}
	}
	where.Whole = where.Resource == nvidiaGPU
	if arch := architectures[gpu]; arch != "" {
		add(map[string]string{corev1.LabelArchStable: arch})
	}
	usual := cards[base]
	for _, product := range usual.products {
		add(map[string]string{productKey: product})
	}
	for _, product := range usual.gke {
		add(map[string]string{gkeProduct: product})
	}
	if usual.name != "" {
		for _, prefix := range []string{"karpenter.k8s.aws", "eks.amazonaws.com"} {
			labels := map[string]string{prefix + "/instance-gpu-name": usual.name}
			if usual.memory != "" {
				labels[prefix+"/instance-gpu-memory"] = usual.memory
			}
			add(labels)
		}
	}
	for _, node := range nodes {
		for _, key := range []string{productKey, gkeProduct, "k8s.amazonaws.com/accelerator"} {
			product := node.labels[key]
			// A time-sliced GPU is not the whole card that was asked for.
			if product == "" || strings.HasSuffix(product, "-SHARED") {
				continue
			}
			if name, _ := catalog.FromProduct(product); name == base {
				add(map[string]string{key: product})
			}
		}
	}
	return where
}

func (p placement) admits(labels map[string]string) bool {
	if p.Whole && shared(labels) {
		return false
	}
	return len(p.Nodes) == 0 || slices.ContainsFunc(p.Nodes, func(wanted map[string]string) bool {
		for key, value := range wanted {
			if got, has := labels[key]; !has || got != value {
				return false
			}
		}
		return true
	})
}

func (s *settings) spotLabels() map[string]string {
	if s.SpotNodes != nil {
		return s.SpotNodes
	}
	return spotLabels
}

// serves reports whether a node with these labels is of the capacity that was asked for.
func (s *settings) serves(labels map[string]string, spot bool) bool {
	for key, value := range s.spotLabels() {
		if got, has := labels[key]; has && got == value {
			return spot
		}
	}
	return !spot || len(s.spotLabels()) == 0
}

// affinity also keeps a sandbox that did not ask for spot off spot nodes.
func (s *settings) affinity(where placement, spot bool) *corev1.Affinity {
	capacities := [][]corev1.NodeSelectorRequirement{requirements(s.spotLabels(), corev1.NodeSelectorOpNotIn)}
	if spot && len(s.spotLabels()) > 0 {
		capacities = slices.Collect(slices.Chunk(requirements(s.spotLabels(), corev1.NodeSelectorOpIn), 1))
	}
	choices := where.Nodes
	if len(choices) == 0 {
		choices = []map[string]string{nil}
	}
	always := requirements(map[string]string{corev1.LabelOSStable: "linux"}, corev1.NodeSelectorOpIn)
	if where.Whole {
		always = append(always, sharingLabels...)
	}
	selector := &corev1.NodeSelector{}
	for _, labels := range choices {
		for _, capacity := range capacities {
			selector.NodeSelectorTerms = append(selector.NodeSelectorTerms, corev1.NodeSelectorTerm{
				MatchExpressions: slices.Concat(requirements(labels, corev1.NodeSelectorOpIn), capacity, always),
			})
		}
	}
	return &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: selector}}
}

func requirements(labels map[string]string, operator corev1.NodeSelectorOperator) []corev1.NodeSelectorRequirement {
	var all []corev1.NodeSelectorRequirement
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		all = append(all, corev1.NodeSelectorRequirement{Key: key, Operator: operator, Values: []string{labels[key]}})
	}
	return all
}

// usualTolerations covers the taints that keep other work off GPU and spot nodes.
func (s *settings) usualTolerations(gpu, spot bool) []corev1.Toleration {
	var taints []corev1.Toleration
	if gpu {
		taints = []corev1.Toleration{
			{Key: string(nvidiaGPU), Operator: corev1.TolerationOpExists},
			{Key: string(amdGPU), Operator: corev1.TolerationOpExists},
			{Key: "sku", Value: "gpu"}, // AKS
		}
	}
	if spot {
		for _, label := range requirements(s.spotLabels(), corev1.NodeSelectorOpIn) {
			taints = append(taints, corev1.Toleration{Key: label.Key, Value: label.Values[0]})
		}
	}
	for i := range taints {
		taints[i].Effect = corev1.TaintEffectNoSchedule
	}
	return taints
}
