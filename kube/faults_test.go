package kube_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/conformance"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/kube"
)

// keepListed leaves a deleted pod readable, since only the pod says why it was taken away.
func (f *fixture) keepListed(pod string) (letGo func()) {
	finalizers := func(list string) {
		f.admin("", "patch", "pod", pod, "--type=merge", "-p", `{"metadata": {"finalizers": `+list+`}}`)
	}
	finalizers(`["example.com/test"]`)
	letGo = sync.OnceFunc(func() { finalizers("null") })
	f.t.Cleanup(letGo)
	return letGo
}

func TestTakingAPodAwayIsAPreemption(t *testing.T) {
	t.Parallel()
	for says, take := range map[string]func(f *fixture, pod string) (letGo func()){
		"deleted": func(f *fixture, pod string) func() {
			f.admin("", "delete", "pod", pod, "--force")
			return func() {}
		},
		"EvictionByEvictionAPI": func(f *fixture, pod string) func() {
			letGo := f.keepListed(pod)
			f.admin(fmt.Sprintf(`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": %q}}`, pod),
				"create", "--raw", "/api/v1/namespaces/gpudev/pods/"+pod+"/eviction", "-f", "-")
			return letGo
		},
	} {
		t.Run(says, func(t *testing.T) {
			f := onRig(t)
			sb := f.reserve(gpudev.Spec{})
			command := sb.Shell(t.Context(), "trap 'exit 0' TERM; sleep 600 & wait")
			require.NoError(t, command.Start())
			letGo := take(f, sb.Info().Instance)
			err := command.Wait()
			letGo()
			require.ErrorIs(t, err, gpudev.ErrPreempted)
			require.ErrorContains(t, err, says)
			require.NoError(t, sb.Cancel())
			assert.Empty(t, f.secretsOf(sb.ID()))
		})
	}
}

func TestAMoreImportantPodPreempts(t *testing.T) {
	low := onRig(t)
	low.apply(`{"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000}`)
	victim := low.reserve(gpudev.Spec{GPU: scarceGPU, GPUCount: 2})
	letGo := low.keepListed(victim.Info().Instance)
	urgent := onRig(t, func(c *kube.Config) { c.PriorityClass = "urgent" }).reserve(gpudev.Spec{GPU: scarceGPU, NoWait: true})
	require.ErrorIs(t, low.awaitEnd(victim), gpudev.ErrPreempted)
	assert.ErrorContains(t, victim.Err(), "PreemptionByScheduler")
	letGo()
	require.NoError(t, urgent.WaitReady(t.Context()))
}

func TestCancelFromAnotherMachineIsNoPreemption(t *testing.T) {
	t.Parallel()
	f := onCluster(t)
	sb := f.reserve(gpudev.Spec{})
	other, err := newClient(t, f.config, t.TempDir(), nil).Get(t.Context(), sb.ID())
	require.NoError(t, err)
	require.NoError(t, other.Cancel())
	require.ErrorIs(t, f.awaitEnd(sb), gpudev.ErrCancelled)
}

func TestAQuotaRefusesAtOnceAndLeavesNothing(t *testing.T) {
	f := onRig(t)
	f.apply(`{"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "gpus"}, "spec": {"hard": {"requests.nvidia.com/gpu": "1"}}}`)
	f.admin("", "wait", "quota/gpus", "--for", "jsonpath={.status.used}", "--timeout", patience.String())
	before := f.admin("", "get", "secrets,pvc", "-o", "name")
	_, err := f.Reserve(t.Context(), gpudev.Spec{GPU: testGPU, GPUCount: 2, Disk: f.disk("unused")})
	require.ErrorIs(t, err, gpudev.ErrNoCapacity)
	require.ErrorContains(t, err, "exceeded quota")
	assert.Equal(t, before, f.admin("", "get", "secrets,pvc", "-o", "name"))
}

func TestTheRoleGivesNothingElse(t *testing.T) {
	t.Parallel()
	f := onRig(t, func(c *kube.Config) { c.Namespace = "default" })
	_, err := f.Reserve(t.Context(), gpudev.Spec{GPU: testGPU})
	require.ErrorIs(t, err, gpudev.ErrAuth)
	assert.ErrorContains(t, err, "docs/kubernetes.md")
}

