package hosts_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

func TestAHostThatHangsHoldsNothingUpAndIsUsedOnItsReturn(t *testing.T) {
	t.Parallel()
	hung, well := startHost(t, 1, sshd.Config{}), startHost(t, 1, sshd.Config{})
	alias, link := hung.behindRelay()
	defer sshconn.Shorten(link.Addr, time.Hour)() // so that no call to it ends by itself
	link.Freeze()
	client := newClient(t, alias, well.alias)
	assert.Equal(t, well.gpus[0], gpusOf(t, reserve(t, client, gpudev.Spec{})))
	live, err := client.List(t.Context())
	require.ErrorContains(t, err, alias)
	assert.Len(t, live, 1)
	closing := newClient(t, alias, well.alias)
	reserve(t, closing, gpudev.Spec{GPU: "cpu"})
	require.NoError(t, closing.Close())

	next := queue(t, client, gpudev.Spec{})
	link.Thaw()
	assert.Equal(t, hung.gpus[0], gpusOf(t, next))
}

func TestARestartEndsASandboxAndItsClaims(t *testing.T) {
	t.Parallel()
	h := startHost(t, 1, sshd.Config{})
	client := newClient(t, h.alias)
	sb := reserve(t, client, gpudev.Spec{Disk: "data"})
	h.PowerOff()
	require.NoError(t, h.PowerOn())
	require.ErrorIs(t, awaitEnd(t, sb), gpudev.ErrPreempted)
	assert.Equal(t, h.gpus[0], gpusOf(t, reserve(t, client, gpudev.Spec{Disk: "data"})))
}

func TestOnlyAHostThatIsDownAloneIsGivenUpAndItEndsTheWorkOnItsReturn(t *testing.T) {
	t.Parallel()
	first, second := startHost(t, 1, sshd.Config{}), startHost(t, 1, sshd.Config{})
	firstAlias, firstLink := first.behindRelay()
	secondAlias, secondLink := second.behindRelay()
	client := clientWith(t, gpudev.HostsConfig{Targets: []string{firstAlias, secondAlias}, Timeout: 2 * time.Second})
	sb := reserve(t, client, gpudev.Spec{Disk: firstAlias + "/data"})
	startDaemons(t, first, sb)

	// This computer is cut off, for longer than the timeout.
	secondLink.Refuse(true)
	secondLink.Cut()
	firstLink.Refuse(true)
	firstLink.Cut()
	for range 4 {
		_, err := sb.Refresh(t.Context())
		require.ErrorIs(t, err, gpudev.ErrConnectionLost)
		time.Sleep(time.Second)
	}
	firstLink.Refuse(false)
	secondLink.Refuse(false)
	require.Equal(t, first.gpus[0], gpusOf(t, sb))

	firstLink.Refuse(true)
	firstLink.Cut()
	require.ErrorIs(t, awaitEnd(t, sb), gpudev.ErrPreempted)
	require.NoError(t, sb.Cancel())
	require.NotEmpty(t, first.running("^sleep 700"))
	firstLink.Refuse(false)
	await(t, "the host has ended it", func() bool { return len(first.left()) == 0 && first.running(ours) == "" })
}

func TestASandboxOnASilentHostExpires(t *testing.T) {
	t.Parallel()
	h := startHost(t, 1, sshd.Config{})
	alias, link := h.behindRelay()
	client := clientWith(t, gpudev.HostsConfig{Targets: []string{alias}, Timeout: time.Second})
	sb := reserve(t, client, gpudev.Spec{Duration: 3 * time.Second, NoWait: true}) // it need not get ready
	link.Refuse(true)
	link.Cut()
	require.ErrorIs(t, awaitEnd(t, sb), gpudev.ErrExpired)
	require.NoError(t, sb.Cancel())
}

func TestARunRestartsOnAnotherHost(t *testing.T) {
	t.Parallel()
	first, second := startHost(t, 1, sshd.Config{}), startHost(t, 1, sshd.Config{})
	client := clientWith(t, gpudev.HostsConfig{Targets: []string{first.alias, second.alias}, Timeout: 2 * time.Second})
	var out testkit.Buffer
	var result gpudev.RunResult
	var err error
	var run sync.WaitGroup
	run.Go(func() {
		result, err = client.Run(t.Context(), gpudev.RunSpec{Stdout: &out, Restarts: 1,
			Command: `echo "on $CUDA_VISIBLE_DEVICES"; [ "$CUDA_VISIBLE_DEVICES" = ` + second.gpus[0] + ` ] || sleep 600`})
	})
	await(t, "it runs", func() bool { return strings.Contains(out.String(), first.gpus[0]) })
	first.PowerOff()
	run.Wait()
	require.NoError(t, err)
	assert.Equal(t, 2, result.Attempts)
	assert.Empty(t, second.keptHomes())

	require.Len(t, first.keptHomes(), 1)
	require.NoError(t, first.PowerOn())
	await(t, "the first attempt's home is gone", func() bool { return len(first.keptHomes()) == 0 })
}

