package hotaisle

import (
	"context"
	_ "embed"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
)

const apiKeysPath = "/user/api_keys/"

var (
	//go:embed settle.sh
	settleScript string
	//go:embed keep.sh
	keepScript string
	//go:embed pytorch.sh
	pytorchScript string
)

// venv is under the home folder.
const venv = ".venv-rocm"

type apiKey struct {
	Label    string      `json:"label"`
	UserRole string      `json:"user_role"`
	Teams    []teamRoles `json:"teams"`
}

type teamRoles struct {
	Team  string   `json:"team"`
	Roles []string `json:"roles"`
}

// keyFolder outlives a reboot and a clearing of /tmp, and no download of the home folder takes it along.
func keyFolder(id string) string { return "/var/tmp/gpudev-" + id }

func keyLabel(id string) string { return "gpudev-" + id }

// guarded reports whether the machine is to have, or was given, a key of its own.
func (d *driver) guarded(ref provider.Ref) bool {
	return d.config.KeyOnMachine || ref.Notes[noteMinted] != ""
}

func (d *driver) Access(ctx context.Context, ref provider.Ref) (provider.Access, error) {
	s, err := d.connect(ctx)
	if err != nil {
		return provider.Access{}, err
	}
	access, err := d.Reach(ctx, ref, user)
	access.Prelude = `[ ! -d "$HOME/` + venv + `/bin" ] || PATH=$HOME/` + venv + `/bin:$PATH`
	if d.guarded(ref) {
		access.EndLine = d.selfCall(s, ref, http.MethodDelete, "?force=true")
	}
	return access, err
}

func (d *driver) selfCall(s *session, ref provider.Ref, method, query string) string {
	machines := d.Base + s.complete(cloud.Call{Path: machinesPath}).Path
	return cloud.SelfCall{Folder: keyFolder(ref.ID), Method: method, Before: machines, After: "/" + query}.Shell()
}

// tryKey has a new VM read itself with its own key, which otherwise is first used when nobody is there to see it fail.
func (d *driver) tryKey(ctx context.Context, ref provider.Ref, sh provider.Shell) error {
	s, err := d.connect(ctx)
	if err != nil || cloud.WasGuarded(ref) {
		return err
	}
	d.Await(ctx, func() bool {
		err = sh.Run(ctx, d.selfCall(s, ref, http.MethodGet, ""), nil, nil)
		return err == nil || errors.Is(err, errs.ErrConnectionLost)
	})
	if err != nil {
		return errs.Errorf("the VM could not end itself, since its call to Hot Aisle fails: %w", err).
			Hint("try again, or set {HotAisleConfig.NoWatchdog} in place of {HotAisleConfig.KeyOnMachine}")
	}
	return nil
}

func (d *driver) Prepare(ctx context.Context, ref provider.Ref, sh provider.Shell, notify func(string)) error {
	folder := keyFolder(ref.ID)
	script := shell.Call(settleScript, folder)
	if keys := ref.Notes[noteSSHKeys]; keys != "" {
		script = cloud.Admit(strings.Split(keys, "\n")) + script
	}
	var has strings.Builder
	if err := sh.Run(ctx, script, nil, &has); err != nil {
		return err
	}
	if d.config.KeyOnMachine {
		if !strings.Contains(has.String(), "key") {
			err := d.placeKey(ctx, ref, sh, folder)
			if err != nil && !cloud.WasGuarded(ref) {
				return err
			}
			if err != nil {
				notify("The VM has lost its key, so only this client or a reap can end it: " + err.Error())
			}
		}
		if err := d.tryKey(ctx, ref, sh); err != nil {
			return err
		}
		if err := cloud.Guarded(ctx, ref, sh, folder); err != nil {
			return err
		}
	}
	if ref.Notes[notePyTorch] != "yes" {
		return nil
	}
	notify("Installing PyTorch for ROCm, which takes some minutes")
	if err := sh.Run(ctx, shell.Call(pytorchScript, venv), nil, nil); err != nil {
		return errs.Errorf("install PyTorch: %w", err)
	}
	return ref.Save(provider.Notes{notePyTorch: "installed"})
}

// placeKey gives the machine the narrowest key that there is. It is kept nowhere else.
func (d *driver) placeKey(ctx context.Context, ref provider.Ref, sh provider.Shell, folder string) error {
	s, err := d.connect(ctx)
	if err != nil {
		return err
	}
	if err := ref.Save(provider.Notes{noteMinted: "yes"}); err != nil {
		return err
	}
	minted, err := fetch[struct{ Token string }](ctx, d, cloud.Call{
		Method: http.MethodPost, Path: apiKeysPath, Creates: true,
		Body: apiKey{Label: keyLabel(ref.ID), UserRole: "user", Teams: []teamRoles{{Team: s.team.Handle, Roles: []string{"operator"}}}},
	})
	if errors.Is(err, errs.ErrAuth) {
		return errs.Errorf("%w: {HotAisleConfig.KeyOnMachine} takes the user role owner", err)
	}
	if err != nil {
		return err
	}
	if minted.Token == "" {
		return d.Lacks("token")
	}
	header := strings.NewReader("Authorization: " + s.scheme + " " + minted.Token + "\n")
	return sh.Run(ctx, shell.Call(keepScript, folder, ref.Notes[cloud.NoteInstance]), header, nil)
}

// revokeKeys goes by label, which also finds a key whose reply was lost.
func (d *driver) revokeKeys(ctx context.Context, ref provider.Ref) error {
	if !d.guarded(ref) {
		return nil
	}
	keys, err := fetch[[]struct{ Label, Prefix string }](ctx, d, cloud.Call{Method: http.MethodGet, Path: apiKeysPath})
	for _, key := range keys {
		if key.Label == keyLabel(ref.ID) {
			if _, failed := d.call(ctx, cloud.Call{Method: http.MethodDelete, Path: apiKeysPath + url.PathEscape(key.Prefix) + "/"}); !missing(failed) {
				err = errors.Join(err, failed)
			}
		}
	}
	if err != nil {
		return errs.Errorf("the VM is gone, but its API key %s is not revoked: %w", keyLabel(ref.ID), err)
	}
	return nil
}
