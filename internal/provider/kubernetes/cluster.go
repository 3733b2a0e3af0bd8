package kubernetes

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/retry"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// cluster is one namespace, and the clients that reach it.
type cluster struct {
	*settings
	server, namespace string
	core              *typedv1.CoreV1Client
	pods              typedv1.PodInterface
	claims            typedv1.PersistentVolumeClaimInterface
	secrets           typedv1.SecretInterface
	events            typedv1.EventInterface
	api, upgrades     *http.Client
	onPlatform        atomic.Pointer[settings]
	unreachableAt     atomic.Pointer[time.Time]
}

func connect(s *settings) (*cluster, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules, rules.WarnIfAllMissing = s.Kubeconfig, nil, false
	overrides := &clientcmd.ConfigOverrides{CurrentContext: s.Context}
	overrides.Context.Namespace = s.Namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errs.Errorf("%w: no cluster is configured", errs.ErrAuth).Hint("set KUBECONFIG or {kube.Config.Kubeconfig}, and choose a context")
	}
	c := &cluster{settings: s}
	if err == nil {
		c.namespace, _, err = loader.Namespace()
	}
	if err == nil {
		err = c.open(config)
	}
	if err != nil {
		return nil, errs.Invalid("cannot use the kubeconfig: %w", err)
	}
	return c, nil
}

func (c *cluster) open(config *rest.Config) (err error) {
	config.UserAgent = "gpudev"
	config.QPS, config.Burst = 100, 200 // the default of five a second would stall a sweep
	config.WarningHandler = rest.NoWarnings{}
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	if config.Proxy == nil {
		// With a proxy function of its own a transport is not shared, so it can be closed.
		config.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	if c.api, err = rest.HTTPClientFor(config); err != nil {
		return err
	}
	if c.core, err = typedv1.NewForConfigAndClient(config, c.api); err != nil {
		return err
	}
	c.server = strings.TrimSuffix(config.Host, "/")
	c.pods, c.claims = c.core.Pods(c.namespace), c.core.PersistentVolumeClaims(c.namespace)
	c.secrets, c.events = c.core.Secrets(c.namespace), c.core.Events(c.namespace)

	config = rest.CopyConfig(config)
	config.NextProtos = []string{"http/1.1"}
	c.upgrades, err = rest.HTTPClientFor(config)
	return err
}

func (c *cluster) close() {
	utilnet.CloseIdleConnectionsFor(c.api.Transport)
	utilnet.CloseIdleConnectionsFor(c.upgrades.Transport)
}

// explain turns the API server's answer into one of the library's errors.
func (c *cluster) explain(action string, err error) error {
	if err == nil {
		return nil
	}
	says := func(words string) bool { return strings.Contains(err.Error(), words) }
	var kind error
	var advice errs.Text
	switch forbidden := apierrors.IsForbidden(err); {
	case apierrors.IsUnauthorized(err), says("getting credentials"):
		kind, advice = errs.ErrAuth, errs.Sprintf("log in to the cluster again")
	case forbidden && says("exceeded quota"):
		kind, advice = errs.ErrNoCapacity, errs.Sprintf("end another sandbox, ask for less, or have the quota raised")
	case forbidden && says("failed quota"):
		kind, advice = errs.ErrInvalid, errs.Sprintf("set {kube.Config.CPU} and {kube.Config.Memory}")
	case forbidden && says("violates PodSecurity"):
		kind, advice = errs.ErrInvalid, errs.Sprintf("set {kube.Config.RunAsUser}, with an image that has sshd")
	case forbidden && says(" cannot "):
		kind, advice = errs.ErrAuth, errs.Sprintf("docs/kubernetes.md lists the permissions that are needed")
	case apierrors.IsNotFound(err) && says("namespaces "):
		kind, advice = errs.ErrInvalid, errs.Sprintf("set {kube.Config.Namespace} to one that exists")
	case forbidden, apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		kind, advice = errs.ErrInvalid, errs.Sprintf("change the request or the settings to suit this cluster")
	case errors.As(err, new(*net.OpError)):
		c.unreachableAt.Store(new(time.Now()))
	}
	if kind == nil || errors.Is(kind, errs.ErrAuth) && c.justBack() {
		return errs.Errorf("%s at %s: %w", action, c.server, err)
	}
	return errs.Errorf("%w: %s in namespace %s: %w", kind, action, c.namespace, err).Hint("%v", advice)
}

// justBack reports whether the API server may have restarted. It then refuses everyone until it has read its roles.
func (c *cluster) justBack() bool {
	at := c.unreachableAt.Load()
	return at != nil && time.Since(*at) < 30*time.Second
}

// rejected reports whether the server certainly did not carry a request out.
func rejected(err error) bool {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		return status.Status().Code/100 == 4
	}
	return utilnet.IsConnectionRefused(err)
}

// create tries again after a conflict. That is how a quota turns away the loser
// of two requests that it counts at once, and nothing has been made.
func create[T metav1.Object](ctx context.Context, post func(context.Context, T, metav1.CreateOptions) (T, error), object T) (made T, err error) {
	err = retry.RetryOnConflict(quotaBackoff, func() error {
		made, err = post(ctx, object, metav1.CreateOptions{})
		return err
	})
	return made, err
}

var quotaBackoff = wait.Backoff{Steps: 6, Duration: 50 * time.Millisecond, Factor: 2, Jitter: 1}

// unlessGone drops the errors that say that the object, or that version of it, is no longer there.
func unlessGone(err error) error {
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// toTheEnd lets a write finish although ctx ends, so that its outcome is known.
func toTheEnd(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
}

func (c *cluster) listPods(ctx context.Context, options metav1.ListOptions) ([]corev1.Pod, error) {
	pods, err := c.pods.List(ctx, options)
	if err != nil {
		return nil, c.explain("list pods", err)
	}
	return pods.Items, nil
}
