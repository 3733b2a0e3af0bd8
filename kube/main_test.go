package kube_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/conformance"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/kube"
)

// Without a cluster the tests that need one skip. The rig has one, with the manifests of docs/kubernetes.md:
//
//	internal/testkit/cluster/install.sh   # once; into $GPUDEV_CLUSTER_CACHE, else ~/.cache/gpudev-cluster
//	go mod download                       # the rig has no route out
//	internal/testkit/cluster/run.sh go test -count=1 -parallel 4 -timeout 20m ./kube/
//
// For a cluster of your own, name a kubeconfig whose current context has the namespace, and perhaps an image
// and a type. Only the tests that need neither an admin nor the rig's images run there.
var (
	kubeconfig = os.Getenv("GPUDEV_TEST_KUBECONFIG")
	testImage  = os.Getenv("GPUDEV_TEST_KUBE_IMAGE")
	testGPU    = cmp.Or(os.Getenv("GPUDEV_TEST_KUBE_GPU"), "cpu")
	rigDir     = os.Getenv("GPUDEV_TEST_KUBE_RIG")
)

const (
	// tagVariable passes a test's tag to the owner processes that it starts.
	tagVariable = "GPUDEV_TEST_KUBE_TAG"
	tagLabel    = "gpudev-test"
	// scarceGPU is the rig's type with only two GPUs. Tests that use it do not run in parallel.
	scarceGPU = "mi300x"
	rigNode   = "gpudev-node"
	patience  = 3 * time.Minute
)

func TestMain(m *testing.M) {
	conformance.ServeAsOwner(func() gpudev.Provider { return kube.Provider(taggedConfig(os.Getenv(tagVariable))) })
	if kubeconfig != "" && rigDir == "" {
		os.Exit(m.Run()) // a real cluster's login helper keeps its credentials in the home folder
	}
	os.Exit(testkit.Isolated(m.Run))
}

func taggedConfig(tag string) kube.Config {
	return kube.Config{
		Kubeconfig: kubeconfig, Image: testImage, User: tag, Labels: map[string]string{tagLabel: tag}, DiskSize: "1Gi",
		Prices: map[string]gpudev.USD{testGPU: 3.6},
	}
}

// newClient leaves no attendant, which would race a test to the pods that it means to inspect or reap.
func newClient(t *testing.T, config kube.Config, stateDir string, onEvent func(gpudev.Event)) *gpudev.Client {
	t.Helper()
	client, err := gpudev.New(gpudev.Config{Providers: []gpudev.Provider{kube.Provider(config)}, StateDir: stateDir, OnEvent: onEvent, NoAttendant: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	return client
}

// fixture is one test's corner of the cluster. It fails the test if any of its pods is left.
type fixture struct {
	*gpudev.Client
	t        *testing.T
	tag      string
	config   kube.Config
	stateDir string
	rest     *rest.Config
	pods     typedv1.PodInterface

	mu     sync.Mutex
	events []string
}

func onCluster(t *testing.T, edits ...func(*kube.Config)) *fixture {
	t.Helper()
	if kubeconfig == "" {
		t.Skip("set GPUDEV_TEST_KUBECONFIG, or use internal/testkit/cluster/run.sh")
	}
	f := &fixture{t: t, tag: strings.ToLower(rand.Text()[:8]), stateDir: t.TempDir()}
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}, &clientcmd.ConfigOverrides{})
	namespace, _, err := loader.Namespace()
	require.NoError(t, err)
	f.rest, err = loader.ClientConfig()
	require.NoError(t, err)
	f.rest.QPS = -1
	httpClient, err := rest.HTTPClientFor(f.rest)
	require.NoError(t, err)
	core, err := typedv1.NewForConfigAndClient(f.rest, httpClient)
	require.NoError(t, err)
	f.pods = core.Pods(namespace)
	t.Cleanup(func() {
		assert.Empty(t, f.podNames(), "pods are left")
		utilnet.CloseIdleConnectionsFor(httpClient.Transport)
	})

	f.config = taggedConfig(f.tag)
	for _, edit := range edits {
		edit(&f.config)
	}
	f.Client = newClient(t, f.config, f.stateDir, func(event gpudev.Event) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.events = append(f.events, event.Message)
	})
	return f
}

