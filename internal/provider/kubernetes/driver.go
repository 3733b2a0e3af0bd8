// Package kubernetes runs sandboxes as pods, and keeps disks as claims.
package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
)

type driver struct {
	settings settings

	mu      sync.Mutex
	cluster *cluster
	ends    map[string]*podEnd // by id
}

// Open checks the configuration. The kubeconfig is read by the first call that needs it.
func Open(config Config) (provider.Driver, error) {
	s, err := settle(config)
	if err != nil {
		return nil, err
	}
	return &driver{settings: s, ends: map[string]*podEnd{}}, nil
}

func (d *driver) connect() (_ *cluster, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.cluster == nil {
		d.cluster, err = connect(&d.settings)
	}
	return d.cluster, err
}

func (d *driver) clusterOf(ref provider.Ref) (*cluster, error) {
	c, err := d.connect()
	if err != nil {
		return nil, err
	}
	if server, namespace := ref.Notes[noteServer], ref.Notes[noteNamespace]; server != "" && (server != c.server || namespace != c.namespace) {
		return nil, errs.Errorf("%w: it is in namespace %s at %s", provider.ErrElsewhere, namespace, server).Hint("use that context")
	}
	return c, nil
}

func (d *driver) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.cluster != nil {
		d.cluster.close()
	}
	return nil
}

func (*driver) Traits() provider.Traits {
	return provider.Traits{
		Expiry:     provider.ExpiryByWatchdog,
		Poll:       func(time.Duration, bool) time.Duration { return time.Minute }, // only a net under Watch
		Verdict:    20 * time.Second,
		Vanished:   errs.ErrPreempted,
		PriceField: "kube.Config.Prices",
	}
}

func (d *driver) Check(want provider.Want) error {
	switch limit := d.settings.MaxDuration; {
	case want.Jupyter:
		return errs.Unsupported("{Spec.Jupyter} on Kubernetes").Hint("start it with Spawn and reach it with DialContext")
	case want.Ref != "":
		return errs.Unsupported("{Spec.Ref} on Kubernetes").Hint("name an image in {Spec.Image}")
	case want.DiskLocation != "":
		return oneLocation(want.DiskLocation)
	case limit > 0 && want.Duration > limit:
		return errs.Invalid("{Spec.Duration} is %s, but {kube.Config.MaxDuration} is %s", want.Duration, limit).Hint("change either")
	}
	return nil
}

func (d *driver) Identity(ctx context.Context) (string, error) {
	c, err := d.connect()
	if err != nil {
		return "", err
	}
	if _, err := c.listPods(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		return "", err
	}
	return fmt.Sprintf("%s, in namespace %s at %s", c.User, c.namespace, c.server), nil
}

func (d *driver) find(ctx context.Context, ref provider.Ref) (*cluster, *corev1.Pod, error) {
	c, err := d.clusterOf(ref)
	if err != nil {
		return nil, nil, err
	}
	pod, err := c.find(ctx, ref)
	return c, pod, err
}

// find checks the id, because a pod's name passes on to the next holder of its disk.
func (c *cluster) find(ctx context.Context, ref provider.Ref) (*corev1.Pod, error) {
	pods, err := c.pods.List(ctx, podOf(ref))
	if err != nil {
		return nil, c.explain("read the pod", err)
	}
	if len(pods.Items) == 0 {
		return nil, errs.Errorf("%w: no pod of sandbox %s is in namespace %s", errs.ErrNotFound, ref.ID, c.namespace)
	}
	return &pods.Items[0], nil
}

func podOf(ref provider.Ref) metav1.ListOptions {
	options := labelled(labelID, ref.ID)
	if name := ref.Notes[notePod]; name != "" {
		options.FieldSelector = named(name).FieldSelector
	}
	return options
}

func (d *driver) Get(ctx context.Context, ref provider.Ref) (provider.Machine, error) {
	c, pod, err := d.find(ctx, ref)
	if errors.Is(err, errs.ErrNotFound) {
		if last, seen := d.lastSeen(ctx, ref.ID); seen {
			return last, nil
		}
		err = cmp.Or(ctx.Err(), err)
	}
	if err != nil {
		return provider.Machine{}, err
	}
	machine := c.machine(pod)
	if machine.Status == provider.Preparing && waiting(pod).Reason == "ContainerCreating" {
		if step := c.latestStep(ctx, pod); step != "" {
			machine.Detail = step
		}
	}
	return machine, nil
}

