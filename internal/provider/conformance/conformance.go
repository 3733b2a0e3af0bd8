// Package conformance is the test suite that every provider passes. It uses
// the public API alone, and needs only a POSIX shell on the machines.
package conformance

import (
	"crypto/rand"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

// patience is generous, because a live provider or a loaded machine is slow.
const patience = 3 * time.Minute

// Subject is a provider under test, and what it claims to do.
type Subject struct {
	Provider gpudev.Provider
	// Env is given to owner processes, whose provider comes from Main's function.
	Env []string
	// Signers are the keys of the suite's own clients. Nil leaves the choice to them.
	Signers []ssh.Signer
	// Spec is what to reserve. The suite holds up to four at once.
	Spec gpudev.Spec
	// Shared has the Spec and Env of the two machines that a sweep divides, best with several GPUs. Zero means Spec.
	Shared gpudev.RunSpec

	Disks, Extend, Spot, Detach bool
	// FixedLimit is for one that can Extend, but not past the MaxSpend with which a machine was made.
	FixedLimit bool
	// NamesGPUs is for one whose sandboxes have a CUDA_VISIBLE_DEVICES of their own, from which trials get theirs.
	NamesGPUs bool

	// Billing lists what the back end still runs or bills. Nil on a live service.
	Billing func() []string
	// Preempt reclaims a spot machine. Nil skips that test.
	Preempt func(id string)
}

const movesMoney, renewsHold = "ASweepMovesMoneyWithinItsLimit", "ARunsHoldIsRenewed"

// RunsLive reports whether a test of the suite also makes its machines on a live service.
func RunsLive(t *testing.T) bool {
	return !strings.HasSuffix(t.Name(), "/"+movesMoney) && !strings.HasSuffix(t.Name(), "/"+renewsHold)
}

var tests = []struct {
	name string
	run  func(*testing.T, *bench)
}{
	{"OneSandboxDoesItsWork", oneSandboxDoesItsWork},
	{"TheContextOwnsTheSandbox", theContextOwnsTheSandbox},
	{"CloseReleasesWhatItOwns", closeReleasesWhatItOwns},
	{"CancelBeforeReadyLeavesNothing", cancelBeforeReadyLeavesNothing},
	{"AnotherClientCanUseAndCancel", anotherClientCanUseAndCancel},
	{"BadRequestsReserveNothing", badRequestsReserveNothing},
	{"ReapEndsWhatADeadOwnerLeft", reapEndsWhatADeadOwnerLeft},
	{"TheSwitchEndsWhatADeadOwnerLeft", theSwitchEndsWhatADeadOwnerLeft},
	{"ADetachedSandboxOutlivesItsOwner", aDetachedSandboxOutlivesItsOwner},
	{"ExtendMovesTheDeadline", extendMovesTheDeadline},
	{"DisksPersistAndClone", disksPersistAndClone},
	{"ACreatedDiskIsEmptyAndNeverReplaced", aCreatedDiskIsEmptyAndNeverReplaced},
	{"APreemptionIsNamed", aPreemptionIsNamed},
	{"ASweepSharesMachinesAndGPUs", aSweepSharesMachinesAndGPUs},
	{movesMoney, aSweepMovesMoneyWithinItsLimit},
	{renewsHold, aRunsHoldIsRenewed},
}

// Run runs the suite. Its tests take turns, so that each can see that it left nothing.
func Run(t *testing.T, subject Subject) {
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) { test.run(t, newBench(t, subject)) })
	}
}

// RunAtOnce is a faster Run for stand-ins, of which start gives each test its own.
func RunAtOnce(t *testing.T, start func(*testing.T) Subject) {
	// Unlike t.Parallel, this lets the caller set variables before, and check totals after.
	var all sync.WaitGroup
	for _, test := range tests {
		all.Go(func() { t.Run(test.name, func(t *testing.T) { test.run(t, newBench(t, start(t))) }) })
	}
	all.Wait()
}

// bench is one test's client and state folder.
type bench struct {
	Subject
	stateDir string
	client   *gpudev.Client
}

func newBench(t *testing.T, subject Subject) *bench {
	b := &bench{Subject: subject, stateDir: t.TempDir()}
	t.Cleanup(func() { testkit.AwaitAttendants(t, b.stateDir) })
	t.Cleanup(func() { b.requireNothingBills(t) })
	b.client = b.newClient(t)
	return b
}

func (b *bench) newClient(t *testing.T) *gpudev.Client {
	t.Helper()
	client, err := gpudev.New(gpudev.Config{Providers: []gpudev.Provider{b.Provider}, StateDir: b.stateDir, Signers: b.Signers})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return client
}

func (b *bench) reserve(t *testing.T, change func(*gpudev.Spec)) *gpudev.Sandbox {
	t.Helper()
	sb, err := b.client.Reserve(t.Context(), b.spec(change))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, sb.Cancel()) })
	return sb
}

func (b *bench) spec(change func(*gpudev.Spec)) gpudev.Spec {
	spec := b.Spec
	if change != nil {
		change(&spec)
	}
	return spec
}

func (b *bench) requireNothingBills(t *testing.T) {
	t.Helper()
	if b.Billing != nil {
		require.Empty(t, b.Billing(), "machines are left")
	}
}

func (b *bench) liveIDs(t *testing.T) []string {
	t.Helper()
	live, err := b.client.List(t.Context())
	require.NoError(t, err)
	var ids []string
	for _, sb := range live {
		ids = append(ids, sb.ID())
	}
	return ids
}

func output(t *testing.T, sb *gpudev.Sandbox, script string) string {
	t.Helper()
	result, err := sb.Exec(t.Context(), script)
	require.NoError(t, err)
	return result.Stdout
}

func awaitDone(t *testing.T, sb *gpudev.Sandbox) {
	t.Helper()
	select {
	case <-sb.Done():
	case <-time.After(patience):
		t.Fatalf("sandbox %s has not ended", sb.ID())
	}
}

// unique suits providers on which a deleted name can never be used again.
func unique(name string) string { return name + "-" + strings.ToLower(rand.Text()[:8]) }
