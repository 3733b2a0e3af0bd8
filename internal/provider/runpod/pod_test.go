package runpod_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest/user"
	"github.com/gpudev-go/gpudev/internal/provider/runpod"
	"github.com/gpudev-go/gpudev/internal/provider/runpod/runpodtest"
)

type behaviour = runpodtest.Behaviour

func start(t *testing.T, changes ...func(*behaviour)) (*runpodtest.Cloud, *user.User) {
	t.Parallel()
	cloud := runpodtest.New(t)
	for _, change := range changes {
		cloud.Set(change)
	}
	return cloud, user.New(t, cloud.Server, cloud.Provider())
}

func TestCommandsGetTheImagesVariablesButNoKey(t *testing.T) {
	cloud, u := start(t)
	sb := u.Must(gpudev.Spec{GPU: "h100", GPUCount: 2})
	assert.Equal(t, "12.8.1 /root /root", u.Output(sb, `echo $CUDA_VERSION $HOME $(readlink /home/dev)`))
	visible := u.Output(sb, `env; cat /proc/[0-9]*/cmdline /tmp/gpudev-*/end.sh 2>/dev/null; :`)
	assert.Contains(t, visible, "gpudev-watch")
	for _, secret := range cloud.Secrets() {
		assert.NotContains(t, visible, secret)
	}
	assert.Equal(t, 2, sb.Info().GPUCount)
	log, err := sb.BootLog(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "Pod started\n", log)
	assert.ErrorIs(t, sb.Extend(t.Context(), time.Hour), errors.ErrUnsupported)
}

func TestImageWithoutRunPodsScriptIsGivenAnSSHServer(t *testing.T) {
	cloud, u := start(t)
	sb := u.Must(gpudev.Spec{GPU: "MI300X", Image: "rocm/pytorch:latest"})
	user.Eventually(t, "sshd is started", func() bool {
		log, _ := sb.BootLog(t.Context())
		return strings.Contains(log, "sshd started")
	})
	request := cloud.Calls(runpodtest.CreatePod)[0].Body
	assert.Contains(t, request, `"entrypoint":["/bin/sh","-c"]`)
	assert.NotContains(t, request, "minCudaVersion")
}

func TestQuoteCountsTheStorageAndTakesTheCheaperForm(t *testing.T) {
	cloud, u := start(t)
	quote, err := u.Quote(t.Context(), gpudev.Spec{GPU: "A100-80GB", GPUCount: 2, Disk: "new"})
	require.NoError(t, err)
	assert.InDelta(t, 2*1.39+(50*0.10+100*0.07)/720, float64(quote.HourlyPrice), 1e-5)
	assert.Equal(t, "EU-RO-1", quote.Offer.Location)
	assert.Empty(t, cloud.Volumes())

	offers, err := u.Availability(t.Context())
	require.NoError(t, err)
	stock := map[string]bool{}
	for _, offer := range offers {
		stock[offer.GPU] = offer.Available > 0
	}
	assert.Equal(t, map[string]bool{"H100-SXM": true, "A100-80GB": true, "RTX-4090": true, "L4": true, "MI300X": true, "B200": false}, stock)
}

func TestWhatRunPodLacksIsRefusedBeforeAnyCall(t *testing.T) {
	cloud, u := start(t)
	for _, spec := range []gpudev.Spec{{Spot: true}, {Ref: "main"}, {Jupyter: true}} {
		assert.ErrorIs(t, u.Refusal(spec), errors.ErrUnsupported, "%+v", spec)
	}
	assert.Empty(t, cloud.Calls(""))
}

func TestFailedReservationSaysWhyAndLeavesNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change func(*behaviour)
		want   error
		says   string
	}{
		"stale stock": {func(b *behaviour) { b.Full = b.GPUs[0].Centers }, gpudev.ErrNoCapacity, "no longer any instances"},
		"no stock":    {func(b *behaviour) { b.GPUs = nil }, gpudev.ErrNoCapacity, "1× RTX-4090"},
		"no credit":   {func(b *behaviour) { b.NoCredit = true }, gpudev.ErrNoCredit, "add credit"},
		"price rose":  {func(b *behaviour) { b.Surcharge = 0.10 }, gpudev.ErrNoCapacity, "$0.79"},
		"wrong pod":   {func(b *behaviour) { b.WrongPod = true }, gpudev.ErrFailed, "somebody else's"},
		"no pod key":  {func(b *behaviour) { b.NoPodKey = true }, gpudev.ErrFailed, "no key of its own"},
	} {
		t.Run(name, func(t *testing.T) {
			cloud, u := start(t, c.change)
			err := u.Refusal(gpudev.Spec{})
			assert.ErrorIs(t, err, c.want)
			assert.ErrorContains(t, err, c.says)
			assert.Empty(t, cloud.Existing())
		})
	}
}

