package kubernetes

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

type podEdit func(*corev1.Pod)

func scheduledPod(edits ...podEdit) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "p", Annotations: map[string]string{}, CreationTimestamp: metav1.Now()},
		Spec:       corev1.PodSpec{NodeName: "n"},
		Status:     corev1.PodStatus{Phase: corev1.PodPending, StartTime: new(metav1.Now())},
	}
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

func inState(phase corev1.PodPhase, state corev1.ContainerState) podEdit {
	return func(pod *corev1.Pod) {
		pod.Status.Phase = phase
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "a-sidecar"}, {Name: containerName, State: state}}
	}
}

func exits(code int32, reason, message string) podEdit {
	return inState(corev1.PodFailed, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: code, Reason: reason, Message: message, FinishedAt: metav1.Now(),
	}})
}

func waits(reason, message string) podEdit {
	return inState(corev1.PodPending, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}})
}

func failsWith(reason, message string) podEdit {
	return func(pod *corev1.Pod) {
		pod.Status.Phase, pod.Status.Reason, pod.Status.Message = corev1.PodFailed, reason, message
	}
}

func disruptedBy(reason string) podEdit {
	return func(pod *corev1.Pod) {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: reason}}
	}
}

var (
	runs    = inState(corev1.PodRunning, corev1.ContainerState{Running: &corev1.ContainerStateRunning{}})
	deleted = podEdit(func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) })
)

func TestEachWayOfEndingGivesItsOwnError(t *testing.T) {
	const (
		lowOnMemory = "The node was low on resource: memory. Threshold quantity: 100Mi, available: 84Mi. " +
			"Container main was using 61Gi, request is 0, which exceeds its request of 0. "
		missing = `rpc error: code = NotFound desc = failed to pull and unpack image "example.com/a:1": ` +
			`failed to resolve reference "example.com/a:1": example.com/a:1: not found`
		private = `Back-off pulling image "a": ErrImagePull: pull access denied, repository does not exist or may require authorization`
		busy    = `failed to pull and unpack image "example.com/a:1": 429 Too Many Requests`
	)
	longAgo := func(pod *corev1.Pod) { pod.Status.StartTime.Time = time.Now().Add(-time.Hour) }
	restarted := func(pod *corev1.Pod) { pod.Status.ContainerStatuses[1].RestartCount = 1 }
	cancelled := func(pod *corev1.Pod) { pod.Annotations[annotationCancelled] = "true" }
	for name, c := range map[string]struct {
		pod  *corev1.Pod
		want error
		says string
	}{
		"out of memory":             {scheduledPod(exits(137, "OOMKilled", "")), errs.ErrFailed, "ran out of memory"},
		"out of memory, then swept": {scheduledPod(exits(137, "OOMKilled", ""), deleted), errs.ErrFailed, "ran out of memory"},
		"hard cap":                  {scheduledPod(exits(0, "Completed", ""), failsWith("DeadlineExceeded", "")), errs.ErrExpired, ""},
		"own deadline":              {scheduledPod(exits(0, "Completed", "deadline\n")), errs.ErrExpired, ""},
		"orphan":                    {scheduledPod(exits(0, "Completed", "orphan\n")), errs.ErrCancelled, "OrphanTimeout"},
		"cancelled elsewhere":       {scheduledPod(runs, cancelled, deleted), errs.ErrCancelled, ""},
		"deleted":                   {scheduledPod(runs, deleted), errs.ErrPreempted, "deleted"},
		"scheduler's preemption":    {scheduledPod(runs, disruptedBy("PreemptionByScheduler"), deleted), errs.ErrPreempted, "PreemptionByScheduler"},
		"node gone":                 {scheduledPod(runs, disruptedBy("DeletionByPodGC"), failsWith("", "")), errs.ErrPreempted, "DeletionByPodGC"},
		"node short of memory":      {scheduledPod(failsWith("Evicted", lowOnMemory)), errs.ErrPreempted, "low on resource"},
		"spot node shuts down": {
			scheduledPod(exits(143, "Error", ""), failsWith("Terminated", "Pod was terminated in response to imminent node shutdown.")),
			errs.ErrPreempted, "node shutdown",
		},
		"own storage limit": {
			scheduledPod(failsWith("Evicted", "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. ")),
			errs.ErrFailed, "on a Disk",
		},
		"node rebooted":       {scheduledPod(exits(255, "Unknown", "")), errs.ErrPreempted, "node"},
		"container lost":      {scheduledPod(exits(137, "ContainerStatusUnknown", "The container could not be located")), errs.ErrPreempted, "node"},
		"container restarted": {scheduledPod(runs, restarted), errs.ErrPreempted, "restarted"},
		"restart refused":     {scheduledPod(exits(0, "Completed", "restarted\n")), errs.ErrPreempted, "restarted"},
		"broken GPU":          {scheduledPod(failsWith("UnexpectedAdmissionError", "no healthy devices present")), errs.ErrNoCapacity, "healthy"},
		"no shell":            {scheduledPod(exits(128, "StartError", `exec: "/bin/sh": no such file`)), errs.ErrFailed, "needs /bin/sh"},
		"missing image":       {scheduledPod(waits("ErrImagePull", missing)), errs.ErrFailed, "Spec.Image"},
		"private image":       {scheduledPod(waits("ImagePullBackOff", private)), errs.ErrFailed, "PullSecrets"},
		"registry still busy": {scheduledPod(waits("ErrImagePull", busy), longAgo), errs.ErrFailed, "429"},
		"registry busy":       {scheduledPod(waits("ErrImagePull", busy)), nil, ""},
		"abandoned eviction":  {scheduledPod(runs, disruptedBy("EvictionByEvictionAPI")), nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			machine := (&cluster{settings: &settings{}}).machine(c.pod)
			require.ErrorIs(t, machine.Cause, c.want)
			assert.Equal(t, c.want != nil, machine.Status.Ended())
			if c.says != "" {
				assert.ErrorContains(t, machine.Cause, c.says)
			}
		})
	}
}