func (d *driver) List(ctx context.Context, filter provider.Filter) ([]provider.Machine, error) {
	c, err := d.connect()
	if err != nil {
		return nil, err
	}
	pods, err := c.listPods(ctx, labelled(labelUser, digest(c.User)))
	if err != nil {
		return nil, err
	}
	var machines []provider.Machine
	for i := range pods {
		if machine := c.machine(&pods[i]); strings.HasPrefix(machine.ID, filter.Prefix) && (filter.Ended || !machine.Status.Ended()) {
			machines = append(machines, machine)
		}
	}
	return machines, nil
}

func (d *driver) End(ctx context.Context, ref provider.Ref) error {
	c, err := d.clusterOf(ref)
	if err != nil {
		return err
	}
	// Unmarked, the deletion would read as a preemption to other handles, and a run would restart.
	pod, err := c.annotatePod(ctx, ref, annotationCancelled, func(pod *corev1.Pod) (string, error) {
		if c.machine(pod).Status.Ended() {
			return "", nil
		}
		return "true", nil
	})
	if err != nil && !errors.Is(err, errs.ErrNotFound) {
		// A role or an admission webhook that refuses the mark must not keep the GPUs.
		if pod, err = c.find(ctx, ref); err != nil && !errors.Is(err, errs.ErrNotFound) {
			return err
		}
	}
	// A pod whose creation is still on its way cannot start without the secret, and is collected with it.
	err = c.explain("delete the host key's secret", unlessGone(c.secrets.Delete(ctx, secretName(ref.ID), metav1.DeleteOptions{})))
	if pod == nil {
		return err
	}
	return errors.Join(err, c.removePod(ctx, pod, 10*time.Second))
}

// removePod deletes a pod and waits until it is gone, which is when its node has stopped it.
func (c *cluster) removePod(ctx context.Context, pod *corev1.Pod, timeout time.Duration) error {
	if err := unlessGone(c.pods.Delete(ctx, pod.Name, exactly(pod))); err != nil {
		return c.explain("delete pod "+pod.Name, err)
	}
	return awaitGone(ctx, "pod", c.pods.Get, c.pods.Watch, pod, timeout)
}

// annotatePod sets an annotation from the pod's current state, unless value gives "".
func (c *cluster) annotatePod(ctx context.Context, ref provider.Ref, key string, value func(*corev1.Pod) (string, error)) (*corev1.Pod, error) {
	for {
		pod, err := c.find(ctx, ref)
		if err != nil {
			return nil, err
		}
		text, err := value(pod)
		if text == "" || err != nil {
			return pod, err
		}
		pod, err = c.pods.Patch(ctx, pod.Name, types.MergePatchType, annotate(pod, key, &text), metav1.PatchOptions{})
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return pod, c.explain("annotate the pod", err)
		}
	}
}

func (d *driver) Extend(ctx context.Context, ref provider.Ref, by time.Duration) (provider.Machine, error) {
	c, err := d.clusterOf(ref)
	if err != nil {
		return provider.Machine{}, err
	}
	pod, err := c.annotatePod(ctx, ref, annotationLifetime, func(pod *corev1.Pod) (string, error) {
		if machine := c.machine(pod); machine.Status.Ended() {
			return "", provider.Refused(errs.Errorf("it has ended: %w", machine.Cause))
		}
		if room := hardCap(pod) - lifetime(pod); by > room {
			return "", provider.Refused(errs.Invalid("only %s is left under the pod's activeDeadlineSeconds, which Kubernetes never raises", room).
				Hint("set {kube.Config.MaxDuration} before reserving"))
		}
		return strconv.FormatInt(seconds(lifetime(pod)+by), 10), nil
	})
	if err != nil {
		return provider.Machine{}, err
	}
	return c.machine(pod), nil
}

func (d *driver) BootLog(ctx context.Context, ref provider.Ref) (string, error) {
	c, pod, err := d.find(ctx, ref)
	if err != nil {
		return "", err
	}
	if state := containerState(pod); state.Running == nil && state.Terminated == nil {
		return "", nil
	}
	log, err := c.pods.GetLogs(pod.Name, &corev1.PodLogOptions{Container: containerName, LimitBytes: new(int64(1 << 20))}).Do(ctx).Raw()
	if err != nil {
		return "", c.explain("read the pod's log", err)
	}
	return string(log), nil
}

func seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }
