package kube_test

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/kube"
)

func TestThePodKeepsItsSecretsAndHasSharedMemory(t *testing.T) {
	t.Parallel()
	f := onCluster(t)
	sb := f.reserve(gpudev.Spec{})

	spec, err := json.Marshal(f.pod(sb))
	require.NoError(t, err)
	assert.NotContains(t, string(spec), "PRIVATE KEY")
	assert.NotContains(t, string(spec), f.sh(sb, "sed -n 4p /gpudev/host_key"))
	f.sh(sb, "test ! -e /var/run/secrets/kubernetes.io")
	f.sh(sb, "dd if=/dev/zero of=/dev/shm/more-than-the-default bs=1M count=100")
	assert.Equal(t, "/home/dev /home/dev", f.sh(sb, `echo "$PWD" ~`))

	log, err := sb.BootLog(t.Context())
	require.NoError(t, err)
	assert.Contains(t, log, "listening on 127.0.0.1")

	data := make([]byte, 20<<20)
	_, _ = rand.Read(data)
	echo := sb.Command(t.Context(), "cat")
	echo.Stdin = bytes.NewReader(data)
	back, err := echo.Output()
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data, back), "the port-forward changed the bytes")
}

func TestTheImagesEnvironmentReachesCommandsEvenAfterTmpIsCleared(t *testing.T) {
	t.Parallel()
	f := onRig(t)
	sb := f.reserve(gpudev.Spec{})
	assert.Equal(t, "from the image", f.sh(sb, "conda"))
	assert.Equal(t, "all cuda>=12.8 brand=tesla,driver<571", f.sh(sb, `echo "$NVIDIA_VISIBLE_DEVICES $NVIDIA_REQUIRE_CUDA"`))

	f.sh(sb, `echo 'PATH=$HOME/venv/bin:$PATH' >.profile; rm -rf /tmp/*`)
	assert.Contains(t, f.sh(f.again(sb), "echo $PATH"), "/home/dev/venv/bin:/opt/conda/bin", "the user's own PATH comes first")
}

func (f *fixture) again(sb *gpudev.Sandbox) *gpudev.Sandbox {
	f.t.Helper()
	other, err := newClient(f.t, f.config, f.stateDir, nil).Get(f.t.Context(), sb.ID())
	require.NoError(f.t, err)
	return other
}

func TestAnImageWithoutSSHDGetsIt(t *testing.T) {
	t.Parallel()
	f := onRig(t)
	sb := f.reserve(gpudev.Spec{Image: "localhost/installer:1"})
	assert.Equal(t, "ok", f.sh(sb, "echo ok"))
}

func TestABadImageFailsAndLeavesNothing(t *testing.T) {
	t.Parallel()
	f := onRig(t)
	registry := httptest.NewServer(http.NotFoundHandler())
	defer registry.Close()
	for image, says := range map[string]string{
		"localhost/bare:1": "add openssh-server",
		strings.Replace(registry.URL, "http://127.0.0.1", "localhost", 1) + "/absent:1": "not found",
	} {
		_, err := f.Reserve(t.Context(), gpudev.Spec{GPU: testGPU, Image: image, ReadyTimeout: patience})
		require.ErrorIs(t, err, gpudev.ErrFailed, image)
		require.ErrorContains(t, err, says)
		assert.Empty(t, f.podNames())
	}
	_, err := f.Reserve(t.Context(), gpudev.Spec{GPU: testGPU, Image: "Not/A:Name:"})
	require.ErrorIs(t, err, gpudev.ErrInvalid)
	require.ErrorContains(t, err, "Spec.Image")
	assert.Empty(t, f.podNames())
}

func TestASlowPullIsReported(t *testing.T) {
	t.Parallel()
	f := onRig(t)
	answer := make(chan struct{})
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-answer:
		case <-t.Context().Done():
		}
		http.NotFound(w, r)
	}))
	t.Cleanup(registry.Close)
	sb := f.reserve(gpudev.Spec{Image: strings.Replace(registry.URL, "http://127.0.0.1", "localhost", 1) + "/slow:1", NoWait: true})
	f.awaitEvent("Pulling image")
	close(answer)
	require.ErrorIs(t, f.awaitEnd(sb), gpudev.ErrFailed)
}