func TestRefusalEverywhereBlamesTheRequestAndNotTheKey(t *testing.T) {
	cloud, u := start(t)
	cloud.Answer(runpodtest.CreatePod, cloudtest.Response{Status: http.StatusBadRequest, Body: cloudtest.Object{"detail": "disk is too large"}})
	err := u.Refusal(gpudev.Spec{})
	assert.ErrorContains(t, err, "disk is too large")
	assert.ErrorIs(t, err, gpudev.ErrInvalid)
	assert.Len(t, cloud.Calls(runpodtest.CreatePod), 3, "one for each data centre")

	cloud.Answer(runpodtest.CreatePod, cloudtest.Response{Status: http.StatusForbidden, Body: "error code: 1010"})
	assert.NotErrorIs(t, u.Refusal(gpudev.Spec{}), gpudev.ErrAuth)
}

func TestPodOfALostReplyIsFoundOnALaterPageAndUsed(t *testing.T) {
	cloud, u := start(t, func(b *behaviour) { b.ListingLag = 500 * time.Millisecond })
	for i := range 7 {
		cloud.AddForeignPod(fmt.Sprint("notebook-", i), "")
	}
	cloud.FailOnce(runpodtest.CreatePod, cloudtest.DoneButLost)
	sb := u.Must(gpudev.Spec{})
	assert.Len(t, cloud.Calls(runpodtest.CreatePod), 1)
	listed, err := user.New(t, cloud.Server, cloud.Provider()).List(t.Context())
	require.NoError(t, err)
	require.Len(t, listed, 1)
	assert.Equal(t, sb.ID(), listed[0].ID())
}

func TestPodThatShowsOnlyAfterTheSearchIsStillEnded(t *testing.T) {
	t.Parallel()
	cloud := runpodtest.New(t)
	settings := cloud.Settings()
	settings.Timing.Settle, settings.Timing.Grace = time.Millisecond, time.Hour
	cloud.Set(func(b *behaviour) { b.ListingLag = 3 * time.Second })
	cloud.FailOnce(runpodtest.CreatePod, cloudtest.DoneButError)
	err := user.New(t, cloud.Server, runpod.New(runpod.Config{Settings: settings})).Refusal(gpudev.Spec{})
	assert.ErrorContains(t, err, "not repeated")
	assert.NotErrorIs(t, err, gpudev.ErrUnconfirmed)
	assert.Empty(t, cloud.Existing())
}

func TestReplyWithoutItsListIsAnError(t *testing.T) {
	cloud, u := start(t)
	for _, body := range []cloudtest.Object{{}, {"pods": nil}, {"pods": []int{}, "pagination": cloudtest.Object{"hasNextPage": true}}} {
		cloud.Answer(runpodtest.ListPods, cloudtest.OK(body))
		_, err := u.List(t.Context())
		assert.ErrorContains(t, err, "lacks", "%v", body)
	}
}

func TestPodEndsItselfAtItsDeadlineEvenAfterARestart(t *testing.T) {
	t.Parallel()
	for _, mayDelete := range []bool{false, true} {
		t.Run(fmt.Sprint("its key may delete: ", mayDelete), func(t *testing.T) {
			cloud, u := start(t, func(b *behaviour) { b.PodKeyDeletes = mayDelete })
			id, _ := u.Abandon(gpudev.Spec{Duration: user.ShortDuration}, "true")
			cloud.Restart(id)
			user.Eventually(t, "the bill stops", func() bool { return len(cloud.Billing()) == 0 })
			assert.Equal(t, mayDelete, len(cloud.Existing()) == 0)

			reaped, err := u.Again(cloud.Provider()).Reap(t.Context())
			require.NoError(t, err)
			require.Len(t, reaped, 1)
			assert.Equal(t, gpudev.StatusExpired, reaped[0].Status)
			assert.Empty(t, cloud.Existing())
		})
	}
}

func TestAbsenceAtAnotherAddressIsNoProof(t *testing.T) {
	cloud, u := start(t)
	id, _ := u.Abandon(gpudev.Spec{}, "true")
	other := runpodtest.New(t)
	_, err := u.Again(other.Provider()).Get(t.Context(), id)
	assert.ErrorContains(t, err, cloud.URL)
	assert.Empty(t, other.Calls(runpodtest.DeletePod))

	sb, err := u.Again(cloud.Provider()).Get(t.Context(), id)
	require.NoError(t, err)
	assert.Equal(t, gpudev.StatusActive, sb.Info().Status)
}

func TestStandInRefusesWhatRunPodDoes(t *testing.T) {
	cloud, _ := start(t)
	for body, want := range map[string]int{
		`{"name": "a", "image": "b", "gpu": {"id": "NVIDIA L4"}}`:                               http.StatusBadRequest,
		`{"name": "a", "image": "b", "gpu": {"id": "NVIDIA L4", "count": 1}, "stopAfter": "c"}`: http.StatusUnprocessableEntity,
	} {
		status, _ := cloud.Raw(http.MethodPost, "/v2/pods", "Bearer "+cloud.Key, body)
		assert.Equal(t, want, status, body)
	}
}