func TestTheDeadlineCountsFromThePodsStart(t *testing.T) {
	c := &cluster{settings: &settings{}}
	pod := scheduledPod(runs)
	pod.Annotations[annotationLifetime] = "3600"
	pod.CreationTimestamp.Time = time.Now().Add(-5 * time.Hour)
	assert.Equal(t, pod.Status.StartTime.Add(time.Hour), c.machine(pod).ExpiresAt)

	pod.Spec.ActiveDeadlineSeconds = new(int64(60))
	assert.Equal(t, pod.Status.StartTime.Add(time.Minute), c.machine(pod).ExpiresAt, "someone lowered the hard cap")

	pod.Status.StartTime = nil
	assert.Zero(t, c.machine(pod).ExpiresAt)
}

func TestACloneIsAbandonedOnlyWhenNoPodWorksOnIt(t *testing.T) {
	now := time.Now()
	old := metav1.NewTime(now.Add(-time.Hour))
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: old}}
	aged := func(pod *corev1.Pod) { pod.CreationTimestamp = old }
	for name, c := range map[string]struct {
		pods             []corev1.Pod
		abandoned, whole bool
	}{
		"no pod was made":      {nil, true, false},
		"never scheduled":      {[]corev1.Pod{*scheduledPod(aged)}, true, false},
		"starting":             {[]corev1.Pod{*scheduledPod()}, false, false},
		"a long copy":          {[]corev1.Pod{*scheduledPod(aged, runs)}, false, false},
		"between its two pods": {[]corev1.Pod{*scheduledPod(aged, exits(exitEmpty, "Error", ""))}, false, false},
		"copied":               {[]corev1.Pod{*scheduledPod(aged, exits(0, "Completed", ""))}, false, true},
	} {
		lastWork, whole := cloneProgress(claim, c.pods, now)
		assert.Equal(t, c.whole, whole, name)
		assert.Equal(t, c.abandoned, now.Sub(lastWork) >= abandonedAfter, name)
	}
}

func TestAnEarlierCommandsMemoryKillDoesNotHideAPreemption(t *testing.T) {
	_, cause := ending(scheduledPod(exits(exitStopped, "OOMKilled", ""), disruptedBy("PreemptionByScheduler"), deleted), time.Now())
	assert.ErrorIs(t, cause, errs.ErrPreempted)
}
