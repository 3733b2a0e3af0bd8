package hotaisle_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest/user"
	"github.com/gpudev-go/gpudev/internal/provider/hotaisle"
	"github.com/gpudev-go/gpudev/internal/provider/hotaisle/hotaisletest"
)

type behaviour = hotaisletest.Behaviour

func start(t *testing.T, keyOnMachine bool, changes ...func(*behaviour)) (*hotaisletest.Cloud, *user.User) {
	t.Parallel()
	cloud := hotaisletest.New(t)
	for _, change := range changes {
		cloud.Set(change)
	}
	return cloud, user.New(t, cloud.Server, cloud.Provider(keyOnMachine))
}

func TestNothingIsRentedUntilTheUserSaysWhatEndsIt(t *testing.T) {
	cloud, _ := start(t, false)
	err := user.New(t, cloud.Server, hotaisle.New(hotaisle.Config{Settings: cloud.Settings()})).Refusal(gpudev.Spec{})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "HotAisleConfig.KeyOnMachine")
	assert.ErrorContains(t, err, "HotAisleConfig.NoWatchdog")
	assert.Empty(t, cloud.Calls(""))
}

func TestWithNoWatchdogTheClientKeepsTheDeadlineAndSaysSo(t *testing.T) {
	cloud, u := start(t, false)
	sb := u.Must(gpudev.Spec{Duration: user.ShortDuration})
	assert.Equal(t, "/home/hotaisle", u.Output(sb, "readlink /home/dev"))
	assert.ErrorIs(t, sb.Detach(), errors.ErrUnsupported)
	user.Eventually(t, "the VM is deleted", func() bool { return len(cloud.Billing()) == 0 })
	assert.ErrorIs(t, sb.Err(), gpudev.ErrExpired)
	assert.Contains(t, u.Told(), "cannot end itself")
	assert.Empty(t, cloud.Calls(hotaisletest.MintKey))
}

func TestWhatHotAisleLacksIsRefusedBeforeAnyCall(t *testing.T) {
	cloud, u := start(t, false)
	for _, spec := range []gpudev.Spec{{Detach: true}, {MaxSpend: 5}, {Spot: true}, {Disk: "work"}, {GPUCount: 8}, {Image: "ubuntu:24.04"}} {
		assert.ErrorIs(t, u.Refusal(spec), errors.ErrUnsupported, "%+v", spec)
	}
	assert.Empty(t, cloud.Calls(""))
}

func TestWithAKeyOfItsOwnTheVMDeletesItself(t *testing.T) {
	cloud, u := start(t, true, func(b *behaviour) { b.Scheme = "Bearer" })
	_, kept := u.Abandon(gpudev.Spec{Duration: user.ShortDuration}, "cat /var/tmp/gpudev-*/header")
	assert.NotContains(t, kept, cloud.Key)
	keys := cloud.APIKeys()
	require.Len(t, keys, 1)
	assert.Equal(t, "user", keys[0].UserRole)
	require.Len(t, keys[0].Teams, 1)
	assert.Equal(t, []string{"operator"}, keys[0].Teams[0].Roles)

	user.Eventually(t, "the VM is deleted", func() bool { return len(cloud.Billing()) == 0 })
	assert.Empty(t, cloud.Calls(hotaisletest.Delete))
	_, err := u.Again(cloud.Provider(false)).Reap(t.Context())
	require.NoError(t, err)
	assert.Empty(t, cloud.APIKeys())
}

func TestVMThatCannotBeGivenItsKeyIsDeleted(t *testing.T) {
	cloud, u := start(t, true)
	require.NoError(t, u.Must(gpudev.Spec{}).Cancel())
	// The SSH key is known by now, so only the API key is refused.
	cloud.Set(func(b *behaviour) { b.NotOwner = true })
	assert.ErrorContains(t, u.Refusal(gpudev.Spec{}), "KeyOnMachine takes the user role owner")
	assert.Empty(t, cloud.Billing())
}

func TestVMWhoseKeyDoesNotWorkIsDeleted(t *testing.T) {
	cloud, u := start(t, true, func(b *behaviour) { b.DeadKeys = true })
	err := u.Refusal(gpudev.Spec{Detach: true})
	assert.ErrorIs(t, err, gpudev.ErrFailed)
	assert.ErrorContains(t, err, "could not end itself")
	assert.Empty(t, cloud.Billing())
	assert.Empty(t, cloud.APIKeys())
}