func TestCancelOnAHostThatIsDownGivesNothingTwiceAndIsOwedToItsFolder(t *testing.T) {
	t.Parallel()
	h, other := startHost(t, 1, sshd.Config{}), startHost(t, 0, sshd.Config{})
	alias, link := h.behindRelay()
	state, config := t.TempDir(), gpudev.HostsConfig{Targets: []string{alias, other.alias}, Timeout: time.Hour}
	var events testkit.Buffer
	client := clientIn(t, state, config)
	sb := reserve(t, client, gpudev.Spec{Detach: true, OnEvent: func(e gpudev.Event) { _, _ = events.Write([]byte(e.Message)) }})

	// A client that did not reserve a sandbox gets no notice, so its nil must mean gone.
	visitorsAlias, visitorsLink := h.behindRelay()
	id := reserve(t, newClient(t, h.alias), gpudev.Spec{GPU: "cpu"}).ID()
	visited, err := clientWith(t, gpudev.HostsConfig{Targets: []string{visitorsAlias, other.alias}, Timeout: time.Hour}).Get(t.Context(), id)
	require.NoError(t, err)
	visitorsLink.Refuse(true)
	visitorsLink.Cut()
	var visitor sync.WaitGroup
	defer visitor.Wait()
	defer visitorsLink.Refuse(false)
	visitor.Go(func() {
		if visited.Cancel() == nil {
			assert.NotContains(t, strings.Join(h.left(), " "), id)
		}
	})
	time.Sleep(3 * time.Second) // a head start, so that its host is down for the longer

	link.Refuse(true)
	link.Cut()
	await(t, "it is cancelled", func() bool { return sb.Cancel() == nil })
	visitorsLink.Refuse(false)
	require.NoError(t, client.Close())
	assert.Contains(t, events.String(), alias+" is down")
	assert.Zero(t, free(t, newClient(t, h.alias)))

	link.Refuse(false)
	moved := config
	moved.Dir = "elsewhere"
	free(t, clientIn(t, state, moved))
	free(t, clientIn(t, state, config))
	await(t, "the host has ended it", func() bool { return len(h.left()) == 0 })
}

// Each trial notes its start and its end in a file of its host's. The gate keeps all GPUs busy until one host has died.
const recordedTrial = `record() { echo "$1 $CUDA_VISIBLE_DEVICES $CLIENT-$N" >>"$GPUDEV_HOST_HOME/record"; }
	record start; until [ -e "$GPUDEV_HOST_HOME/gate" ]; do sleep 0.2; done; sleep 0.3; record end`

func TestTwoClientsSweepTwoHostsWhileOneDies(t *testing.T) {
	t.Parallel()
	const trials = 4
	for _, reuse := range []bool{false, true} {
		t.Run(fmt.Sprint("Reuse=", reuse), func(t *testing.T) {
			t.Parallel()
			dying, lasting := startHost(t, 2, sshd.Config{}), startHost(t, 2, sshd.Config{})
			record := func(h *host) []string {
				text, _ := os.ReadFile(filepath.Join(h.Home, "record"))
				return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
			}
			var numbers []string
			for n := range trials {
				numbers = append(numbers, strconv.Itoa(n))
			}
			var sweeps sync.WaitGroup
			defer sweeps.Wait()
			for _, name := range []string{"a", "b"} {
				client := clientWith(t, gpudev.HostsConfig{Targets: []string{dying.alias, lasting.alias}, Timeout: 5 * time.Second})
				sweeps.Go(func() {
					results, err := client.Sweep(t.Context(), gpudev.SweepSpec{
						Run:    gpudev.RunSpec{Spec: gpudev.Spec{GPU: "h100"}, Command: recordedTrial},
						Trials: gpudev.Grid(map[string][]string{"CLIENT": {name}, "N": numbers}), Parallel: 3, Reuse: reuse,
					})
					assert.NoError(t, err)
					assert.Len(t, results, trials)
				})
			}
			await(t, "all GPUs are at work", func() bool { return len(record(dying)) >= 2 && len(record(lasting)) >= 2 })
			dying.PowerOff()
			replaceFile(t, filepath.Join(lasting.Home, "gate"), "")
			sweeps.Wait()

			finished, holders := map[string]bool{}, map[string]string{}
			for _, line := range append(record(dying), record(lasting)...) {
				words := strings.Fields(line)
				require.Len(t, words, 3)
				gpu, trial := words[1], words[2]
				if words[0] == "start" {
					require.Empty(t, holders[gpu], "%s was given %s too", trial, gpu)
					holders[gpu] = trial
				} else {
					require.Equal(t, trial, holders[gpu])
					holders[gpu], finished[trial] = "", true
				}
			}
			assert.Len(t, finished, 2*trials)
			assert.Len(t, holders, 4)
			assert.Empty(t, lasting.left())
			assert.Empty(t, lasting.keptHomes())
		})
	}
}
