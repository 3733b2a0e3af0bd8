package kubernetes

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
)

var (
	//go:embed copy.sh
	copyScript string
	//go:embed filled.sh
	filledScript string
)

const (
	copyImage = "debian:stable-slim"
	// exitEmpty is filled.sh's answer for a CSI clone that was none.
	exitEmpty = 3
	// abandonedAfter is how long an incomplete claim may have no pod at work, before its caller is taken for dead.
	abandonedAfter = time.Minute
	startTimeout   = 15 * time.Minute
	copyTimeout    = 12 * time.Hour
)

// fillerNeeds has small requests, which must fit on the node beside the source's holder.
var fillerNeeds = map[corev1.ResourceName]struct{ request, limit string }{
	corev1.ResourceCPU:    {"10m", "1"},
	corev1.ResourceMemory: {"64Mi", "1Gi"},
}

var errEmpty = errors.New("the volume is empty")

// incomplete marks the target of a clone, which nothing lists or mounts until a pod has filled it.
func incomplete(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Annotations[annotationCloning] != ""
}

func sizeOf(claim *corev1.PersistentVolumeClaim) *resource.Quantity {
	if asked, got := claim.Spec.Resources.Requests.Storage(), claim.Status.Capacity.Storage(); got.Cmp(*asked) > 0 {
		return got
	}
	return claim.Spec.Resources.Requests.Storage()
}

func (d *driver) CloneDisk(ctx context.Context, clone provider.Clone) (provider.Disk, error) {
	c, err := d.connect()
	if err = cmp.Or(oneLocation(clone.Location), err); err != nil {
		return provider.Disk{}, err
	}
	s, err := c.platformSettings(ctx)
	if err != nil {
		return provider.Disk{}, err
	}
	source, err := c.disk(ctx, clone.Source)
	if err != nil {
		return provider.Disk{}, err
	}
	users, err := c.usersOf(ctx, source.Name)
	if err != nil {
		return provider.Disk{}, err
	}
	running := holder(users, source.Name)
	// A storage system's clone lacks what a running source has yet to flush.
	target, err := c.createTarget(ctx, clone, source, c.CSIClone && running == nil && source.Status.Phase == corev1.ClaimBound)
	if err != nil {
		return provider.Disk{}, err
	}

	err = errEmpty
	if target.Spec.DataSource != nil {
		err = c.runFiller(ctx, s.filler("check", filledScript, target), clone.Notify)
	}
	if errors.Is(err, errEmpty) {
		err = c.runFiller(ctx, s.copier(source, target, running), clone.Notify)
	}
	if err == nil {
		err = c.commit(ctx, target)
	}
	if err != nil {
		// Someone else who found the copy finished may have committed it, and removed the pod.
		if now, readErr := c.claims.Get(ctx, target.Name, metav1.GetOptions{}); readErr != nil || now.UID != target.UID || incomplete(now) {
			cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalTimeout)
			defer cancel()
			return provider.Disk{}, errors.Join(err, unlessGone(c.removeClaim(cleanup, target, exactly(target))))
		}
	}
	return describeDisk(target, nil), nil
}

func (c *cluster) createTarget(ctx context.Context, clone provider.Clone, source *corev1.PersistentVolumeClaim, byCSI bool) (*corev1.PersistentVolumeClaim, error) {
	claim := c.newClaim(clone.Target)
	claim.Annotations[annotationCloning] = clone.Source
	claim.Spec.StorageClassName = source.Spec.StorageClassName
	claim.Spec.Resources.Requests[corev1.ResourceStorage] = *sizeOf(source)
	if byCSI {
		claim.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: source.Name}
	}
	return c.createClaim(ctx, clone.Target, claim)
}

// filler is a pod whose success means that target is whole.
func (s *settings) filler(role, script string, target *corev1.PersistentVolumeClaim) *corev1.Pod {
	image := copyImage
	if s.Image != "" {
		image = s.image("", placement{}) // such a cluster may be able to pull no other
	}
	pod := s.basePod("gpudev-"+role+"-"+string(target.UID), image)
	pod.Labels[labelFills] = string(target.UID)
	pod.OwnerReferences = ownedBy("PersistentVolumeClaim", target)
	pod.Spec.ActiveDeadlineSeconds = new(seconds(copyTimeout))
	// Autopilot lets only a pod with GPUs tolerate their taint.
	pod.Spec.Tolerations = append(pod.Spec.Tolerations, s.usualTolerations(s.platform != gkeAutopilot, true)...)
	main := &pod.Spec.Containers[0]
	main.Command = []string{"/bin/sh", "-c", strings.ReplaceAll(script, "$", "$$")} // the kubelet expands $(NAME)
	main.Env = []corev1.EnvVar{noGPUs}
	main.Resources = corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	for name := range s.perGPU { // a quota may demand these
		main.Resources.Requests[name] = resource.MustParse(fillerNeeds[name].request)
		main.Resources.Limits[name] = resource.MustParse(fillerNeeds[name].limit)
	}
	mount(pod, "target", "/target", claimSource(target.Name))
	return pod
}

