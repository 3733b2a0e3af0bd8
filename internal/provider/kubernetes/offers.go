package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
)

const (
	livePods = "status.phase!=Succeeded,status.phase!=Failed"
	// mostNodesRead bounds the search for room among the pods of other namespaces.
	mostNodesRead = 32
)

// shutdownLag covers the kubelet noticing activeDeadlineSeconds, and the grace period.
const shutdownLag = 10 * time.Second

// node is a node that takes new pods.
type node struct {
	name        string
	labels      map[string]string
	taints      []corev1.Taint
	total, used map[corev1.ResourceName]int
}

// stock is what can be seen of the cluster's GPUs.
type stock struct {
	nodes  []node
	queued []corev1.Pod
	listed bool // else nothing is known of the nodes
}

func isGPU(name corev1.ResourceName) bool {
	return name == nvidiaGPU || name == amdGPU || strings.HasPrefix(string(name), migPrefix)
}

func gpusOf(pod *corev1.Pod) map[corev1.ResourceName]int {
	counts := map[corev1.ResourceName]int{}
	for _, container := range pod.Spec.Containers {
		for name, quantity := range container.Resources.Limits {
			if isGPU(name) {
				counts[name] += int(quantity.Value())
			}
		}
	}
	return counts
}

// stock counts the pods of every namespace if asked and allowed to, and else those of this one.
func (c *cluster) stock(ctx context.Context, everywhere bool) (stock, error) {
	nodes, err := c.core.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return stock{}, c.explain("list nodes", err)
	}
	live := metav1.ListOptions{FieldSelector: livePods}
	var pods *corev1.PodList
	if everywhere {
		pods, err = c.core.Pods(metav1.NamespaceAll).List(ctx, live)
	}
	if !everywhere || apierrors.IsForbidden(err) {
		pods, err = c.pods.List(ctx, live)
	}
	if err != nil {
		return stock{}, c.explain("list pods", err)
	}
	return takeStock(nodes.Items, pods.Items), nil
}

func takeStock(nodes []corev1.Node, pods []corev1.Pod) stock {
	s := stock{listed: true}
	byName := map[string]node{}
	for _, n := range nodes {
		ready := slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
		if !ready || n.Spec.Unschedulable {
			continue
		}
		seen := node{name: n.Name, labels: n.Labels, taints: n.Spec.Taints, total: map[corev1.ResourceName]int{}, used: map[corev1.ResourceName]int{}}
		for name, quantity := range n.Status.Allocatable {
			if isGPU(name) {
				seen.total[name] = int(quantity.Value())
			}
		}
		byName[n.Name] = seen
		s.nodes = append(s.nodes, seen)
	}
	for _, pod := range pods {
		if host, found := byName[pod.Spec.NodeName]; found {
			for name, count := range gpusOf(&pod) {
				host.used[name] += count
			}
		} else if pod.Spec.NodeName == "" {
			s.queued = append(s.queued, pod)
		}
	}
	return s
}

func (n node) tolerated(tolerations []corev1.Toleration) bool {
	for _, taint := range n.taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !slices.ContainsFunc(tolerations, func(t corev1.Toleration) bool {
			return t.Key == taint.Key && (t.Effect == "" || t.Effect == taint.Effect) && (t.Operator == corev1.TolerationOpExists || t.Value == taint.Value)
		}) {
			return false
		}
	}
	return true
}

// usable lists the nodes that a pod could go to.
func (s *settings) usable(where placement, spot bool, seen stock) []node {
	tolerations := slices.Concat(s.tolerations, s.usualTolerations(where.Resource != "", spot))
	return slices.DeleteFunc(slices.Clone(seen.nodes), func(n node) bool {
		return !where.admits(n.labels) || !s.serves(n.labels, spot) || !n.tolerated(tolerations)
	})
}

func placementOf(offer provider.Offer) (where placement, _ error) {
	if err := json.Unmarshal([]byte(offer.Key), &where); err != nil {
		return where, errs.Invalid("the offer is not this provider's: %w", err)
	}
	return where, nil
}

// hasRoom counts the pods of every namespace, a node at a time, until a node has room. Where it may not, it assumes room.
func (c *cluster) hasRoom(ctx context.Context, nodes []node, resource corev1.ResourceName, count int) bool {
	nodes = slices.DeleteFunc(nodes, func(n node) bool { return n.total[resource]-n.used[resource] < count })
	return slices.ContainsFunc(nodes[:min(len(nodes), mostNodesRead)], func(n node) bool {
		pods, err := c.core.Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: livePods + ",spec.nodeName=" + n.name})
		if err != nil {
			return true
		}
		free := n.total[resource]
		for _, pod := range pods.Items {
			free -= gpusOf(&pod)[resource]
		}
		return free >= count
	})
}

// offer describes count GPUs of one type. For a CPU type, its figures count nodes.
func (s *settings) offer(gpu string, where placement, count int, spot bool, seen stock) provider.Offer {
	where = s.avoidingSpotGroups(where, seen.nodes)
	key, _ := json.Marshal(where) // plain strings cannot fail
	offer := provider.Offer{Key: string(key), GPU: gpu, Spot: spot, Rate: money.Rate{Lag: shutdownLag}}
	if where.Resource != "" {
		offer.GPUCount = max(count, 1)
	}
	price, priced := s.Prices[gpu]
	if spotPrice, found := s.SpotPrices[gpu]; found && spot {
		price, priced = spotPrice, true
	}
	offer.Priced, offer.Rate.Hourly = priced, money.FromDollars(price)*money.Micros(max(offer.GPUCount, 1))

	for _, n := range s.usable(where, spot, seen) {
		total, free := 1, 1
		if where.Resource != "" {
			total = n.total[where.Resource]
			free = max(total-n.used[where.Resource], 0)
			offer.Largest = max(offer.Largest, free)
		}
		offer.Total += total
		offer.Available += free
	}
	offer.Waits = seen.listed && (offer.Available == 0 || offer.Largest < offer.GPUCount)
	for _, pod := range seen.queued {
		if pod.Annotations[annotationGPU] == gpu && (pod.Annotations[annotationSpot] == "true") == spot {
			offer.Queued++
		}
	}
	return offer
}

