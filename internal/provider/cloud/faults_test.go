package cloud_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest/user"
	"github.com/gpudev-go/gpudev/internal/provider/hotaisle"
	"github.com/gpudev-go/gpudev/internal/provider/hotaisle/hotaisletest"
	"github.com/gpudev-go/gpudev/internal/provider/runpod"
	"github.com/gpudev-go/gpudev/internal/provider/runpod/runpodtest"
	"github.com/gpudev-go/gpudev/internal/provider/vastai"
	"github.com/gpudev-go/gpudev/internal/provider/vastai/vastaitest"
	"github.com/gpudev-go/gpudev/internal/ssh/sshserver"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

const (
	ownerRole = "GPUDEV_TEST_CLOUD_OWNER"
	// killed is a fault too: the call takes effect, and its caller dies before the reply.
	killed = cloudtest.Fault("owner killed")
	// lag keeps a new machine out of sight for a while, so that a hasty "gone" leaves it billing.
	lag = 400 * time.Millisecond
)

var faults = []cloudtest.Fault{
	cloudtest.Timeout, cloudtest.DoneButTimeout, cloudtest.DoneButLost, cloudtest.TooManyRequests, cloudtest.ServerError, cloudtest.DoneButError, killed,
}

type standIn struct {
	*cloudtest.Server
	create   string
	billing  func() []string
	hotAisle *hotaisletest.Cloud
}

var vendors = map[string]struct {
	spec  gpudev.Spec
	start func(*testing.T) standIn
	open  func(cloud.Settings) provider.Handle
}{
	runpod.Name: {gpudev.Spec{Disk: "work"}, func(t *testing.T) standIn {
		c := runpodtest.New(t)
		c.Set(func(b *runpodtest.Behaviour) { b.ListingLag = lag })
		return standIn{Server: c.Server, create: runpodtest.CreatePod, billing: c.Existing}
	}, func(s cloud.Settings) provider.Handle { return runpod.New(runpod.Config{Settings: s}) }},
	vastai.Name: {gpudev.Spec{Spot: true}, func(t *testing.T) standIn {
		c := vastaitest.New(t)
		c.Set(func(b *vastaitest.Behaviour) { b.ListingLag = lag })
		return standIn{Server: c.Server, create: vastaitest.Create, billing: c.Billing}
	}, func(s cloud.Settings) provider.Handle { return vastai.New(vastai.Config{Settings: s}) }},
	hotaisle.Name: {gpudev.Spec{}, func(t *testing.T) standIn {
		c := hotaisletest.New(t)
		c.Set(func(b *hotaisletest.Behaviour) { b.Provisioning = lag })
		c.AddTeammateVM()
		return standIn{Server: c.Server, create: hotaisletest.Create, billing: c.Billing, hotAisle: c}
	}, func(s cloud.Settings) provider.Handle {
		return hotaisle.New(hotaisle.Config{Settings: s, Team: hotaisletest.Team, KeyOnMachine: true})
	}},
}

// settingsFor leaves room for a loaded machine, where a short limit would add faults that no trial planned.
func settingsFor(fault cloudtest.Fault, url, key string) cloud.Settings {
	timing := cloudtest.Quick
	timing.Settle, timing.Grace = 20*time.Second, 20*time.Second
	if fault == cloudtest.Timeout || fault == cloudtest.DoneButTimeout {
		timing.Call, timing.Slow = 5*time.Second, 15*time.Second
	}
	return cloud.Settings{APIKey: key, BaseURL: url, Timing: timing}
}

func TestMain(m *testing.M) {
	if vendor := os.Getenv(ownerRole); vendor != "" {
		if err := own(vendor, os.Args[1], settingsFor(cloudtest.Fault(os.Args[3]), os.Args[2], os.Getenv("KEY"))); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		return
	}
	testkit.Parallel(4)
	os.Exit(testkit.Isolated(m.Run))
}

// own is a user's whole program. It does not close its client, which would finish what Reap is to be tested on.
func own(vendor, stateDir string, settings cloud.Settings) error {
	_, signer, err := sshserver.NewKey()
	if err != nil {
		return err
	}
	client, err := gpudev.New(gpudev.Config{
		Providers: []gpudev.Provider{gpudev.Provider(vendors[vendor].open(settings))}, StateDir: stateDir, Signers: []ssh.Signer{signer},
	})
	if err != nil {
		return err
	}
	sb, err := client.Reserve(context.Background(), vendors[vendor].spec)
	if err != nil {
		return err
	}
	return sb.Cancel()
}

// site names a call: the first of a route, before or after the first delete.
type site struct {
	route  string
	ending bool
}

type trial struct {
	standIn
	vendor, stateDir string
	owner            *exec.Cmd
	struck           atomic.Bool

	mu     sync.Mutex
	sites  []site
	ending bool
}

