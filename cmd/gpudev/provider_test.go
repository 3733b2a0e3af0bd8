//go:build linux || darwin

package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/provider/osdc/osdctest"
	"github.com/gpudev-go/gpudev/internal/provider/vastai/vastaitest"
	"github.com/gpudev-go/gpudev/internal/testkit/machine"
)

func TestGPUListShowsOffersOrTypes(t *testing.T) {
	u := newUser(t)
	require.Subset(t, u.only("gpu", "list"), record{"gpu": "cpu", "provider": "local", "hourly_usd": 0.0})
	require.Regexp(t, `^GPU .*\ncpu +- +local +- +\$4.95/h`, u.ok("catalog", "--price", "local=4.95").stdout)
	require.Regexp(t, `\nH100-SXM +80 GB +989 +3350 +1.00 +NVIDIA`, u.ok("gpu", "catalog", "--types").stdout)
	require.Contains(t, u.records("catalog", "--types")[0], "aliases")
}

func TestWhoamiSaysWhatIsWrong(t *testing.T) {
	u := newUser(t)
	require.Regexp(t, `(?s)by default.*✓ local.*SSH keys:.*`+u.StateDir(), u.ok("whoami").stdout)

	u.Env = append(u.Env, "GPUDEV_PROVIDER=local, Kubernetes,runpod")
	shown := u.exits(1, "whoami").stdout
	require.Regexp(t, `by GPUDEV_PROVIDER.*\n  ✓ local.*\n  ✗ kubernetes: .*KUBECONFIG.*\n  ✗ runpod: .*RUNPOD_API_KEY\n`, shown)
	require.NotContains(t, shown, "Config.")
	who := decode[record](t, u.ok("whoami", "--json", "--provider", "local").stdout)
	require.Subset(t, who, record{"chosen_by": "--provider", "state_dir": u.StateDir(), "keys": []any{}})
}

func TestVersionNamesTheBuild(t *testing.T) {
	u := newUser(t)
	require.Regexp(t, `^gpudev \S+ go\S+ `+runtime.GOOS+"/"+runtime.GOARCH+"\n$", u.ok("version").stdout)
	require.Equal(t, u.ok("version"), u.ok("--version"))
}

func TestNoClusterOrCloudIsContactedUntilItIsNamed(t *testing.T) {
	u := newUser(t)
	var calls atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		calls.Add(1)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer server.Close()
	u.write("kubeconfig", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "c",
		"clusters": [{"name": "c", "cluster": {"server": %q}}], "contexts": [{"name": "c", "context": {"cluster": "c"}}]}`, server.URL))
	u.Env = append(u.Env, "KUBECONFIG="+filepath.Join(u.project, "kubeconfig"), "GPUDEV_KUBERNETES_USER=tester",
		"RUNPOD_API_KEY=some-key", "GPUDEV_RUNPOD_URL="+server.URL, "GPUDEV_PRICES=kubernetes/h100=2")

	for _, args := range [][]string{{"run", "true"}, {"list", "--all"}, {"runs"}, {"reap"}, {"gpu", "list"}, {"disk", "list"}, {"whoami"}} {
		u.ok(args...)
	}
	u.exits(1, "cancel", "nobody")
	require.Zero(t, calls.Load())

	for _, args := range [][]string{{"list", "--provider", "kubernetes"}, {"reserve", "--gpu", "kubernetes/h100"}, {"disk", "delete", "kubernetes/d"}} {
		require.Contains(t, u.exits(1, args...).stderr, "kubernetes: not authorised")
		require.NotZero(t, calls.Swap(0))
	}
}

func TestASandboxOnACloudIsFoundWithoutNamingTheCloudAgain(t *testing.T) {
	machine.Require(t)
	u, cloud := newUser(t), vastaitest.New(t)
	u.Env = append(u.Env, cloud.Env()...)
	s := u.startOnTerminal("reserve", "--gpu", "vastai/rtx4090", "--max-spend", "5", "--name", "far")
	s.await(" on vastai")
	s.await("[y/N] ")
	s.press("y\n")
	s.exits(0)
	require.Subset(t, u.only("list"), record{"name": "far", "provider": "vastai"})
	require.Equal(t, "there\n", u.ok("exec", "far", "echo there").stdout)
	u.ok("cancel", "far", "--provider", "local")
	require.Empty(t, cloud.Billing())
}

func TestAPriceThatRisesAfterTheQuoteIsNotPaid(t *testing.T) {
	machine.Require(t)
	u, cloud := newUser(t), vastaitest.New(t)
	u.Env = append(u.Env, cloud.Env()...)
	s := u.startOnTerminal("run", "--gpu", "vastai/rtx4090", "true")
	s.await("[y/N] ")
	cloud.Set(func(b *vastaitest.Behaviour) {
		for i := range b.Offers {
			b.Offers[i].OnDemand *= 2
		}
	})
	s.press("y\n")
	s.await("the confirmed quote")
	s.exits(125)
	require.Empty(t, cloud.Calls(vastaitest.Create))
}

func TestOSDCTakesASpendLimitOnceItHasAPrice(t *testing.T) {
	u := newUser(t)
	u.Env = append(u.Env, osdctest.Start(t, osdctest.Config{NoSSH: true}).Env()...)
	quote := []string{"run", "--gpu", "h100", "--gpu-count", "2", "--quote-only", "true"}
	require.Contains(t, u.ok(quote...).stdout, "at an unknown price")
	require.Contains(t, u.exits(2, append(quote, "--max-spend", "5")...).stderr, "--price osdc/GPU=DOLLARS")
	u.Env = append(u.Env, "GPUDEV_PRICES=osdc/H100-80GB=1, osdc/a100=2")
	require.Regexp(t, `^2× H100-SXM on osdc.* at \$9.90/h`, u.ok(append(quote, "--max-spend", "5", "--price", "osdc/h100=4.95")...).stdout)
}

func TestAConfirmedQuoteLeavesRoomForTheNextHost(t *testing.T) {
	machine.Require(t)
	u, cloud := newUser(t), vastaitest.New(t)
	u.Env = append(u.Env, cloud.Env()...)
	cloud.Set(func(b *vastaitest.Behaviour) {
		b.Offers = b.Offers[:3]
		b.Offers[0].OnDemand, b.Offers[1].OnDemand, b.Offers[2].OnDemand = 1, 1.2, 2
		b.Offers[0].Quirk = vastaitest.BrokenRuntime
	})
	s := u.startOnTerminal("run", "--gpu", "vastai/rtx4090", "true")
	s.await("No machine above $1.2")
	s.await("[y/N] ")
	s.press("y\n")
	s.exits(0)
	require.Len(t, cloud.Calls(vastaitest.Create), 2)
}
