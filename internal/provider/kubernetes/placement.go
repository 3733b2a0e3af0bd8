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
	// Karpenter keeps to the nodes that Karpenter made, where other spot nodes cannot be avoided by name.
	Karpenter bool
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

// card is what the clouds' node labels call one type. They are known in advance
// so that a pod can ask for a pool that has scaled to zero, or whose nodes it may not list.
type card struct {
	gke    []string
	name   string // Karpenter and EKS Auto Mode
	memory string // MiB, where name is not enough
}

var cards = map[string]card{
	"B300":         {name: "b300"},
	"B200":         {gke: []string{"nvidia-b200"}, name: "b200"},
	"H200":         {gke: []string{"nvidia-h200-141gb"}, name: "h200"},
	"H100-SXM":     {gke: []string{"nvidia-h100-80gb", "nvidia-h100-mega-80gb"}, name: "h100"},
	"A100-80GB":    {gke: []string{"nvidia-a100-80gb"}, name: "a100", memory: "81920"},
	"A100-40GB":    {gke: []string{"nvidia-tesla-a100"}, name: "a100", memory: "40960"},
	"RTX-PRO-6000": {gke: []string{"nvidia-rtx-pro-6000"}},
	"L40S":         {name: "l40s"},
	"L4":           {gke: []string{"nvidia-l4"}, name: "l4"},
	"A10G":         {name: "a10g"},
	"V100-32GB":    {name: "v100", memory: "32768"},
	"V100-16GB":    {gke: []string{"nvidia-tesla-v100"}, name: "v100", memory: "16384"},
	"T4":           {gke: []string{"nvidia-tesla-t4"}, name: "t4"},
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
	nodeGroupCapacity:                       "SPOT",
	karpenterCapacity:                       "spot",
	gkeSpot:                                 "true",
	"cloud.google.com/gke-preemptible":      "true",
	"kubernetes.azure.com/scalesetpriority": "spot",
}

// place says how to ask for a catalogue type, by the usual labels and by those that nodes are seen to have.
func (s *settings) place(gpu string, nodes []node) placement {
	where, base := placement{Resource: nvidiaGPU}, gpu
	if variant, found := variants[gpu]; found {
		where.Resource, base = variant.resource, variant.card
	}
	known, _ := catalog.Lookup(base)
	switch known.Vendor {
	case catalog.AMD:
		where.Resource = amdGPU
	case catalog.NoVendor:
		where.Resource = ""
	}
	for _, name := range []string{gpu, base} {
		if labels, overridden := s.GPUNodes[name]; overridden {
			where.Nodes = []map[string]string{labels}
			return where
		}
	}
	where.Whole = where.Resource == nvidiaGPU
	for _, labels := range usualLabels(known, nodes) {
		refused := slices.ContainsFunc(slices.Collect(maps.Keys(labels)), func(key string) bool { return !s.platform.allows(key) })
		if !refused && !slices.ContainsFunc(where.Nodes, func(had map[string]string) bool { return maps.Equal(had, labels) }) {
			where.Nodes = append(where.Nodes, labels)
		}
	}
	if s.platform == gkeAutopilot { // a node selector has no alternatives
		where.Nodes = where.Nodes[:min(len(where.Nodes), 1)]
	}
	return where
}

// usualLabels lists the ways in which a node may say that it has a type. The clouds'
// come first, since their autoscalers try a pod's alternatives in order.
func usualLabels(gpu catalog.GPU, nodes []node) (all []map[string]string) {
	if arch := architectures[gpu.Name]; arch != "" {
		return []map[string]string{{corev1.LabelArchStable: arch}}
	}
	usual := cards[gpu.Name]
	for _, product := range usual.gke {
		all = append(all, map[string]string{gkeProduct: product})
	}
	if usual.name != "" {
		for _, prefix := range []string{"karpenter.k8s.aws", "eks.amazonaws.com"} {
			labels := map[string]string{prefix + "/instance-gpu-name": usual.name}
			if usual.memory != "" {
				labels[prefix+"/instance-gpu-memory"] = usual.memory
			}
			all = append(all, labels)
		}
	}
	// NVIDIA's feature discovery and AMD's node labeller each have their own stand-in for a space.
	productKey, space := nvidiaProduct, "-"
	if gpu.Vendor == catalog.AMD {
		productKey, space = amdProduct, "_"
	}
	for _, product := range gpu.Products() {
		all = append(all, map[string]string{productKey: strings.ReplaceAll(product, " ", space)})
	}
	for _, node := range nodes {
		for _, key := range []string{productKey, gkeProduct, "k8s.amazonaws.com/accelerator"} {
			product := node.labels[key]
			// A time-sliced GPU is not the whole card that was asked for.
			if product == "" || strings.HasSuffix(product, "-SHARED") {
				continue
			}
			if name, found := catalog.FromProduct(product); found && name == gpu.Name {
				all = append(all, map[string]string{key: product})
			}
		}
	}
	return all
}

// avoidingSpotGroups keeps a pod off the spot nodes of EKS's managed node groups, whose label Auto Mode does not let it name.
func (s *settings) avoidingSpotGroups(where placement, nodes []node) placement {
	where.Karpenter = s.platform == eksAutoMode && s.SpotNodes == nil &&
		slices.ContainsFunc(nodes, func(n node) bool { return n.labels[nodeGroupCapacity] == "SPOT" && where.admits(n.labels) })
	return where
}

func (p placement) admits(labels map[string]string) bool {
	if p.Whole && shared(labels) || p.Karpenter && labels[karpenterCapacity] == "" {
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
	allowed := maps.Clone(spotLabels)
	maps.DeleteFunc(allowed, func(key, _ string) bool { return !s.platform.allows(key) })
	return allowed
}

// serves reports whether a node with these labels is of the capacity that was asked for.
func (s *settings) serves(labels map[string]string, spot bool) bool {
	marks := s.spotLabels()
	for key, value := range marks {
		if got, has := labels[key]; has && got == value {
			return spot
		}
	}
	return !spot || len(marks) == 0
}

// nodeSelector repeats the affinity for Autopilot, which chooses a node's GPUs and capacity by this alone.
func (s *settings) nodeSelector(where placement, spot bool) map[string]string {
	if s.platform != gkeAutopilot {
		return nil
	}
	selector := map[string]string{}
	if len(where.Nodes) > 0 {
		maps.Copy(selector, where.Nodes[0])
	}
	if value, marks := s.spotLabels()[gkeSpot]; marks && spot {
		selector[gkeSpot] = value
	}
	return selector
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
	for _, sharing := range sharingLabels {
		if where.Whole && s.platform.allows(sharing.Key) {
			always = append(always, sharing)
		}
	}
	if where.Karpenter {
		always = append(always, corev1.NodeSelectorRequirement{Key: karpenterCapacity, Operator: corev1.NodeSelectorOpExists})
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
