package kubernetes

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider"
)

const (
	// exitBootFailed is how boot.sh exits when it has said what is wrong.
	exitBootFailed = 78
	// exitStopped is how it answers TERM.
	exitStopped = 128 + 15
	// pullTimeout is how long the kubelet may retry a pull that could yet succeed.
	pullTimeout = 3 * time.Minute
)

func (c *cluster) machine(pod *corev1.Pod) provider.Machine {
	notes := pod.Annotations
	hourly, _ := strconv.ParseInt(notes[annotationHourly], 10, 64)
	m := provider.Machine{
		ID:        pod.Labels[labelID],
		Notes:     c.notes(pod.Name),
		Name:      notes[annotationName],
		Disk:      notes[annotationDisk],
		GPU:       notes[annotationGPU],
		Spot:      notes[annotationSpot] == "true",
		User:      notes[annotationUser],
		Hourly:    money.Micros(hourly),
		CreatedAt: pod.CreationTimestamp.Time,
		Instance:  pod.Name,
		Host:      pod.Spec.NodeName,
		NodeIP:    pod.Status.HostIP,
	}
	for _, container := range pod.Spec.Containers {
		if container.Name == containerName {
			m.Image = container.Image
		}
	}
	for _, count := range gpusOf(pod) {
		m.GPUCount += count
	}
	if started := pod.Status.StartTime; started != nil {
		m.StartedAt, m.ExpiresAt = started.Time, started.Add(min(lifetime(pod), hardCap(pod)))
	}
	if ended := containerState(pod).Terminated; ended != nil {
		m.EndedAt = ended.FinishedAt.Time
	}
	if m.Status, m.Cause = ending(pod, time.Now()); m.Cause == nil {
		m.Status, m.Detail = progress(pod)
	}
	if m.Status == provider.Active {
		m.SSHCommand = c.sshCommand(pod)
	}
	return m
}

func (c *cluster) notes(pod string) provider.Notes {
	return provider.Notes{noteServer: c.server, noteNamespace: c.namespace, notePod: pod}
}

func (c *cluster) sshCommand(pod *corev1.Pod) string {
	kubectl := "kubectl"
	if c.Kubeconfig != "" {
		kubectl += " --kubeconfig " + shell.Quote(c.Kubeconfig)
	}
	if c.Context != "" {
		kubectl += " --context " + shell.Quote(c.Context)
	}
	return fmt.Sprintf("%s -n %s port-forward %s %d & sleep 2; ssh -p %[4]d -o HostKeyAlias=%s %s@127.0.0.1",
		kubectl, c.namespace, pod.Name, sshPort, secretName(pod.Labels[labelID]), loginUser)
}

func progress(pod *corev1.Pod) (provider.Status, string) {
	if containerState(pod).Running != nil {
		return provider.Active, ""
	}
	if pod.Spec.NodeName != "" {
		return provider.Preparing, cmp.Or(waiting(pod).Message, "starting on node "+pod.Spec.NodeName)
	}
	if scheduled := condition(pod, corev1.PodScheduled); scheduled.Status == corev1.ConditionFalse {
		// What follows the reasons is the scheduler's account of its own plug-ins.
		reasons, _, _ := strings.Cut(scheduled.Message, " preemption: ")
		reasons, _, _ = strings.Cut(reasons, " no new claims to deallocate")
		return provider.Queued, cmp.Or(reasons, scheduled.Reason)
	}
	return provider.Pending, ""
}

