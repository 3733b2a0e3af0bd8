package vastai

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
)

const (
	// longestIdle lets a live client fetch the checkpoint of a restarted instance, before that vanishes.
	longestIdle = 10 * time.Minute

	restartHook = cloud.ContainerKeys + "/on-restart"
	resumedMark = cloud.ContainerKeys + "/resumed"
)

var (
	//go:embed restarted.sh
	restartedScript string
	//go:embed prepare.sh
	prepareScript string
)

// callRestartHook is for the start-up script, which has no room for the hook itself. The first start finds none.
func callRestartHook(req provider.Request) string {
	idle := min(cmp.Or(req.Guard.Orphan, longestIdle), longestIdle)
	return fmt.Sprintf("sh %s %d %t >/dev/null 2>&1\n", restartHook, int(idle.Seconds()), req.Offer.Spot)
}

// prepareForRestart installs the hook, and notes a bid that was outbid and has resumed between two polls.
func prepareForRestart(ctx context.Context, ref provider.Ref, sh provider.Shell) error {
	hook := "idle=$1 bid=$2\n" + shell.Call(restartedScript, watchdog.Dir(ref.ID), resumedMark)
	var resumed strings.Builder
	err := sh.Run(ctx, shell.Call(prepareScript, restartHook, hook, resumedMark), nil, &resumed)
	if err != nil || resumed.Len() == 0 {
		return err
	}
	return ref.Save(provider.Notes{noteResumed: "yes"})
}
