package cloud

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// No cloud gives a machine's host key, so the first one that is seen is pinned. To show that it is the
// right machine's, a container is given a secret through the API, and must repeat it at the first login.
// Whoever sits in between cannot fetch the secret, since an SSH login is bound to its own session.

// ProofVariable carries the secret to container.sh.
const ProofVariable = "GPUDEV_PROOF"

const noteProof = "proof" // the secret's SHA-256

// AddProof puts a new secret among a container's variables.
func AddProof(req provider.Request, env map[string]string) error {
	env[ProofVariable] = rand.Text()
	return req.Save(provider.Notes{noteProof: digest(env[ProofVariable])})
}

func digest(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// checkProof passes a machine that was given no secret from this state folder.
func checkProof(ctx context.Context, ref provider.Ref, sh provider.Shell, folder string) error {
	if ref.Notes[noteProof] == "" {
		return nil
	}
	var said strings.Builder
	if err := sh.Run(ctx, shell.Join("cat", folder+"/proof")+" || :", nil, &said); err != nil {
		return err
	}
	if digest(strings.TrimSpace(said.String())) != ref.Notes[noteProof] {
		return errs.Errorf("%w: the machine at %s does not know the secret that it was created with, so it may be somebody else's", errs.ErrFailed, ref.Notes[noteSSH])
	}
	return nil
}