// start runs an owner, and strikes the call at a site.
func start(t *testing.T, vendor string, at site, fault cloudtest.Fault) *trial {
	r := &trial{standIn: vendors[vendor].start(t), vendor: vendor, stateDir: t.TempDir()}
	ctx, kill := context.WithCancel(t.Context())
	t.Cleanup(kill)
	r.Inject(func(call cloudtest.Call) cloudtest.Fault {
		if r.visit(call.Route) != at || r.struck.Swap(true) {
			return cloudtest.None
		}
		// At Hot Aisle an owner would spend half a minute on an end that no call can confirm.
		if unknowable := r.hotAisle != nil && at.route == r.create && takesEffect(fault); unknowable && fault != killed {
			time.AfterFunc(5*time.Second, kill)
		}
		if fault == killed {
			kill()
			return cloudtest.DoneButTimeout
		}
		return fault
	})
	program, err := os.Executable()
	require.NoError(t, err)
	r.owner = exec.CommandContext(ctx, program, r.stateDir, r.URL, string(fault))
	r.owner.Env = []string{ownerRole + "=" + vendor, "KEY=" + r.Key, "HOME=" + t.TempDir(), "GORACE=atexit_sleep_ms=0"}
	return r
}

func takesEffect(fault cloudtest.Fault) bool {
	return !slices.Contains([]cloudtest.Fault{cloudtest.Timeout, cloudtest.TooManyRequests, cloudtest.ServerError}, fault)
}

func (r *trial) visit(route string) site {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ending = r.ending || strings.HasPrefix(route, http.MethodDelete)
	here := site{route, r.ending}
	if !slices.Contains(r.sites, here) {
		r.sites = append(r.sites, here)
	}
	return here
}

func TestNoFaultAtAnyCallLeavesAMachineBillingAfterReap(t *testing.T) {
	t.Parallel()
	var all sync.WaitGroup
	defer all.Wait()
	// The trials mostly sleep, so more run at once than t.Parallel would allow.
	slots := make(chan struct{}, 32)
	for vendor := range vendors {
		clean := start(t, vendor, site{}, cloudtest.None)
		output, err := clean.owner.CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Contains(t, clean.sites, site{route: clean.create})
		for _, at := range clean.sites {
			for _, fault := range faults {
				slots <- struct{}{}
				all.Go(func() {
					defer func() { <-slots }()
					t.Run(fmt.Sprintf("%s %s ending=%t: %s", vendor, at.route, at.ending, fault), func(t *testing.T) {
						start(t, vendor, at, fault).check(t, at, fault)
					})
				})
			}
		}
	}
}

func (r *trial) check(t *testing.T, at site, fault cloudtest.Fault) {
	output, ownerErr := r.owner.CombinedOutput()
	t.Logf("the owner ended with %v: %s", ownerErr, output)
	assert.NotContains(t, string(output), r.Key)
	assert.NotContains(t, string(output), "DATA RACE")
	if !r.struck.Load() {
		// Whether a poll falls within the release depends on timing.
		assert.True(t, at.ending && strings.HasPrefix(at.route, http.MethodGet), "the call was never made")
		t.Log("this owner did without the call")
	}
	if fault != cloudtest.TooManyRequests {
		assert.LessOrEqual(t, len(r.Calls(r.create)), 1, "a create was repeated")
	}
	if ownerErr == nil {
		assert.Empty(t, r.billing(), "Cancel returned nil")
	}

	reaper := user.In(t, r.Server, vendors[r.vendor].open(settingsFor(cloudtest.None, r.URL, r.Key)), r.stateDir)
	if r.hotAisle != nil && at.route == r.create && takesEffect(fault) {
		r.checkReport(t, reaper)
	}
	_, err := reaper.Reap(t.Context())
	require.NoError(t, err)
	assert.Empty(t, r.billing())
	if r.hotAisle != nil {
		assert.Len(t, r.hotAisle.VMs(), 1, "the teammate's VM")
		assert.Empty(t, r.hotAisle.APIKeys())
	}
}

// checkReport expects Reap to name the VM that nobody can vouch for and to leave it, and then deletes it as the user would.
func (r *trial) checkReport(t *testing.T, reaper *user.User) {
	vms := r.hotAisle.VMs()
	require.Len(t, vms, 2)
	teammates, ours := vms[0], vms[1]
	var err error
	user.Eventually(t, "Reap names the VM", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		_, err = reaper.Reap(ctx)
		return !errors.Is(err, gpudev.ErrUnconfirmed) || strings.Contains(err.Error(), ours.Deployment)
	})
	require.ErrorIs(t, err, gpudev.ErrUnconfirmed)
	assert.ErrorContains(t, err, ours.Name)
	assert.ErrorContains(t, err, "delete it if it is yours")
	assert.NotContains(t, err.Error(), teammates.Deployment)
	assert.Empty(t, r.Calls(hotaisletest.Delete))
	r.hotAisle.DeleteInConsole(ours.Deployment)
}