func TestVMThatNeverStartsIsReplaced(t *testing.T) {
	cloud, u := start(t, false, func(b *behaviour) { b.Duds = 1 })
	sb := u.Must(gpudev.Spec{ReadyTimeout: 2 * time.Minute})
	assert.Equal(t, []string{sb.ID()}, cloud.Billing())
	assert.Contains(t, u.Told(), "it had not started after 30.0s")
}

func TestPromiseThatAKeyCannotKeepIsRefused(t *testing.T) {
	cloud, u := start(t, true)
	assert.ErrorIs(t, u.Refusal(gpudev.Spec{GPUCount: 2, MaxSpend: 5}), gpudev.ErrSpendLimit)
	assert.ErrorIs(t, u.Refusal(gpudev.Spec{Detach: true, NoWait: true}), errors.ErrUnsupported)
	assert.Empty(t, cloud.Calls(hotaisletest.Create))
	quote, err := u.Quote(t.Context(), gpudev.Spec{MaxSpend: 3})
	require.NoError(t, err)
	assert.EqualValues(t, 2.99, quote.HourlyPrice)
	assert.Equal(t, 59*time.Minute, quote.Duration)
}

func TestRefusalsAreToldApart(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*behaviour)
		want   error
		says   string
	}{
		"VM limit":     {func(b *behaviour) { b.MaxVMs = 0 }, gpudev.ErrNoCapacity, "may have 0 VMs"},
		"sold out":     {func(b *behaviour) { b.SoldOut = true }, gpudev.ErrNoCapacity, "no matching"},
		"no credit":    {func(b *behaviour) { b.NoCredit = true }, gpudev.ErrNoCredit, "insufficient balance"},
		"no operator":  {func(b *behaviour) { b.Roles = []string{"user"} }, gpudev.ErrAuth, "operator role"},
		"no user role": {func(b *behaviour) { b.Roles, b.Teammate = []string{"operator"}, true }, gpudev.ErrAuth, "user role in team"},
		"no owner":     {func(b *behaviour) { b.NotOwner = true }, gpudev.ErrAuth, "ssh-ed25519"},
	} {
		t.Run(name, func(t *testing.T) {
			cloud, u := start(t, false, c.change)
			err := u.Refusal(gpudev.Spec{})
			assert.ErrorIs(t, err, c.want)
			assert.ErrorContains(t, err, c.says)
			assert.Empty(t, cloud.VMs())
		})
	}
}

func TestATeamsOwnerNeedsNoOperatorRole(t *testing.T) {
	cloud, u := start(t, false, func(b *behaviour) { b.Roles = []string{"owner", "user"} })
	sb := u.Must(gpudev.Spec{})
	assert.Equal(t, []string{sb.ID()}, cloud.Billing())
}

func TestUnknownTeamListsTheChoices(t *testing.T) {
	cloud, _ := start(t, false, func(b *behaviour) { b.OtherTeams = []string{"infra"} })
	err := user.New(t, cloud.Server, hotaisle.New(hotaisle.Config{Settings: cloud.Settings(), Team: "invited", NoWatchdog: true})).Refusal(gpudev.Spec{})
	assert.ErrorIs(t, err, gpudev.ErrInvalid)
	assert.ErrorContains(t, err, "research, infra")
}

func TestAbsenceFromAnotherTeamIsNoProof(t *testing.T) {
	cloud, u := start(t, true, func(b *behaviour) { b.OtherTeams = []string{"infra"} })
	id, _ := u.Abandon(gpudev.Spec{}, "true")
	_, err := u.Again(hotaisle.New(hotaisle.Config{Settings: cloud.Settings(), Team: "infra"})).Get(t.Context(), id)
	assert.ErrorContains(t, err, "team research")
}

func TestLateCancelSparesTheVMThatGotTheNameNext(t *testing.T) {
	cloud, u := start(t, true)
	u.Abandon(gpudev.Spec{}, "true")
	ours := cloud.VMs()[0]
	cloud.DeleteInConsole(ours.Deployment)
	next := cloud.AddTeammateVM()
	require.Equal(t, ours.Name, next.Name)
	reaped, err := u.Again(cloud.Provider(true)).Reap(t.Context())
	require.NoError(t, err)
	assert.Len(t, reaped, 1)
	assert.Equal(t, []hotaisletest.VM{next}, cloud.VMs())
}