func TestAvailabilityComesFromTheNodesWhereThatIsAllowed(t *testing.T) {
	f := onRig(t)
	free := func() int {
		offers, err := f.Availability(t.Context())
		require.NoError(t, err)
		if i := slices.IndexFunc(offers, func(o gpudev.Offer) bool { return o.GPU == "MI300X" }); i >= 0 {
			return offers[i].Available
		}
		return -1
	}
	assert.Equal(t, 2, free())
	f.reserve(gpudev.Spec{GPU: scarceGPU})
	assert.Equal(t, 1, free())

	subject := func(name string) {
		f.admin("", "patch", "clusterrolebinding", "gpudev-nodes", "--type=json", "-p", `[{"op": "replace", "path": "/subjects/0/name", "value": "`+name+`"}]`)
	}
	subject("nobody")
	t.Cleanup(func() { subject("gpudev") })
	f.await("the nodes are hidden", func() bool { return free() == -1 })
	for _, gpu := range []string{scarceGPU, ""} {
		sb, err := f.Reserve(t.Context(), gpudev.Spec{GPU: gpu, ReadyTimeout: patience})
		require.NoError(t, err)
		assert.Equal(t, 1, sb.Info().GPUCount)
	}
}

func (f *fixture) awaitPodsEnd(says string) {
	f.t.Helper()
	f.await("the pod ends itself", func() bool { return f.ownPods()[0].Status.Phase == corev1.PodSucceeded })
	assert.Equal(f.t, says+"\n", f.ownPods()[0].Status.ContainerStatuses[0].State.Terminated.Message)
}

func (f *fixture) reapOne() {
	f.t.Helper()
	reaped, err := f.Reap(f.t.Context())
	require.NoError(f.t, err)
	require.Len(f.t, reaped, 1)
	assert.Empty(f.t, f.podNames())
	assert.Empty(f.t, f.secretsOf(reaped[0].ID))
}

func TestKillingTheOwnerFreesTheGPU(t *testing.T) {
	f, next := onRig(t), onRig(t)
	owner := conformance.StartOwner(t, f.stateDir, f.env(), gpudev.Spec{GPU: scarceGPU, GPUCount: 2, OrphanTimeout: 10 * time.Second})
	owner.WaitReady()
	waiting := next.reserve(gpudev.Spec{GPU: scarceGPU, NoWait: true})
	next.awaitEvent("Queued: 0/1 nodes are available: 1 Insufficient amd.com/gpu")
	owner.Kill()
	require.NoError(t, waiting.WaitReady(t.Context()))
	f.awaitPodsEnd("orphan")
	f.reapOne()
}

// queueAndDie leaves a queued pod whose owner is dead, for a GPU that the node lacks.
func (f *fixture) queueAndDie(gpu string, readyTimeout time.Duration) {
	owner := conformance.StartOwner(f.t, f.stateDir, f.env(), gpudev.Spec{GPU: gpu, OrphanTimeout: time.Second, ReadyTimeout: readyTimeout})
	f.await("the pod is queued", func() bool { return len(f.podNames()) == 1 })
	owner.Kill()
}

func TestReapEndsAQueuedPodWhoseOwnerDied(t *testing.T) {
	t.Parallel()
	f := onRig(t)
	f.queueAndDie("b200", patience)
	f.reapOne()
}

func TestAQueuedPodWhoseOwnerDiedEndsItselfIfItStarts(t *testing.T) {
	t.Parallel()
	f := onRig(t)
	f.queueAndDie("l4", 20*time.Second)
	f.admin("", "label", "node", rigNode, "karpenter.k8s.aws/instance-gpu-name=l4")
	t.Cleanup(func() { f.admin("", "label", "node", rigNode, "karpenter.k8s.aws/instance-gpu-name-") })
	f.awaitPodsEnd("orphan")
	f.reapOne()
}

func TestADetachedPodEndsItselfAtItsDeadline(t *testing.T) {
	t.Parallel()
	f := onRig(t)
	client := newClient(t, f.config, f.stateDir, nil)
	sb, err := client.Reserve(t.Context(), gpudev.Spec{GPU: testGPU, Duration: 20 * time.Second, Detach: true, NoWait: true})
	require.NoError(t, err)
	require.NoError(t, client.Close())
	f.awaitPodsEnd("deadline")

	seen, err := newClient(t, f.config, t.TempDir(), nil).Get(t.Context(), sb.ID())
	require.NoError(t, err)
	assert.Equal(t, gpudev.StatusExpired, seen.Info().Status)
	f.reapOne()
}