// copier runs on the node that has the source mounted, if one has. Only there
// can it be mounted again, and there the copy sees writes that are not flushed yet.
func (s *settings) copier(source, target *corev1.PersistentVolumeClaim, holder *corev1.Pod) *corev1.Pod {
	pod := s.filler("copy", copyScript, target)
	mount(pod, "source", "/source", claimSource(source.Name)).ReadOnly = true
	// The scheduler waives this rule for the first pod that matches it.
	pod.Labels[labelMounts] = source.Name
	pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
			LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{labelMounts: source.Name}},
			TopologyKey:   corev1.LabelHostname,
		}},
	}}
	if holder != nil {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, holder.Spec.Tolerations...)
	}
	return pod
}

func (c *cluster) runFiller(ctx context.Context, pod *corev1.Pod, notify func(string)) error {
	creating, done := toTheEnd(ctx)
	defer done()
	if _, err := create(creating, c.pods.Create, pod); err != nil {
		return c.explain("create the pod that copies the disk", err)
	}
	began, reported := time.Now(), ""
	return until(ctx, c.pods.Watch, named(pod.Name), func() (bool, error) {
		current, err := c.pods.Get(ctx, pod.Name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			return false, errs.Errorf("%w: pod %s was deleted during the copy", errs.ErrFailed, pod.Name).Hint("try again")
		case err != nil && time.Since(began) > startTimeout+copyTimeout:
			return false, c.explain("read pod "+pod.Name, err)
		case err != nil:
			return false, nil // the copy goes on while the API server is away
		case filled(current):
			return true, nil
		}
		if exit := containerState(current).Terminated; exit != nil && exit.ExitCode == exitEmpty {
			return false, errEmpty
		}
		if _, cause := ending(current, time.Now()); cause != nil {
			return false, cause
		}
		status, detail := progress(current)
		if status != provider.Active && time.Since(began) > startTimeout {
			return false, errs.Errorf("%w: pod %s, which copies the disk, is still %s: %s", errs.ErrTimeout, pod.Name, status, detail)
		}
		if status == provider.Queued && detail != reported && notify != nil {
			reported = detail
			notify("the copy is waiting: " + detail)
		}
		return false, nil
	})
}

// filled goes by the exit code, which is known a moment before the phase.
func filled(pod *corev1.Pod) bool {
	exit := containerState(pod).Terminated
	return exit != nil && exit.ExitCode == 0 && exit.Reason == "Completed"
}

// commit makes a filled claim a disk.
func (c *cluster) commit(ctx context.Context, target *corev1.PersistentVolumeClaim) error {
	for {
		claim, err := c.claims.Get(ctx, target.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && (claim.UID != target.UID || claim.DeletionTimestamp != nil) {
			return errs.Errorf("%w: claim %s was deleted during the copy", errs.ErrFailed, target.Name).Hint("try again")
		}
		if err == nil {
			_, err = c.claims.Patch(ctx, claim.Name, types.MergePatchType, annotate(claim, annotationCloning, nil), metav1.PatchOptions{})
		}
		if err == nil {
			return c.removeFillers(ctx, target)
		}
		if !apierrors.IsConflict(err) {
			return c.explain("finish the clone", err)
		}
	}
}

func (c *cluster) fillers(ctx context.Context, claim *corev1.PersistentVolumeClaim) ([]corev1.Pod, error) {
	return c.listPods(ctx, labelled(labelFills, string(claim.UID)))
}

func (c *cluster) removeFillers(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	pods, err := c.fillers(ctx, claim)
	for i := range pods {
		err = errors.Join(err, c.removePod(ctx, &pods[i], removalTimeout))
	}
	return err
}

// resolveClone finishes or discards a clone that its caller has left, and gives ErrDiskInUse for one under way.
func (c *cluster) resolveClone(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	pods, err := c.fillers(ctx, claim)
	if err != nil {
		return err
	}
	if lastWork, whole := cloneProgress(claim, pods, time.Now()); whole {
		return c.commit(ctx, claim)
	} else if time.Since(lastWork) < abandonedAfter {
		return errs.Errorf("%w: %s is still being cloned from %s", errs.ErrDiskInUse, claim.Annotations[annotationName], claim.Annotations[annotationCloning]).
			Hint("wait for that")
	}
	return unlessGone(c.removeClaim(ctx, claim, unchanged(claim)))
}

func cloneProgress(claim *corev1.PersistentVolumeClaim, pods []corev1.Pod, now time.Time) (lastWork time.Time, whole bool) {
	lastWork = claim.CreationTimestamp.Time
	for i := range pods {
		pod, worked := &pods[i], now
		switch state := containerState(pod); {
		case filled(pod):
			return now, true
		case state.Terminated != nil:
			worked = state.Terminated.FinishedAt.Time
		case finished(pod), state.Running == nil && now.Sub(pod.CreationTimestamp.Time) > startTimeout+abandonedAfter:
			worked = pod.CreationTimestamp.Time
		}
		if worked.After(lastWork) {
			lastWork = worked
		}
	}
	return lastWork, false
}