func TestCreateIsSeenThroughWhenItsContextEnds(t *testing.T) {
	cloud, u := start(t, false, func(b *behaviour) { b.Provisioning = 300 * time.Millisecond })
	ctx, cancel := context.WithCancel(t.Context())
	cloud.Inject(func(call cloudtest.Call) cloudtest.Fault {
		if call.Route == hotaisletest.Create {
			cancel()
		}
		return cloudtest.None
	})
	_, err := u.Reserve(ctx, gpudev.Spec{})
	assert.ErrorIs(t, err, context.Canceled)
	assert.NotErrorIs(t, err, gpudev.ErrUnconfirmed)
	assert.Len(t, cloud.Calls(hotaisletest.Create), 1)
	assert.Empty(t, cloud.VMs())
}

func TestDoubtEndsWhenTheTeammateDescribesTheVM(t *testing.T) {
	cloud, u := start(t, false)
	appeared := make(chan hotaisletest.VM, 1)
	cloud.Inject(func(call cloudtest.Call) cloudtest.Fault {
		if call.Route != hotaisletest.Create {
			return cloudtest.None
		}
		appeared <- cloud.AddTeammateVM()
		return cloudtest.ServerError
	})
	failed := make(chan error, 1)
	go func() {
		_, err := u.Try(gpudev.Spec{})
		failed <- err
	}()
	theirs := <-appeared
	user.Eventually(t, "the VM is named", func() bool { return strings.Contains(u.Told(), "deployment "+theirs.Deployment) })
	cloud.Raw(http.MethodPatch, "/api/teams/research/virtual_machines/"+theirs.Deployment+"/", "Token "+cloud.Key, `{"description": "evals"}`)
	assert.ErrorContains(t, <-failed, "not repeated")
	_, err := u.Reap(t.Context())
	require.NoError(t, err)
	assert.Len(t, cloud.VMs(), 1)
}

func TestPoweredOffVMIsShownAsBillingUntilItIsCancelled(t *testing.T) {
	cloud, u := start(t, false)
	sb := u.Must(gpudev.Spec{GPUCount: 2})
	cloud.PowerOff(sb.ID())
	info, err := sb.Refresh(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, "stopped", info.Status)
	assert.Equal(t, []string{sb.ID()}, cloud.Billing())

	path := "/api/teams/research/virtual_machines/" + cloud.VMs()[0].Deployment
	status, _ := cloud.Raw(http.MethodDelete, path+"/", "Token "+cloud.Key, "")
	assert.Equal(t, http.StatusBadRequest, status, "without force")
	status, _ = cloud.Raw(http.MethodDelete, path, "Token "+cloud.Key, "")
	assert.Equal(t, 3, status/100, "without the slash")
	require.NoError(t, sb.Cancel())
	assert.Empty(t, cloud.Billing())
}

func TestROCmPyTorchIsInstalledAndFirstOnThePath(t *testing.T) {
	// This python3 makes an environment whose python notes what it is asked to do.
	const python = `mkdir -p "$3/bin" && printf '#!/bin/sh\necho "$*" >>~/asked\n' >"$3/bin/python" && chmod +x "$3/bin/python"`
	cloud, u := start(t, false, func(b *behaviour) { b.Programs = map[string]string{"python3": python} })
	sb := u.Must(gpudev.Spec{Image: gpudev.ImageROCmPyTorch})
	assert.Equal(t, "/home/hotaisle/.venv-rocm/bin/python", u.Output(sb, "command -v python"))
	assert.Contains(t, u.Output(sb, "cat asked"), "whl/rocm7.2 torch")
	require.NoError(t, sb.Cancel())

	cloud.Set(func(b *behaviour) { b.Programs = map[string]string{"python3": "exit 1"} })
	assert.ErrorContains(t, u.Refusal(gpudev.Spec{Image: gpudev.ImageROCmPyTorch}), "install PyTorch")
	assert.Empty(t, cloud.Billing())
}
