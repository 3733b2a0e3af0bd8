// Package gpudevtest is a fake GPU cloud for testing programs that use gpudev.
//
// It has every GPU in [gpudev.Catalog], with prices, a queue and disks. Its
// sandboxes are processes on this computer, so commands and transfers really
// run, without a GPU. A sandbox that is left live fails the test.
//
// Cancel, Client.Close and the end of a context of your own all count as a
// release. The end of t.Context() does not, since your program's context would
// have lived on.
//
// [gpudev.Info] shows the GPUs and image that were asked for, but commands use
// this computer's programs, and their CUDA_VISIBLE_DEVICES is empty unless a
// sweep's TrialGPUs fills it. /home/dev works in commands only where Linux
// namespaces do, so use relative paths in tests for macOS or Docker.
//
// Time is real. To reach a spend limit quickly, set a high price: at $3,600 an
// hour, a dollar lasts a second.
package gpudevtest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/base/tree"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
	"github.com/gpudev-go/gpudev/internal/provider/local"
	"github.com/gpudev-go/gpudev/internal/ssh/sshserver"
)

const (
	providerName = "gpudevtest"
	defaultPrice = 1 // dollars for a GPU-hour
	// releaseGrace is the time for a release to begin, after a context has ended.
	releaseGrace = 2 * time.Second
)

// Cloud is a fake cloud. Its methods may be called from any goroutine until
// the test ends, and report a bad argument by failing the test.
type Cloud struct {
	t       testing.TB
	backend *local.Cloud
	client  *gpudev.Client
	// observer still works after the code under test has closed client.
	observer *gpudev.Client

	mu            sync.Mutex
	prices        map[string]money.Micros
	step, minimum time.Duration
}

// New starts a cloud in which every GPU is in stock and costs $1 an hour,
// billed by the second. It touches neither the network nor the user's keys and
// state folder. On systems other than Linux and macOS it skips the test.
//
// When the test ends, each sandbox that is still live fails it, and everything
// is removed. The end of t.Context() does not count as a release.
func New(t testing.TB) *Cloud {
	t.Helper()
	if !local.Supported {
		t.Skip("gpudevtest needs Linux or macOS")
	}
	// Not t.TempDir, which cannot remove the read-only folders that commands make.
	dir, err := os.MkdirTemp("", "gpudevtest-")
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		t.Fatalf("gpudevtest: %v", err)
	}
	c := &Cloud{t: t, prices: map[string]money.Micros{}}
	c.backend = &local.Cloud{Dir: filepath.Join(dir, "cloud"), Rate: c.rate, Outlive: t.Context().Done()}
	t.Cleanup(func() {
		t.Helper()
		if c.observer != nil {
			c.reportLeaks()
		}
		c.check(c.client.Close())
		c.check(c.observer.Close())
		c.check(tree.Remove(dir))
	})
	if err := c.connect(filepath.Join(dir, "state")); err != nil {
		t.Fatalf("gpudevtest: %v", err)
	}
	return c
}

func (c *Cloud) connect(stateDir string) error {
	_, key, err := sshserver.NewKey()
	if err != nil {
		return err
	}
	config := gpudev.Config{Providers: []gpudev.Provider{c.Provider()}, StateDir: stateDir, Signers: []ssh.Signer{key}}
	if c.client, err = gpudev.New(config); err != nil {
		return err
	}
	c.observer, err = gpudev.New(config)
	return err
}

// Client returns the cloud's client, the same one each time. It is closed when the test ends.
func (c *Cloud) Client() *gpudev.Client { return c.client }

// Provider returns the cloud for a [gpudev.Config] of your own, under the name
// "gpudevtest". Give that Config a temporary StateDir, and close its client.
// Such a client reads your SSH keys, unless you set Signers.
func (c *Cloud) Provider() gpudev.Provider {
	return gpudev.Provider(provider.NewHandle(providerName, func(env provider.Env) (provider.Driver, error) {
		return local.Open(local.Config{Cloud: c.backend}, env)
	}))
}

// Live returns the sandboxes that are queued or running, of any client, oldest first.
func (c *Cloud) Live() []gpudev.Info {
	c.t.Helper()
	var live []gpudev.Info
	for _, sb := range c.live() {
		live = append(live, sb.Info())
	}
	return live
}

