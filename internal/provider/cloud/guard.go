package cloud

import (
	"context"
	_ "embed"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
)

var (
	//go:embed call.sh
	callScript string
	//go:embed container.sh
	containerScript string
	//go:embed guarded.sh
	guardedScript string
	//go:embed admit.sh
	admitScript string
)

// ContainerKeys is where a container keeps its own key. It is outside /tmp, which people clear.
const ContainerKeys = "/etc/gpudev"

// ContainerPrelude gives commands the container's variables, if the login files have not.
const ContainerPrelude = `[ -n "${GPUDEV_CONTAINER-}" ] || [ ! -r /etc/profile.d/00-gpudev.sh ] || . /etc/profile.d/00-gpudev.sh`

// SelfCall is an API call that a machine makes about itself.
type SelfCall struct {
	// Folder has the files "instance", with the machine's id, and "header", with
	// its Authorization header, which so appears in no command line.
	Folder        string
	Method        string
	Before, After string // the URL around the id
	Body          string
}

// Shell returns a command that succeeds if the call does.
func (c SelfCall) Shell() string {
	return "(\n" + shell.Call(callScript, c.Folder, c.Method, c.Before, c.After, c.Body) + ")"
}

// Admit returns shell that lets these authorized_keys lines log in.
func Admit(keys []string) string { return "(\n" + shell.Call(admitScript, keys...) + ")\n" }

// Container describes what a cloud gives to each container.
type Container struct {
	KeyVariable, IDVariable string
	EndLine                 string
}

// Boot returns shell for a container's start. It starts the watchdog, with a
// deadline that a restart cannot move, and makes /home/dev name home.
func (c Container) Boot(guard watchdog.Config, term Term, home string) string {
	guard.Deadline, guard.EndLine = term.Deadline, c.EndLine
	return "(\n" + shell.Call(containerScript, ContainerKeys, home, c.KeyVariable, c.IDVariable) + ")\n" + watchdog.Boot(guard)
}

// Guarded refuses a new machine whose watchdog lacks the means to end it, or that is not the one that was rented.
// One that has passed is not tested again, since by then it holds somebody's work.
func Guarded(ctx context.Context, ref provider.Ref, sh provider.Shell, folder string) error {
	if WasGuarded(ref) {
		return nil
	}
	var lack strings.Builder
	if err := sh.Run(ctx, shell.Call(guardedScript, folder), nil, &lack); err != nil {
		return err
	}
	if lack.Len() > 0 {
		return errs.Errorf("%w: the machine could not end itself: %s", errs.ErrFailed, strings.TrimSpace(lack.String()))
	}
	if err := checkProof(ctx, ref, sh, folder); err != nil {
		return err
	}
	return ref.Save(provider.Notes{noteGuarded: "yes"})
}

// WasGuarded reports whether a machine has passed Guarded.
func WasGuarded(ref provider.Ref) bool { return ref.Notes[noteGuarded] != "" }