func TestTheAttendantEndsAQueuedPodWhoseOwnerDied(t *testing.T) {
	t.Parallel()
	f := onRig(t)
	defer testkit.AwaitAttendants(t, f.stateDir)
	owner := conformance.StartOwner(t, f.stateDir, f.env(), gpudev.Spec{GPU: "b200", ReadyTimeout: 5 * patience})
	f.await("the pod is queued", func() bool { return len(f.podNames()) == 1 })
	client, err := gpudev.New(gpudev.Config{Providers: []gpudev.Provider{kube.Provider(f.config)}, StateDir: f.stateDir})
	require.NoError(t, err)
	defer func() { assert.NoError(t, client.Close()) }()
	spared, err := client.Reserve(t.Context(), gpudev.Spec{GPU: "b200", Detach: true, NoWait: true})
	require.NoError(t, err)
	require.NotEmpty(t, testkit.Attendants(f.stateDir))

	owner.Kill()
	f.await("the orphan is deleted", func() bool { return len(f.podNames()) == 1 })
	assert.Equal(t, []string{spared.Info().Instance}, f.podNames())
	require.NoError(t, spared.Cancel())
}

func TestTheClusterCollectsTheSecretOfADeletedPod(t *testing.T) {
	t.Parallel()
	f := onRig(t)
	client := newClient(t, f.config, f.stateDir, nil)
	sb, err := client.Reserve(t.Context(), gpudev.Spec{GPU: "b200", Detach: true, NoWait: true})
	require.NoError(t, err)
	require.NoError(t, client.Close())
	require.NotEmpty(t, f.secretsOf(sb.ID()))
	require.NoError(t, f.pods.Delete(t.Context(), sb.Info().Instance, metav1.DeleteOptions{}))
	f.await("the secret is gone", func() bool { return f.secretsOf(sb.ID()) == "" })
}

func TestAnotherNamespaceDoesNotCallASandboxGone(t *testing.T) {
	t.Parallel()
	f := onRig(t)
	f.queueAndDie("b200", patience)
	elsewhere := f.config
	elsewhere.Namespace = "default"
	reaped, err := newClient(t, elsewhere, f.stateDir, nil).Reap(t.Context())
	require.NoError(t, err)
	assert.Empty(t, reaped)
	f.reapOne()
}

func TestTheAPIServerGoingAwayLosesNoJob(t *testing.T) {
	f := onRig(t)
	sb := f.reserve(gpudev.Spec{GPU: scarceGPU, GPUCount: 2})
	queued := f.reserve(gpudev.Spec{GPU: scarceGPU, NoWait: true})
	job, err := sb.Shell(t.Context(), "n=0; until [ -e stop ]; do n=$((n+1)); echo $n; sleep 0.2; done").Spawn()
	require.NoError(t, err)
	var out bytes.Buffer
	followed := make(chan error, 1)
	go func() { followed <- job.Follow(t.Context(), &out, nil) }()
	f.sh(sb, "sleep 1")

	outage := filepath.Join(rigDir, "outage")
	require.NoError(t, os.WriteFile(outage, nil, 0o600))
	t.Cleanup(func() { _ = os.Remove(outage) })
	text, err := os.ReadFile(filepath.Join(rigDir, "apiserver.pid"))
	require.NoError(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	require.NoError(t, err)
	server, err := os.FindProcess(pid)
	require.NoError(t, err)
	require.NoError(t, server.Kill())
	time.Sleep(10 * time.Second)
	_, err = f.pods.List(t.Context(), metav1.ListOptions{})
	require.Error(t, err, "the API server is still there")
	require.NoError(t, os.Remove(outage))

	f.await("the sandbox answers", func() bool {
		_, err := sb.Exec(t.Context(), "touch stop")
		return err == nil || sb.Err() != nil
	})
	require.NoError(t, <-followed)
	lines := strings.Fields(out.String())
	require.NotEmpty(t, lines)
	for i, line := range lines {
		require.Equal(t, strconv.Itoa(i+1), line)
	}
	// The cluster can take longer to recover than Cancel waits. A new pod that starts shows that it has.
	require.NoError(t, f.reserve(gpudev.Spec{}).Cancel())
	require.NoError(t, sb.Cancel())
	require.NoError(t, queued.WaitReady(t.Context()))
}
