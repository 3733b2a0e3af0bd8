package watchdog

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

// meterRig is a meter on counters that the test writes.
type meterRig struct {
	*testing.T
	Meter
	shell        []string
	cards, ended string
}

func withMeter(t *testing.T, test func(r *meterRig)) {
	if runtime.GOOS != "linux" {
		t.Skip("meters run on Linux")
	}
	for _, line := range [][]string{{"dash"}, {"busybox", "sh"}} {
		t.Run(line[0], func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			r := &meterRig{T: t, shell: append([]string{testkit.Program(t, line[0])}, line[1:]...), cards: dir + "/net", ended: dir + "/ended"}
			r.Meter = Meter{
				Dir: dir + "/run", Start: time.Now(), EndLine: "true >" + shell.Quote(r.ended),
				Rate: money.Rate{Hourly: money.FromDollars(0.36), In: money.FromDollars(0.01), Out: money.FromDollars(0.02)},
			}
			t.Cleanup(r.kill)
			test(r)
		})
	}
}

func (r *meterRig) set(card string, receivedGB, sentGB int64) {
	dir := filepath.Join(r.cards, card, "statistics")
	require.NoError(r, os.MkdirAll(dir, 0o755))
	for name, gigabytes := range map[string]int64{"rx_bytes": receivedGB, "tx_bytes": sentGB} {
		require.NoError(r, os.WriteFile(dir+"/next", []byte(strconv.FormatInt(gigabytes*1e9, 10)+"\n"), 0o644))
		require.NoError(r, os.Rename(dir+"/next", filepath.Join(dir, name)))
	}
}

func (r *meterRig) run() (string, error) {
	cmd := exec.Command(r.shell[0], r.shell[1:]...)
	cmd.Stdin = strings.NewReader(r.script(r.cards))
	text, err := cmd.CombinedOutput()
	return string(text), err
}

// dollars reads the meter, and waits until the one in the background agrees.
func (r *meterRig) dollars() float64 {
	text, err := r.run()
	require.NoError(r, err, text)
	cost, _, err := ParseMeter(text)
	require.NoError(r, err)
	require.Eventually(r, func() bool {
		line, _ := os.ReadFile(r.Dir + "/traffic")
		stored, _, err := ParseMeter(string(line))
		return err == nil && stored == cost
	}, time.Minute, 20*time.Millisecond)
	return cost.Dollars()
}

func (r *meterRig) kill() {
	text, _ := os.ReadFile(r.Dir + "/meter-pid")
	pid := strings.TrimSpace(string(text))
	if pid == "" {
		return
	}
	_ = exec.Command("sh", "-c", "kill -KILL "+pid).Run()
	assert.Eventually(r, func() bool {
		line, _ := os.ReadFile("/proc/" + pid + "/cmdline")
		return len(line) == 0
	}, time.Minute, 10*time.Millisecond)
}

func TestTheMeterCountsEachByteOnceAndTakesAHigherBill(t *testing.T) {
	withMeter(t, func(r *meterRig) {
		r.set("lo", 500, 500)
		r.set("eth0", 1000, 10)
		assert.InDelta(r, 10.2, r.dollars(), 1e-9)

		r.Billed = money.FromDollars(11)
		assert.InDelta(r, 11, r.dollars(), 1e-9)
		r.kill()
		r.set("eth0", 1100, 10)
		assert.InDelta(r, 12, r.dollars(), 1e-9, "after the meter was killed")
		r.kill()
		r.set("eth0", 50, 0)
		assert.InDelta(r, 12.5, r.dollars(), 1e-9, "after the container was restarted")
		assert.NoFileExists(r, r.ended)
	})
}

func TestAnInterfaceThatGoesAddsNothing(t *testing.T) {
	withMeter(t, func(r *meterRig) {
		r.set("eth0", 100, 0)
		r.set("veth0", 10, 0)
		assert.InDelta(r, 1.1, r.dollars(), 1e-9)
		require.NoError(r, os.Rename(r.cards+"/veth0", r.cards+".gone"))
		r.set("eth0", 101, 0)
		assert.InDelta(r, 1.11, r.dollars(), 1e-9)
	})
}

func TestTrafficFromBeforeTheFirstReadingIsNoPace(t *testing.T) {
	withMeter(t, func(r *meterRig) {
		r.set("eth0", 600, 0)
		r.Limit = money.FromDollars(10)
		r.dollars()
		text, err := r.run()
		require.NoError(r, err)
		assert.Equal(r, "6000000 0\n", text)
		assert.NoFileExists(r, r.ended)
	})
}

func TestTheMeterEndsAMachineAheadOfItsLatestLimit(t *testing.T) {
	withMeter(t, func(r *meterRig) {
		r.set("eth0", 0, 0)
		for _, dollars := range []float64{1, 10, 1} {
			r.Limit = money.FromDollars(dollars)
			r.dollars()
		}
		r.set("eth0", 200, 0)
		assert.InDelta(r, 2, r.dollars(), 1e-9)
		assert.NoFileExists(r, r.ended)

		r.set("eth0", 800, 0) // as much again would pass it
		require.Eventually(r, func() bool { _, err := os.Stat(r.ended); return err == nil }, time.Minute, 20*time.Millisecond)
	})
}

func TestAMachineWithoutCountersCannotKeepALimit(t *testing.T) {
	withMeter(t, func(r *meterRig) {
		r.set("lo", 1, 1)
		r.Limit = money.FromDollars(1)
		text, err := r.run()
		require.Error(r, err)
		assert.Contains(r, text, "cannot count its traffic")
	})
}

func TestAReadingThatIsNoAmountIsRefused(t *testing.T) {
	for _, text := range []string{"", "12", "-1 0", "1 -1", "9223372036854775807 0", "sh: not found"} {
		_, _, err := ParseMeter(text)
		assert.Error(t, err, text)
	}
}
