package runscript

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

func (r rig) untilRelease() time.Duration {
	r.Helper()
	r.until(func() bool { return r.releaseAt() != "" })
	at, err := strconv.ParseInt(r.releaseAt(), 10, 64)
	require.NoError(r, err)
	return time.Until(time.Unix(at, 0))
}

func TestStagingDecidesTheRelease(t *testing.T) {
	testkit.Program(t, "python3")
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		if rig := newRig(t, server); rig.sh("command -v python3; :") == "" {
			t.Skip("this machine has no Python")
		}
		confirmed, failed, claimed := newRig(t, server), newRig(t, server), newRig(t, server)
		confirmed.start(Config{
			Command: `echo "[$gpudev_staging]"`, CollectWithin: -1,
			Staging: `import os; open("proxy", "w").write(os.environ["https_proxy"] + os.environ.get("OTHER", ""))`,
		}, "https_proxy=chosen", "OTHER=private")
		failed.start(Config{Command: "true", Staging: "raise SystemExit(1)"})
		claimed.start(Config{Command: "true", Staging: `import os, time; print(os.getpid(), file=open("pid", "w"), flush=True); time.sleep(3600)`})

		assert.LessOrEqual(t, confirmed.untilRelease(), time.Second)
		assert.Equal(t, "chosen", confirmed.read("proxy"))
		stdout, _, err := confirmed.follow()
		require.NoError(t, err)
		assert.Equal(t, "[]\n", stdout)

		assert.Greater(t, failed.untilRelease(), 50*time.Minute)

		claimed.await("pid")
		assert.Empty(t, claimed.releaseAt())
		claimed.sh(Hold(claimed.runDir, 3*time.Hour))
		claimed.until(func() bool { return len(claimed.keepers()) == 0 })
		claimed.until(func() bool { return claimed.sh(`grep -sv ') Z ' /proc/$(cat `+claimed.work+`/pid)/stat; :`) == "" })
		assert.Greater(t, claimed.untilRelease(), 2*time.Hour)
	})
}

func TestStagingThatMayBeCutEndsWithTheWaitAndKeepsTheCopies(t *testing.T) {
	testkit.Program(t, "python3")
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		slow, quick := newRig(t, server), newRig(t, server)
		if slow.sh("command -v python3; :") == "" {
			t.Skip("this machine has no Python")
		}
		quick.sh("mkdir -p kept/quick-1/run kept/other-1")
		slow.start(Config{Command: "true", Keep: "kept/slow-1", CollectWithin: 7 * time.Second, CutStaging: true, ForgetStaged: true, Staging: "import time; time.sleep(3600)"})
		quick.start(Config{Command: "true", Keep: "kept/quick-2", CollectWithin: time.Hour, CutStaging: true, ForgetStaged: true, Staging: "pass"})
		assert.LessOrEqual(t, slow.untilRelease(), time.Second)
		assert.LessOrEqual(t, quick.untilRelease(), time.Second)
		assert.Equal(t, "other-1\nslow-1\n", slow.sh("ls kept"))
	})
}
