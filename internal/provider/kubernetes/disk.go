package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// removalTimeout bounds the wait for a deleted pod or claim to go.
const removalTimeout = time.Minute

func oneLocation(location string) error {
	if location == "" {
		return nil
	}
	return errs.Errorf("%w: Kubernetes has no location %q", errs.ErrNotFound, location).
		Hint("name the disk alone, and set {kube.Config.Namespace}")
}

func (s *settings) newClaim(disk string) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Name:        claimName(disk),
			Labels:      map[string]string{labelDisk: "true", "app.kubernetes.io/managed-by": "gpudev"},
			Annotations: map[string]string{annotationName: disk, annotationUser: s.User},
		},
		Spec: corev1.PersistentVolumeClaimSpec{
			// Not ReadWriteOncePod, as a clone reads it beside its holder.
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: s.diskSize}},
		},
	}
	if s.StorageClass != "" {
		claim.Spec.StorageClassName = new(s.StorageClass)
	}
	return claim
}

// disk returns a whole disk's claim, ErrNotFound, or ErrDiskInUse while a clone or a deletion is under way.
func (c *cluster) disk(ctx context.Context, name string) (*corev1.PersistentVolumeClaim, error) {
	for {
		claim, err := c.claims.Get(ctx, claimName(name), metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			return nil, errs.Errorf("%w: no disk %s is in namespace %s", errs.ErrNotFound, name, c.namespace)
		case err != nil:
			return nil, c.explain("read disk "+name, err)
		case claim.DeletionTimestamp != nil:
			if err = c.vacate(ctx, claim, true); err == nil {
				err = awaitGone(ctx, "claim", c.claims.Get, c.claims.Watch, claim, removalTimeout)
			}
		case incomplete(claim):
			err = c.resolveClone(ctx, claim)
		default:
			return claim, nil
		}
		if err != nil {
			return nil, err
		}
	}
}

func mounts(pod *corev1.Pod, claim string) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
		return volume.PersistentVolumeClaim != nil && volume.PersistentVolumeClaim.ClaimName == claim
	})
}

func cloning(pod *corev1.Pod) bool { return pod.Labels[labelFills] != "" }

// usersOf lists the pods that mount a claim, those of other tools too.
func (c *cluster) usersOf(ctx context.Context, claim string) ([]corev1.Pod, error) {
	pods, err := c.listPods(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !mounts(&pod, claim) }), nil
}

