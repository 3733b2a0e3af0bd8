package runscript

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

// tenant is a rig whose run folder is that of one job among several on a machine.
type tenant struct {
	rig
	machine rig
	name    string
}

func (r rig) tenant(name string) tenant {
	own := r
	own.runDir = TenantDir(r.runDir, name)
	return tenant{own, r, name}
}

func (t tenant) enter(barred bool) string { return MakeTenantDir(t.machine.runDir, t.name, barred) }

func (t tenant) start(config Config) {
	t.Helper()
	require.NoError(t, t.host.Spawn(t.Context(), t.name, remote.Request{Before: t.enter(false), Script: Job(t.runDir, config), Dir: t.work}))
}

func (t tenant) awaitEnd() { t.until(func() bool { return t.status().State != Running }) }

// waited looks where the watchdog does.
func (t tenant) waited() bool { return t.machine.has("jobs/" + t.name + "/waited") }

func (r rig) has(name string) bool {
	_, err := os.Stat(filepath.Join(r.runDir, name))
	return err == nil
}

func TestTenantsKeepTheirFilesAndTheirStopsApart(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		machine := newRig(t, server)
		one, two := machine.tenant("one"), machine.tenant("two")
		for _, each := range []tenant{one, two} {
			each.start(Config{Command: "echo " + each.name + ` >"$GPUDEV_RESULT"; echo $$ >` + each.name + "; sleep 1000"})
			each.await(each.name)
		}
		one.sh(one.enter(true) + Stop(one.runDir, longGrace))
		assert.Equal(t, []State{Killed, Running, Absent}, []State{one.status().State, two.status().State, machine.status().State})
		assert.False(t, one.waited(), "it is yet to be collected")
		for _, each := range []tenant{one, two} {
			assert.Equal(t, each.name+"\n", each.sh(Read(each.runDir, Result, 0, NoLimit)))
		}
	})
}

func TestATenantStopsSparingTheMachineButNeverReleasesIt(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		machine := newRig(t, server)
		brief, held, patient := machine.tenant("brief"), machine.tenant("held"), machine.tenant("patient")
		held.sh(held.enter(false) + Hold(held.runDir, -1))
		held.start(Config{Command: "true", CollectWithin: time.Millisecond})
		patient.start(Config{Command: "true"})
		held.awaitEnd()
		assert.Equal(t, time.Hour, patient.wait())
		brief.start(Config{Command: "true", CollectWithin: time.Second})
		brief.until(brief.waited)
		assert.False(t, held.waited() || patient.waited())

		for _, each := range []tenant{held, patient} {
			each.sh(Hold(each.runDir, 0))
			each.until(each.waited)
		}
		machine.awaitKeeper()
		assert.False(t, machine.has("release-at"))
	})
}

func TestAStopBeforeATenantsStartBarsIt(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		machine := newRig(t, server)
		late := machine.tenant("late")
		for range 2 {
			late.sh(late.enter(true) + Stop(late.runDir, longGrace))
		}
		late.start(Config{Command: "echo >ran"})
		assert.False(t, late.has("jobs/run/token"), "no job was started")
		assert.Equal(t, Killed, late.status().State)
		assert.True(t, late.waited())
		assert.Empty(t, late.read("ran"))
	})
}

func TestATenantsKeeperSaysClearOnlyIfNoProcessIsLeft(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		machine := newRig(t, server)
		messy := machine.tenant("messy")
		messy.start(Config{Command: leavesADaemon})
		messy.wait()
		assert.False(t, messy.has("run/clear"))
		assert.False(t, messy.gone(messy.read("daemon")))

		// On a busy machine both looks may meet the supervisor's last process.
		machine.until(func() bool {
			tidy := machine.tenant(rand.Text())
			tidy.start(Config{Command: "true"})
			tidy.wait()
			return tidy.has("run/clear")
		})
	})
}

func TestAJobSeesOnlyItsOwnGPUs(t *testing.T) {
	const cuda, hip = "CUDA_VISIBLE_DEVICES=", "HIP_VISIBLE_DEVICES="
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		for name, c := range map[string]struct {
			first, count int
			env          []string
			hasDriver    bool
			want         string
		}{
			"all":                  {env: []string{cuda + "4,5"}, want: "4,5 unset"},
			"no list":              {first: 2, count: 2, hasDriver: true, want: "2,3 unset"},
			"part of a list":       {first: 1, count: 2, env: []string{cuda + "7,GPU-a1,*,4"}, want: "GPU-a1,* unset"},
			"past the ninth":       {first: 10, count: 1, env: []string{cuda + "a,b,c,d,e,f,g,h,i,j,k"}, want: "k unset"},
			"counted round":        {first: 3, count: 1, env: []string{cuda + "4,5"}, want: "5 unset"},
			"more than there are":  {count: 4, env: []string{cuda + "4,5"}, want: "4,5 unset"},
			"hidden":               {first: 1, count: 1, env: []string{cuda}, hasDriver: true, want: " unset"},
			"rehearsed, with none": {first: 1, count: 1, env: []string{cuda}, want: "1 unset"},
			"AMD":                  {first: 1, count: 1, env: []string{hip + "2,3"}, want: "1 3"},
		} {
			r := newRig(t, server)
			if c.hasDriver {
				r.write("nvidia-smi", "")
			}
			command := `echo "${CUDA_VISIBLE_DEVICES-unset} ${HIP_VISIBLE_DEVICES-unset}"`
			r.start(Config{Command: command, FirstGPU: c.first, GPUs: c.count}, append(c.env, "PATH="+r.work)...)
			stdout, stderr, err := r.follow()
			require.NoError(t, err, name)
			assert.Equal(t, c.want, strings.TrimSuffix(stdout, "\n")+stderr, name)
		}
	})
}

func TestKeepersStopTheirCommandsByTheMachinesMeter(t *testing.T) {
	onEachShell(t, func(t *testing.T, server *sshd.Server) {
		machine := newRig(t, server)
		meter := func(left, used, recent int) {
			machine.sh(fmt.Sprintf("mkdir -p %[1]s && cd %[1]s && echo 0 0 %d %d %d 0 >next && mv next traffic", shell.Quote(machine.runDir), left, used, recent))
		}
		meter(900_000, 500_000, 0)
		poor, rich := machine.tenant("poor"), machine.tenant("rich")
		config := Config{Command: "exec sleep 600", Margin: time.Minute, Grace: 30 * time.Second}
		rich.start(config)
		config.Paid = time.Hour
		poor.start(config)
		poor.until(func() bool { return poor.has("run/pid") && rich.has("run/pid") })

		meter(800_000, 503_600, 0)
		poor.awaitEnd()
		status := poor.status()
		assert.True(t, status.AtLimit && status.OwnSpent && !status.MachineSpent, status)
		assert.Equal(t, Running, rich.status().State)

		meter(800_000, 503_600, 200_000) // at this pace, the money lasts for less than the grace and the machine's end
		rich.awaitEnd()
		status = rich.status()
		assert.True(t, status.AtLimit && status.MachineSpent, status)
	})
}
