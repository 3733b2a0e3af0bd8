package gpudev

import (
	"context"
	"time"

	"github.com/gpudev-go/gpudev/internal/prune"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/state/secrets"
)

// Code says which code a run had. It is zero for a run without a folder.
type Code struct {
	// Snapshot names the stored copy of RunSpec.Dir. It is the same for
	// files with the same names, contents and right to run.
	Snapshot string
	Commit   string // git's HEAD; "" outside a repository
	Dirty    bool   // the folder differed from Commit
}

func newCode(code runstore.Code) Code {
	return Code{Snapshot: code.Snapshot, Commit: code.Commit, Dirty: code.Dirty}
}

// SecretInfo describes a secret, without its value.
type SecretInfo struct {
	Name  string
	SetAt time.Time
}

func (c *Client) secrets() secrets.Store { return secrets.Open(c.store.Root()) }

// SetSecret stores a value of up to 64 KiB for RunSpec.Secrets, or replaces
// it. The name is that of the variable. The value is kept in the state folder,
// unencrypted and with mode 0600, and no call reads it back.
func (c *Client) SetSecret(name, value string) error {
	return c.names.public(c.secrets().Set(name, value))
}

// Secrets lists the secrets, by name.
func (c *Client) Secrets() ([]SecretInfo, error) {
	all, err := c.secrets().List()
	return convertAll(all, func(info secrets.Info) SecretInfo { return SecretInfo(info) }), c.names.public(err)
}

// DeleteSecret removes a secret, or returns [ErrNotFound]. A run that names it cannot start again.
func (c *Client) DeleteSecret(name string) error { return c.names.public(c.secrets().Delete(name)) }

// PruneSpec says which runs [Client.PruneRuns] deletes.
type PruneSpec struct {
	// OlderThan is how long ago a run must have ended. 0 means 30 days; negative, any time.
	OlderThan time.Duration
	// Outputs also deletes the runs whose outputs or checkpoint lie in the state
	// folder, and those with them. A RunSpec.OutputDir is never touched.
	Outputs bool
	// DryRun only says what would be deleted.
	DryRun bool
}

// Pruned is what [Client.PruneRuns] did.
type Pruned struct {
	Runs        []string // the ids of those that were deleted
	WithOutputs []string // old enough, and spared for their outputs
	Bytes       int64    // freed, by runs and stored code together
}

// PruneRuns deletes old runs with their logs and results, and then the stored
// code that no run names. It spares a run whose machine may still be billed, or
// whose checkpoint another needs. A named sweep goes whole or not at all. It is
// safe while runs are going.
func (c *Client) PruneRuns(ctx context.Context, spec PruneSpec) (Pruned, error) {
	return call(ctx, c, func(ctx context.Context) (Pruned, error) {
		result, err := prune.Run(ctx, c.runs, c.store, prune.Spec(spec))
		return Pruned(result), err
	})
}
