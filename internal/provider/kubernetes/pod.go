package kubernetes

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
)

const (
	containerName = "main"
	loginUser     = "dev"
	homeDir       = "/home/dev"
	secretDir     = "/gpudev"
	ownDir        = "/run/gpudev" // as in boot.sh
	sshPort       = 2222

	cudaImage = "pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime"
	rocmImage = "rocm/pytorch:latest"

	// defaultExtension is how far Extend may go without Config.MaxDuration.
	defaultExtension = 24 * time.Hour
	// maxDeadlineSeconds is the most that the API server accepts.
	maxDeadlineSeconds = 1<<31 - 1
)

// basePod is what sandboxes and the pods that clone disks have in common.
func (s *settings) basePod(name, image string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:   name,
			Labels: map[string]string{"app.kubernetes.io/managed-by": "gpudev"},
			Annotations: map[string]string{
				"cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
				"karpenter.sh/do-not-disrupt":                    "true",
				"sidecar.istio.io/inject":                        "false", // a sidecar would keep an ended pod running
				"linkerd.io/inject":                              "disabled",
			},
		},
		Spec: corev1.PodSpec{
			RestartPolicy:                 corev1.RestartPolicyNever,
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			TerminationGracePeriodSeconds: new(int64(5)),
			PriorityClassName:             s.PriorityClass,
			Tolerations:                   slices.Clone(s.tolerations),
			SecurityContext:               &corev1.PodSecurityContext{RunAsUser: new(s.RunAsUser), RunAsGroup: new(s.RunAsUser)},
			Containers: []corev1.Container{{
				Name:                     containerName,
				Image:                    image,
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			}},
		},
	}
	maps.Copy(pod.Labels, s.Labels)
	maps.Copy(pod.Annotations, s.Annotations)
	for _, secret := range s.PullSecrets {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: secret})
	}
	if s.RunAsUser != 0 {
		security := pod.Spec.SecurityContext
		security.RunAsNonRoot = new(true)
		security.FSGroup, security.FSGroupChangePolicy = new(s.RunAsUser), new(corev1.FSGroupChangeOnRootMismatch)
		security.SeccompProfile = &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
		pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		}
	}
	return pod
}

func (s *settings) sandboxPod(req provider.Request, where placement, hostKey string) *corev1.Pod {
	pod := s.basePod(podName(req.ID, req.Disk), s.image(req.Image, where))
	pod.Labels[labelID], pod.Labels[labelUser] = req.ID, digest(s.User)
	maps.Copy(pod.Annotations, map[string]string{
		annotationName:     req.Name,
		annotationUser:     s.User,
		annotationGPU:      req.Offer.GPU,
		annotationDisk:     req.Disk,
		annotationSpot:     strconv.FormatBool(req.Offer.Spot),
		annotationHourly:   strconv.FormatInt(int64(req.Offer.Rate.Hourly), 10),
		annotationLifetime: strconv.FormatInt(seconds(req.Duration), 10),
		annotationHostKey:  hostKey,
	})

	limit := cmp.Or(s.MaxDuration, req.Duration+defaultExtension)
	if req.MaxDuration > 0 {
		limit = min(limit, req.LongestDuration())
	}
	spec := &pod.Spec
	spec.ActiveDeadlineSeconds = new(min(seconds(limit), maxDeadlineSeconds))
	spec.Affinity, spec.NodeSelector = s.affinity(where, req.Offer.Spot), s.nodeSelector(where, req.Offer.Spot)
	spec.Tolerations = append(spec.Tolerations, s.usualTolerations(where.Resource != "", req.Offer.Spot)...)

	main := &spec.Containers[0]
	main.Command = []string{"/bin/sh", secretDir + "/boot.sh", watchdog.Dir(req.ID), strconv.Itoa(sshPort)}
	// Read as the container starts, so an Extend while it was queued counts.
	main.Env = []corev1.EnvVar{{Name: "GPUDEV_LIFETIME", ValueFrom: &corev1.EnvVarSource{
		FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations['" + annotationLifetime + "']"},
	}}}
	main.Resources.Limits = corev1.ResourceList{}
	for name, each := range s.perGPU {
		total := each.DeepCopy()
		total.Mul(int64(max(req.Offer.GPUCount, 1)))
		main.Resources.Limits[name] = total
	}
	if where.Resource != "" {
		main.Resources.Limits[where.Resource] = *resource.NewQuantity(int64(req.Offer.GPUCount), resource.DecimalSI)
		if s.RuntimeClass != "" {
			spec.RuntimeClassName = new(s.RuntimeClass)
		}
	} else {
		main.Env = append(main.Env, noGPUs)
	}

	home := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
	if req.Disk != "" {
		home = claimSource(claimName(req.Disk))
		pod.Labels[labelMounts] = claimName(req.Disk)
	}
	mount(pod, "home", homeDir, home)
	mount(pod, "own", ownDir, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	mount(pod, "shm", "/dev/shm", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}})
	mount(pod, "boot", secretDir, corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secretName(req.ID), DefaultMode: new(int32(0o400))}})
	if s.RunAsUser != 0 {
		main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: "boot", MountPath: "/etc/passwd", SubPath: "passwd", ReadOnly: true})
	} else {
		// sshd needs these, and CRI-O leaves them out by default.
		main.SecurityContext = &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"SYS_CHROOT", "AUDIT_WRITE"}}}
	}
	return pod
}

// noGPUs overrides a CUDA image's "all", which would show a pod every GPU of its node.
var noGPUs = corev1.EnvVar{Name: "NVIDIA_VISIBLE_DEVICES", Value: "void"}

func (s *settings) image(wanted string, where placement) string {
	image := cmp.Or(wanted, s.Image)
	switch {
	case image == provider.ImageROCmPyTorch, image == "" && where.Resource == amdGPU:
		return rocmImage
	case image == provider.ImageCUDAPyTorch, image == "":
		return cudaImage
	}
	return image
}

func claimSource(claim string) corev1.VolumeSource {
	return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
}

func mount(pod *corev1.Pod, name, path string, source corev1.VolumeSource) *corev1.VolumeMount {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	mounts := &pod.Spec.Containers[0].VolumeMounts
	*mounts = append(*mounts, corev1.VolumeMount{Name: name, MountPath: path})
	return &(*mounts)[len(*mounts)-1]
}
