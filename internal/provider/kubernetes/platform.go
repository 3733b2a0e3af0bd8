package kubernetes

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// platform is a kind of cluster that limits which node labels a pod may name.
type platform int

const (
	unrestricted platform = iota
	gkeAutopilot
	eksAutoMode
)

const (
	gkeSpot           = "cloud.google.com/gke-spot"
	nodeGroupCapacity = "eks.amazonaws.com/capacityType"
	karpenterCapacity = "karpenter.sh/capacity-type"
)

// platformSigns are resources that only one platform serves.
var platformSigns = []struct {
	platform       platform
	path, resource string
}{
	{gkeAutopilot, "/apis/auto.gke.io/v1", "allowlistedworkloads"},
	{eksAutoMode, "/apis/eks.amazonaws.com/v1", "nodeclasses"},
}

// platformSettings returns the settings with the cluster's platform. It asks
// API discovery, which needs no permission and works on a cluster without nodes.
func (c *cluster) platformSettings(ctx context.Context) (*settings, error) {
	if known := c.onPlatform.Load(); known != nil {
		return known, nil
	}
	s := *c.settings
	for _, sign := range platformSigns {
		body, err := c.core.RESTClient().Get().AbsPath(sign.path).SetHeader("Accept", "application/json").DoRaw(ctx)
		if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			continue
		}
		var served metav1.APIResourceList
		if err == nil {
			err = json.Unmarshal(body, &served)
		}
		if err != nil {
			return nil, c.explain("find the kind of cluster", err)
		}
		if slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == sign.resource }) {
			s.platform = sign.platform
		}
	}
	c.onPlatform.Store(&s)
	return &s, nil
}

// allows reports whether a pod may name one of the usual labels. Autopilot refuses
// a pod that names another, and Auto Mode makes no node for it.
func (p platform) allows(key string) bool {
	switch p {
	case gkeAutopilot:
		return key == corev1.LabelArchStable || strings.HasPrefix(key, "cloud.google.com/") && key != "cloud.google.com/gke-preemptible"
	case eksAutoMode:
		return key != nodeGroupCapacity && !strings.HasPrefix(key, "karpenter.k8s.aws/") &&
			!strings.HasPrefix(key, "cloud.google.com/") && !strings.HasPrefix(key, "kubernetes.azure.com/")
	}
	return true
}

// check refuses a GPU that Autopilot has no name for, since it takes no other way of asking.
func (p platform) check(gpu string, where placement) error {
	switch {
	case p != gkeAutopilot || where.Resource == "":
		return nil
	case gpu == anyGPU:
		return errs.Invalid("GKE Autopilot needs a GPU's type").Hint("name one in {Spec.GPU}")
	case where.Resource != nvidiaGPU || len(where.Nodes) == 0:
		return errs.Unsupported("GKE Autopilot has no %s", gpu).Hint("choose another type")
	}
	return nil
}