// ending says how a pod ended or why it will never run. The error is nil while it lives.
func ending(pod *corev1.Pod, now time.Time) (provider.Status, error) {
	failed := func(kind error, format string, args ...any) (provider.Status, error) {
		return provider.Failed, errs.Errorf("%w: pod %s %s", kind, pod.Name, errs.Sprintf(format, args...))
	}
	status, deleted := pod.Status, pod.DeletionTimestamp != nil
	exit := containerState(pod).Terminated
	exited := exit != nil
	if !exited {
		exit = &corev1.ContainerStateTerminated{}
	}
	said := strings.TrimSpace(exit.Message)
	disruption := condition(pod, corev1.DisruptionTarget)

	switch {
	case pod.Annotations[annotationCancelled] != "":
		return provider.Cancelled, errs.ErrCancelled
	case said == "deadline", status.Reason == "DeadlineExceeded":
		return provider.Expired, errs.ErrExpired
	case said == "orphan":
		return provider.Cancelled, errs.Errorf("%w: pod %s ended itself, as its owner was silent for {Spec.OrphanTimeout}", errs.ErrCancelled, pod.Name)
	case said == "released":
		return provider.Cancelled, errs.Errorf("%w: pod %s ended itself, as its run was over", errs.ErrCancelled, pod.Name)
	// A pod asks for no restart, but a webhook may change that.
	case said == "restarted", containerStatus(pod).RestartCount > 0:
		return failed(errs.ErrPreempted, "was restarted, which ended its processes")
	// The runtime may keep this reason from a command that was killed long before the pod was stopped.
	case exit.Reason == "OOMKilled" && exit.ExitCode != exitStopped:
		return provider.Failed, errs.Errorf("%w: pod %s ran out of memory and was killed", errs.ErrFailed, pod.Name).
			Hint("use less (files in /dev/shm count), or raise {kube.Config.Memory}")
	case exit.Reason == "StartError" && strings.Contains(said, "/bin/sh"):
		return failed(errs.ErrFailed, "could not start: %s; the image needs /bin/sh", said)
	case exit.ExitCode == exitBootFailed, exit.Reason == "StartError":
		return failed(errs.ErrFailed, "could not start: %s", said)
	case status.Reason == "Evicted" && strings.Contains(status.Message, " exceed") && !strings.Contains(status.Message, "The node "):
		// It broke a limit of its own, and a replacement would do so again.
		return failed(errs.ErrFailed, "was evicted: %s; keep large files on a Disk", strings.TrimRight(status.Message, ". "))
	case disruption.Status == corev1.ConditionTrue && (deleted || exited || finished(pod)):
		return failed(errs.ErrPreempted, "was taken away (%s): %s", disruption.Reason, disruption.Message)
	case slices.Contains([]string{"Evicted", "Preempting", "Shutdown", "NodeShutdown", "Terminated", "NodeLost"}, status.Reason):
		return failed(errs.ErrPreempted, "was taken away (%s): %s", status.Reason, status.Message)
	case strings.HasPrefix(status.Reason, "OutOf"), status.Reason == "UnexpectedAdmissionError", status.Reason == "NodeAffinity":
		return failed(errs.ErrNoCapacity, "was turned away by node %s: %s", pod.Spec.NodeName, status.Message)
	case deleted:
		return failed(errs.ErrPreempted, "was deleted by someone else")
	case exit.ExitCode == exitStopped:
		// Only the kubelet sends TERM to the main process, and its reason follows in a moment.
		if !finished(pod) {
			return "", nil
		}
		return failed(errs.ErrPreempted, "was stopped by its node")
	case exit.Reason == "Unknown", exit.Reason == "ContainerStatusUnknown":
		return failed(errs.ErrPreempted, "lost its container, as it does when its node or the node's runtime restarts")
	case exited:
		return failed(errs.ErrFailed, "stopped with exit code %d: %s", exit.ExitCode, cmp.Or(said, exit.Reason))
	case finished(pod):
		return failed(errs.ErrFailed, "stopped (%s): %s", status.Reason, status.Message)
	}
	switch wait := waiting(pod); wait.Reason {
	case "ErrImagePull", "ImagePullBackOff":
		if !hopelessPull(wait.Message) && (status.StartTime == nil || now.Sub(status.StartTime.Time) < pullTimeout) {
			break
		}
		fallthrough
	case "InvalidImageName", "ErrImageNeverPull":
		return provider.Failed, errs.Errorf("%w: pod %s cannot get its image: %s", errs.ErrFailed, pod.Name, wait.Message).
			Hint("check {Spec.Image} and {kube.Config.PullSecrets}")
	case "CreateContainerConfigError":
		if !strings.Contains(wait.Message, "timed out") {
			return failed(errs.ErrFailed, "could not start: %s", wait.Message)
		}
	}
	return "", nil
}

// hopelessPull knows the words of containerd and CRI-O for what no retry will mend.
func hopelessPull(message string) bool {
	message = strings.ToLower(message)
	return slices.ContainsFunc([]string{
		"not found", "manifest unknown", "name unknown", "does not exist", "denied", "unauthorized", "forbidden",
		"no basic auth credentials", "no such host", "no match for platform",
	}, func(words string) bool { return strings.Contains(message, words) })
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// containerStatus goes by name, as a webhook may have added containers.
func containerStatus(pod *corev1.Pod) corev1.ContainerStatus {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == containerName {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

func containerState(pod *corev1.Pod) corev1.ContainerState { return containerStatus(pod).State }

func waiting(pod *corev1.Pod) corev1.ContainerStateWaiting {
	if state := containerState(pod).Waiting; state != nil {
		return *state
	}
	return corev1.ContainerStateWaiting{}
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.PodCondition{}
}

func lifetime(pod *corev1.Pod) time.Duration {
	seconds, _ := strconv.ParseInt(pod.Annotations[annotationLifetime], 10, 64)
	return time.Duration(seconds) * time.Second
}

func hardCap(pod *corev1.Pod) time.Duration {
	if pod.Spec.ActiveDeadlineSeconds == nil {
		return money.Forever
	}
	return time.Duration(*pod.Spec.ActiveDeadlineSeconds) * time.Second
}