func (c *Cloud) live() []*gpudev.Sandbox {
	c.t.Helper()
	live, err := c.observer.List(context.Background())
	c.check(err)
	return live
}

// Preempt takes a sandbox back, as a cloud does a spot machine, and returns
// once its processes are gone. Calls on it then return [gpudev.ErrPreempted].
// Its disk is kept. It does nothing to a sandbox of [Cloud.Client] that has ended.
func (c *Cloud) Preempt(id string) {
	c.t.Helper()
	c.inject(c.backend.Preempt, id)
}

// DropConnections cuts a sandbox's connections. Commands in progress return
// [gpudev.ErrConnectionLost], jobs run on, and the next call connects again.
// It does nothing to a sandbox of [Cloud.Client] that has ended.
func (c *Cloud) DropConnections(id string) {
	c.t.Helper()
	c.inject(c.backend.DropConnections, id)
}

func (c *Cloud) inject(fault func(id string) error, id string) {
	c.t.Helper()
	if err := fault(id); err != nil {
		if sb, unknown := c.observer.Get(context.Background(), id); unknown != nil || sb.ID() != id {
			c.check(err)
		}
	}
}

// SetCapacity sets how many GPUs of a type the cloud has, or how many machines
// of a CPU type. Requests that do not fit queue in order of arrival, until
// others end or the capacity is raised. Lowering it ends no sandbox.
func (c *Cloud) SetCapacity(gpu string, n int) {
	c.t.Helper()
	name, known := c.lookUp("SetCapacity", gpu)
	if n < 0 {
		c.check(fmt.Errorf("SetCapacity: %d is negative", n))
	} else if known {
		c.check(c.backend.SetCapacity(name, n))
	}
}

// SetPrice sets the hourly price of one GPU of a type, or of one machine of a
// CPU type, for sandboxes that are reserved from now on.
func (c *Cloud) SetPrice(gpu string, hourly gpudev.USD) {
	c.t.Helper()
	name, known := c.lookUp("SetPrice", gpu)
	if dollars := float64(hourly); !money.Valid(dollars) {
		c.check(fmt.Errorf("SetPrice: %v is no price", dollars))
	} else if known {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.prices[name] = money.FromDollars(dollars)
	}
}

// SetBilling makes the cloud round each sandbox's time up to a multiple of
// step, and charge for at least minimum, from the next reservation on. A step
// of 0 means a second.
func (c *Cloud) SetBilling(step, minimum time.Duration) {
	c.t.Helper()
	if step < 0 || minimum < 0 {
		c.check(fmt.Errorf("SetBilling: the step (%v) or the minimum (%v) is negative", step, minimum))
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.step, c.minimum = step, minimum
}

func (c *Cloud) rate(gpu string) money.Rate {
	c.mu.Lock()
	defer c.mu.Unlock()
	price, set := c.prices[gpu]
	if !set {
		price = money.FromDollars(defaultPrice)
	}
	return money.Rate{Hourly: price, Step: c.step, Minimum: c.minimum}
}

func (c *Cloud) lookUp(call, gpu string) (name string, known bool) {
	c.t.Helper()
	found, known := catalog.Lookup(gpu)
	if !known {
		c.check(fmt.Errorf("%s: there is no GPU %q; %s", call, gpu, catalog.Advice(gpu)))
	}
	return found.Name, known
}

func (c *Cloud) reportLeaks() {
	c.t.Helper()
	leaked := func(info gpudev.Info) bool { return info.EndReason == "" }
	for start := time.Now(); slices.ContainsFunc(c.Live(), leaked) && time.Since(start) < releaseGrace; {
		time.Sleep(20 * time.Millisecond)
	}
	for _, sb := range c.live() {
		if info := sb.Info(); leaked(info) {
			c.t.Errorf("gpudevtest: sandbox %s (%s, name %q) was left %s; a real cloud would go on billing. Call Cancel.",
				info.ID, info.GPU, info.Name, info.Status)
		}
		c.check(sb.Cancel())
	}
}

func (c *Cloud) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Errorf("gpudevtest: %v", err)
	}
}