func TestJobsSurviveTheLossOfSSHD(t *testing.T) {
	t.Parallel()
	f := onRig(t)
	sb := f.reserve(gpudev.Spec{})
	job, err := sb.Shell(t.Context(), "sleep 2; killall -9 sshd; sleep 1; echo alive").Spawn()
	require.NoError(t, err)
	var out bytes.Buffer
	require.NoError(t, job.Follow(t.Context(), &out, nil))
	assert.Equal(t, "alive\n", out.String())
}

func TestASecondStartOfTheContainerEndsAtOnce(t *testing.T) {
	t.Parallel()
	f := onRig(t)
	assert.Equal(t, "restarted", f.sh(f.reserve(gpudev.Spec{}), "sh /gpudev/boot.sh /tmp/again 2223"))
}

func TestARestrictedNamespaceNeedsRunAsUser(t *testing.T) {
	root := onRig(t)
	root.admin("", "label", "namespace", "gpudev", "pod-security.kubernetes.io/enforce=restricted")
	t.Cleanup(func() { root.admin("", "label", "namespace", "gpudev", "pod-security.kubernetes.io/enforce-") })
	_, err := root.Reserve(t.Context(), gpudev.Spec{GPU: testGPU})
	require.ErrorIs(t, err, gpudev.ErrInvalid)
	require.ErrorContains(t, err, "RunAsUser")

	f := onRig(t, func(c *kube.Config) { c.RunAsUser = 1234 })
	source, clone := f.disk("source"), f.disk("clone")
	sb := f.reserve(gpudev.Spec{Disk: source})
	assert.Equal(t, "1234\nfrom the image", f.sh(sb, "umask 077; echo mine >file; id -u; conda"))
	terminal := sb.Shell(t.Context(), "test -t 1")
	terminal.TTY = true
	require.NoError(t, terminal.Run())
	_, err = f.CloneDisk(t.Context(), source, clone)
	require.NoError(t, err)
	assert.Equal(t, "mine", f.sh(f.reserve(gpudev.Spec{Disk: clone}), "cat file"))
}

func TestExtendMovesThePodsOwnDeadlineUpToTheHardCap(t *testing.T) {
	t.Parallel()
	f := onCluster(t, func(c *kube.Config) { c.MaxDuration = 2 * time.Hour })
	sb := f.reserve(gpudev.Spec{Duration: time.Hour})
	pod := f.pod(sb)
	assert.EqualValues(t, 7200, *pod.Spec.ActiveDeadlineSeconds)
	assert.WithinDuration(t, pod.Status.StartTime.Add(time.Hour), sb.Info().ExpiresAt, 0)

	require.NoError(t, sb.Extend(t.Context(), 45*time.Minute))
	err := sb.Extend(t.Context(), 30*time.Minute)
	require.ErrorIs(t, err, gpudev.ErrInvalid)
	require.ErrorContains(t, err, "MaxDuration")
	assert.WithinDuration(t, pod.Status.StartTime.Add(105*time.Minute), sb.Info().ExpiresAt, 0)
	var deadline int64
	require.NoError(t, json.Unmarshal([]byte(f.sh(sb, "cat /tmp/gpudev-*/deadline")), &deadline))
	assert.Equal(t, sb.Info().ExpiresAt.Unix(), deadline)
}

func TestMaxSpendBecomesTheHardCap(t *testing.T) {
	t.Parallel()
	f := onCluster(t)
	sb := f.reserve(gpudev.Spec{MaxSpend: 3.6, Duration: 10 * time.Minute, NoWait: true})
	assert.EqualValues(t, 3600-10, *f.pod(sb).Spec.ActiveDeadlineSeconds, "an hour's worth, less the time to shut down")
}
