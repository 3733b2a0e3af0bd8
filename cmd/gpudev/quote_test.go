//go:build linux || darwin

package main

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/provider/vastai/vastaitest"
)

func TestAFreeQuoteNeverLeadsToAPaidMachine(t *testing.T) {
	u, cloud := newUser(t), vastaitest.New(t)
	bin := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(bin, "nvidia-smi"), []byte("#!/bin/sh\necho '0, GPU-"+rand.Text()+", Tesla T4'\n"), 0o755))
	u.Env = append(u.Env, cloud.Env()...)
	u.Env = append(u.Env, "GPUDEV_PROVIDER=local,vastai", "CUDA_VISIBLE_DEVICES=0", "PATH="+bin+":"+os.Getenv("PATH"))
	// The quote finds the market empty, and any later search finds a faster card.
	cloud.Inject(func(call cloudtest.Call) cloudtest.Fault {
		cloud.Set(func(b *vastaitest.Behaviour) {
			if b.Offers = nil; call.Number > 1 {
				b.Offers = []vastaitest.Offer{{ID: 1, GPUName: "H200", GPUs: 1, MemoryMB: 143771, OnDemand: 3}}
			}
		})
		return cloudtest.None
	})
	s := u.startOnTerminal("run", "--gpu", "fastest", "true")
	s.exits(0)
	require.NotContains(t, s.String(), "[y/N]")
	require.Subset(t, u.only("runs"), record{"provider": "local", "gpu": "T4"})
	require.Empty(t, cloud.Calls(vastaitest.Create))
	require.Contains(t, u.ok("run", "--gpu", "fastest", "--quote-only", "true").stdout, "H200 on vastai")
}

func TestTheQuestionShowsOnlyOffersThatMayBeTaken(t *testing.T) {
	u, cloud := newUser(t), vastaitest.New(t)
	u.Env = append(u.Env, cloud.Env()...)
	ask := func(flags ...string) string {
		s := u.startOnTerminal(append([]string{"run", "--gpu", "vastai/rtx4090", "true"}, flags...)...)
		s.await("[y/N] ")
		s.press("n\n")
		s.exits(125)
		return s.String()
	}
	require.Contains(t, ask(), "No machine above $0.45/h")
	held := ask("--max-hourly-price", "0.43")
	require.Regexp(t, `else .* at \$0.42/h`, held)
	require.NotContains(t, held, "$0.44/h")
}

func TestASweepIsQuotedForAllTheMachinesThatItRunsAtOnce(t *testing.T) {
	u, cloud := newUser(t), vastaitest.New(t)
	u.Env = append(u.Env, cloud.Env()...)
	s := u.startOnTerminal("sweep", "--gpu", "vastai/rtx4090", "--grid", "N=1,2", "--duration", "10h", "sleep 600")
	s.await("[y/N] ")
	require.Contains(t, s.String(), "2 trials, 2 at a time: at most $9.")
	s.press("y\n")
	eventually(t, "both trials to have a machine", func() bool { return len(cloud.Billing()) == 2 })
	s.press(ctrlC)
	s.exits(130)
	require.Empty(t, cloud.Billing())
}

func TestAProjectCannotChooseACloudWhereNobodyCanBeAsked(t *testing.T) {
	u, cloud := newUser(t), vastaitest.New(t)
	u.Env = append(u.Env, cloud.Env()...)
	earlier := u.id("run", "--detach", "true")
	u.ok("result", earlier, "--wait")
	u.write("train.py", "import gpudev\n\napp = gpudev.App('lab')\n\n@app.function(gpu='vastai/rtx4090')\ndef run():\n    pass\n")
	refused := func(line string) {
		require.Contains(t, u.exits(exitUsage, strings.Fields(line)...).stderr, "add --yes, or --provider vastai", line)
	}
	refused("run train.py::run")
	u.write(projectFileName, "gpu = 'vastai/rtx4090'\n")
	refused("reserve")
	u.write(projectFileName, "provider = 'vastai'\n")
	refused("sweep --gpu rtx4090 --grid N=1 true")
	refused("rerun --gpu rtx4090 " + earlier)
	require.Empty(t, cloud.Calls(vastaitest.Create))
	u.ok("run", "--gpu", "rtx4090", "--provider", "vastai", "true")
}