// vacate returns ErrDiskInUse if a pod holds the claim, and else removes our
// pods that have ended on it. Pods that clone it count only for a deletion.
func (c *cluster) vacate(ctx context.Context, claim *corev1.PersistentVolumeClaim, forDeletion bool) error {
	pods, err := c.usersOf(ctx, claim.Name)
	if err != nil {
		return err
	}
	disk := claim.Annotations[annotationName]
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return cloning(&pod) && !forDeletion })
	for _, pod := range pods {
		switch id := pod.Labels[labelID]; {
		case finished(&pod), pod.DeletionTimestamp != nil:
		case id != "":
			return errs.Errorf("%w: sandbox %s of %s holds %s; end it, or use a clone", errs.ErrDiskInUse, id, pod.Annotations[annotationUser], disk)
		default:
			return errs.Errorf("%w: pod %s has %s mounted", errs.ErrDiskInUse, pod.Name, disk).Hint("wait for it to end")
		}
	}
	for _, pod := range pods {
		if pod.Labels[labelID] == "" && !cloning(&pod) && pod.DeletionTimestamp == nil {
			continue
		}
		if err := c.removePod(ctx, &pod, removalTimeout); errors.Is(err, errs.ErrUnconfirmed) {
			return errs.Errorf("%w: pod %s is still stopping with %s mounted", errs.ErrDiskInUse, pod.Name, disk).Hint("check its node")
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (d *driver) Disks(ctx context.Context) ([]provider.Disk, error) {
	c, err := d.connect()
	if err != nil {
		return nil, err
	}
	claims, err := c.claims.List(ctx, metav1.ListOptions{LabelSelector: labelDisk})
	if err != nil {
		return nil, c.explain("list disks", err)
	}
	pods, err := c.listPods(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	var disks []provider.Disk
	for i := range claims.Items {
		claim := &claims.Items[i]
		if incomplete(claim) {
			// This finishes or clears away a clone whose caller died. One that is under way is no disk yet.
			if claim, err = c.disk(ctx, claim.Annotations[annotationName]); err != nil {
				continue
			}
		}
		if claim.DeletionTimestamp == nil {
			disks = append(disks, describeDisk(claim, pods))
		}
	}
	slices.SortFunc(disks, func(a, b provider.Disk) int { return cmp.Compare(a.Name, b.Name) })
	return disks, nil
}

func describeDisk(claim *corev1.PersistentVolumeClaim, pods []corev1.Pod) provider.Disk {
	disk := provider.Disk{
		Name:      claim.Annotations[annotationName],
		SizeGB:    int(sizeOf(claim).Value() >> 30),
		CreatedAt: claim.CreationTimestamp.Time,
	}
	if pod := holder(pods, claim.Name); pod != nil {
		disk.InUse, disk.Holder = true, pod.Labels[labelID]
	}
	return disk
}

func holder(pods []corev1.Pod, claim string) *corev1.Pod {
	for i := range pods {
		if pod := &pods[i]; mounts(pod, claim) && !finished(pod) && !cloning(pod) {
			return pod
		}
	}
	return nil
}

func (d *driver) CreateDisk(ctx context.Context, wanted provider.NewDisk) (provider.Disk, error) {
	if wanted.Location != "" {
		return provider.Disk{}, errs.Invalid("Kubernetes has no location %q", wanted.Location).Hint("name the disk alone, and set {kube.Config.Namespace}")
	}
	c, err := d.connect()
	if err != nil {
		return provider.Disk{}, err
	}
	claim, err := c.createClaim(ctx, wanted.Name, c.newClaim(wanted.Name))
	if err != nil {
		return provider.Disk{}, err
	}
	return describeDisk(claim, nil), nil
}

// createClaim makes the claim of a disk whose name is free.
func (c *cluster) createClaim(ctx context.Context, name string, claim *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error) {
	exists := errs.Errorf("%w: %s", errs.ErrDiskExists, name).Hint("delete it, or choose another name")
	switch _, err := c.disk(ctx, name); {
	case err == nil, errors.Is(err, errs.ErrDiskInUse):
		return nil, exists
	case !errors.Is(err, errs.ErrNotFound):
		return nil, err
	}
	ctx, done := toTheEnd(ctx)
	defer done()
	claim, err := create(ctx, c.claims.Create, claim)
	if apierrors.IsAlreadyExists(err) {
		return nil, exists
	}
	return claim, c.explain("create the claim of disk "+name, err)
}

func (d *driver) DeleteDisk(ctx context.Context, location, name string) error {
	c, err := d.connect()
	if err = cmp.Or(oneLocation(location), err); err != nil {
		return err
	}
	return c.deleteDisk(ctx, name)
}

func (c *cluster) deleteDisk(ctx context.Context, name string) error {
	for {
		claim, err := c.disk(ctx, name)
		if err != nil {
			return err
		}
		if err := c.vacate(ctx, claim, true); err != nil {
			return err
		}
		if err := c.removeClaim(ctx, claim, unchanged(claim)); !apierrors.IsConflict(err) {
			return err
		}
	}
}

func (c *cluster) removeClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim, options metav1.DeleteOptions) error {
	if err := c.claims.Delete(ctx, claim.Name, options); err != nil && !apierrors.IsNotFound(err) {
		return c.explain("delete claim "+claim.Name, err)
	}
	if incomplete(claim) {
		if err := c.removeFillers(ctx, claim); err != nil {
			return err
		}
	}
	return awaitGone(ctx, "claim", c.claims.Get, c.claims.Watch, claim, removalTimeout)
}