// onRig is for tests that need the rig's images, its GPUs, or an admin's powers.
func onRig(t *testing.T, edits ...func(*kube.Config)) *fixture {
	t.Helper()
	if rigDir == "" {
		t.Skip("runs only through internal/testkit/cluster/run.sh")
	}
	return onCluster(t, edits...)
}

func (f *fixture) env() []string { return []string{tagVariable + "=" + f.tag} }

func (f *fixture) reserve(spec gpudev.Spec) *gpudev.Sandbox {
	f.t.Helper()
	spec.GPU, spec.ReadyTimeout = cmp.Or(spec.GPU, testGPU), cmp.Or(spec.ReadyTimeout, 5*patience)
	sb, err := f.Reserve(f.t.Context(), spec)
	require.NoError(f.t, err)
	return sb
}

func (f *fixture) sh(sb *gpudev.Sandbox, script string) string {
	f.t.Helper()
	result, err := sb.Exec(f.t.Context(), script)
	require.NoError(f.t, err)
	return strings.TrimSpace(result.Stdout)
}

// disk gives a name of this test's own, and deletes that disk at the end.
func (f *fixture) disk(name string) string {
	name += "-" + f.tag
	f.t.Cleanup(func() {
		live, err := f.List(context.Background())
		assert.NoError(f.t, err)
		for _, sb := range live {
			assert.NoError(f.t, sb.Cancel())
		}
		if err := f.DeleteDisk(context.Background(), name); !errors.Is(err, gpudev.ErrNotFound) {
			assert.NoError(f.t, err)
		}
	})
	return name
}

func (f *fixture) ownPods() []corev1.Pod {
	pods, err := f.pods.List(context.Background(), metav1.ListOptions{LabelSelector: tagLabel + "=" + f.tag})
	require.NoError(f.t, err)
	return pods.Items
}

func (f *fixture) podNames() (names []string) {
	for _, pod := range f.ownPods() {
		names = append(names, pod.Name)
	}
	return names
}

func (f *fixture) pod(sb *gpudev.Sandbox) *corev1.Pod {
	f.t.Helper()
	pod, err := f.pods.Get(f.t.Context(), sb.Info().Instance, metav1.GetOptions{})
	require.NoError(f.t, err)
	return pod
}

func (f *fixture) await(what string, done func() bool) {
	f.t.Helper()
	for limit := time.Now().Add(patience); !done(); time.Sleep(250 * time.Millisecond) {
		require.True(f.t, time.Now().Before(limit), "gave up waiting until "+what)
	}
}

func (f *fixture) awaitEvent(words string) {
	f.t.Helper()
	f.await("an event says "+words, func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return strings.Contains(strings.Join(f.events, "\n"), words)
	})
}

func (f *fixture) awaitEnd(sb *gpudev.Sandbox) error {
	f.t.Helper()
	f.await("the sandbox ends", func() bool { return sb.Err() != nil })
	return sb.Err()
}

// admin runs kubectl with every right, for faults and for what the tests' own role may not see.
func (f *fixture) admin(stdin string, args ...string) string {
	f.t.Helper()
	own := []string{"--kubeconfig", filepath.Join(rigDir, "admin.kubeconfig"), "--cache-dir", filepath.Join(rigDir, "cache")}
	kubectl := exec.CommandContext(context.Background(), filepath.Join(rigDir, "kubectl"), append(own, args...)...)
	var stderr strings.Builder
	kubectl.Stdin, kubectl.Stderr = strings.NewReader(stdin), &stderr
	out, err := kubectl.Output()
	require.NoError(f.t, err, stderr.String())
	return strings.TrimSpace(string(out))
}

// apply makes objects that last as long as the test.
func (f *fixture) apply(manifest string) {
	f.t.Helper()
	f.admin(manifest, "create", "--validate=false", "-f", "-")
	f.t.Cleanup(func() { f.admin(manifest, "delete", "--ignore-not-found", "-f", "-") })
}

func (f *fixture) secretsOf(id string) string {
	return f.admin("", "get", "secrets", "-o", "name", "-l", "gpudev/id="+id)
}
