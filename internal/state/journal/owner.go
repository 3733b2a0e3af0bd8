package journal

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"

	"github.com/gpudev-go/gpudev/internal/state"
)

const owners = "owners"

// Owner is a client's sign of life: a lock, which the system frees however the
// process ends. A process id could be taken by another.
type Owner struct {
	Token    string
	LockPath string
	unlock   func()
}

// NewOwner takes a new lock, held until Close.
func (j *Journal) NewOwner(ctx context.Context) (*Owner, error) {
	token := rand.Text()
	path := filepath.Join(j.dir, owners, token)
	unlock, err := state.Lock(ctx, path)
	if err != nil {
		return nil, err
	}
	return &Owner{Token: token, LockPath: path, unlock: unlock}, nil
}

// Close makes the owner count as dead.
func (o *Owner) Close() {
	o.unlock()
	_ = os.Remove(o.LockPath)
}

// Alive reports whether the owner with this token still holds its lock.
func (j *Journal) Alive(token string) bool {
	return token != "" && state.Held(filepath.Join(j.dir, owners, token))
}