// gpuOffers lists the types that nodes have, and those that the configuration names, which may have scaled to zero.
func (s *settings) gpuOffers(count int, spot bool, seen stock) []provider.Offer {
	var offers []provider.Offer
	var known []placement
	for _, gpu := range catalog.All() {
		if gpu.Vendor == catalog.NoVendor {
			continue
		}
		where := s.place(gpu.Name, seen.nodes)
		if s.platform.check(gpu.Name, where) != nil {
			continue
		}
		known = append(known, where)
		_, placed := s.GPUNodes[gpu.Name]
		prices := s.Prices
		if spot {
			prices = s.SpotPrices
		}
		_, priced := prices[gpu.Name]
		// T4-small would count every T4 twice.
		if offer := s.offer(gpu.Name, where, count, spot, seen); priced || placed && !spot || offer.Total > 0 && gpu.Name != "T4-small" {
			offers = append(offers, offer)
		}
	}
	// A card that the catalogue lacks goes by its label.
	for _, n := range seen.nodes {
		for _, vendor := range []struct {
			resource corev1.ResourceName
			key      string
		}{{nvidiaGPU, nvidiaProduct}, {nvidiaGPU, gkeProduct}, {amdGPU, amdProduct}} {
			product := n.labels[vendor.key]
			if product == "" || slices.ContainsFunc(known, func(p placement) bool { return p.Resource == vendor.resource && p.admits(n.labels) }) {
				continue
			}
			where := placement{Resource: vendor.resource, Nodes: []map[string]string{{vendor.key: product}}}
			known = append(known, where)
			if offer := s.offer(product, where, count, spot, seen); offer.Total > 0 {
				offers = append(offers, offer)
			}
		}
	}
	for _, resource := range []corev1.ResourceName{nvidiaGPU, amdGPU} {
		if offer := s.offer(anyGPU, placement{Resource: resource}, count, spot, seen); len(offers) == 0 && offer.Total > 0 {
			offers = append(offers, offer)
		}
	}
	return offers
}

func (d *driver) Offers(ctx context.Context) ([]provider.Offer, error) {
	c, err := d.connect()
	if err != nil {
		return nil, err
	}
	s, err := c.platformSettings(ctx)
	if err != nil {
		return nil, err
	}
	seen, err := c.stock(ctx, true)
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	offers := slices.Concat(s.gpuOffers(1, false, seen), s.gpuOffers(1, true, seen))
	if cpu := s.offer(catalog.CPU, s.place(catalog.CPU, nil), 0, false, seen); cpu.Total > 0 || cpu.Priced {
		offers = append(offers, cpu)
	}
	if len(offers) == 0 {
		return nil, err
	}
	return offers, nil
}

func (d *driver) Quote(ctx context.Context, want provider.Want) ([]provider.Offer, error) {
	c, err := d.connect()
	if err != nil {
		return nil, err
	}
	s, err := c.platformSettings(ctx)
	if err != nil {
		return nil, err
	}
	// Every pod of a large cluster is too much to read for a type that is settled.
	seen, err := c.stock(ctx, want.GPU == "")
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	offers := s.quote(want, seen)
	if len(offers) == 0 {
		return nil, errors.Join(errs.Errorf("%w: no node is seen to have %d GPUs", errs.ErrNoCapacity, max(want.GPUCount, 1)).
			Hint("name a type in {Spec.GPU} to queue for it"), err)
	}
	best := &offers[0]
	where, err := placementOf(*best)
	if err := cmp.Or(err, s.platform.check(best.GPU, where)); err != nil {
		return nil, err
	}
	if want.GPU != "" && seen.listed && !best.Waits && best.GPUCount > 0 {
		best.Waits = !c.hasRoom(ctx, s.usable(where, best.Spot, seen), where.Resource, best.GPUCount)
	}
	return offers, nil
}

func (s *settings) quote(want provider.Want, seen stock) []provider.Offer {
	if want.GPU != "" {
		return []provider.Offer{s.offer(want.GPU, s.place(want.GPU, seen.nodes), want.GPUCount, want.Spot || want.GPU == "cpu-spot", seen)}
	}
	offers := s.gpuOffers(want.GPUCount, want.Spot, seen)
	rank := func(offer provider.Offer) int {
		switch {
		case offer.Largest >= offer.GPUCount:
			return 0
		case offer.Total >= offer.GPUCount:
			return 1
		}
		return 2
	}
	price := func(offer provider.Offer) money.Micros {
		if !offer.Priced {
			return money.Micros(money.Forever)
		}
		return offer.Rate.Hourly
	}
	slices.SortStableFunc(offers, func(a, b provider.Offer) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(price(a), price(b)), cmp.Compare(b.Available, a.Available))
	})
	switch {
	case len(offers) > 0 && want.AnyGPU:
		// Only where nothing is free is a queue worth choosing.
		best := rank(offers[0])
		return slices.DeleteFunc(offers, func(offer provider.Offer) bool { return rank(offer) != best })
	case len(offers) > 0:
		return offers[:1]
	case want.AnyGPU:
		return nil
	}
	return []provider.Offer{s.offer(anyGPU, placement{Resource: nvidiaGPU}, want.GPUCount, want.Spot, seen)}
}
