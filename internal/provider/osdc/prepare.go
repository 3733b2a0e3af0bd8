package osdc

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider"
)

//go:embed stage.sh
var stageScript string

var (
	defaultRefs = []string{"main", "master"}
	noRefs      = []string{"none", "off", "false", "no", "skip"}
)

// Prepare guards a pod, checks its disk, waits for what the server does after "active",
// and makes up for the options that it drops from a request that has waited in its queue.
func (d *driver) Prepare(ctx context.Context, ref provider.Ref, sh provider.Shell, notify func(string)) error {
	if ref.Notes[noteType] == "" { // it was reserved elsewhere
		return nil
	}
	var r *region
	var it item
	err := await(ctx, d.pace.Answer, func() (bool, error) {
		var err error
		r, it, err = d.find(ctx, ref)
		return err == nil, err
	})
	if err == nil {
		err = d.startGuard(ctx, r, it, ref.Notes, sh)
	}
	if err != nil || ref.Notes[notePrepared] != "" {
		return err
	}
	if it.hadVolume() {
		err = d.checkAndStamp(ctx, r, it, sh, notify)
	}
	if err == nil && ref.Notes[noteJupyter] != "" && !it.flag("jupyter_enabled") {
		notify("Starting Jupyter")
		err = d.startJupyter(ctx, r, it)
	}
	if err == nil && ref.Notes[noteRef] != "" {
		err = stage(ctx, sh, it, ref.Notes[noteRef], notify)
	}
	if err != nil {
		return err
	}
	why, err := d.checkGuard(ctx, r, it, ref.Notes, sh)
	if err != nil {
		return err
	}
	if why != "" {
		notify("The pod cannot end itself (" + why + "): if this computer is gone, it runs until OSDC expires it")
		return ref.Save(provider.Notes{notePrepared: yes})
	}
	return ref.Save(provider.Notes{notePrepared: yes, noteGuarded: yes})
}

func (d *driver) startJupyter(ctx context.Context, r *region, it item) error {
	_, err := d.act(ctx, r, it, action{
		message: message{Action: "enable_jupyter"},
		done:    func(it item) bool { return it.flag("jupyter_enabled") },
	})
	if errors.Is(err, errNoAnswer) { // a failure is silent
		return errs.Errorf("%w: OSDC did not start Jupyter (%s)", errs.ErrFailed, cmp.Or(it.text("jupyter_error"), "it gave no reason")).
			Hint("check that the image has it")
	}
	return err
}

func stage(ctx context.Context, sh provider.Shell, it item, ref string, notify func(string)) error {
	swept := it.row["queue_position"] != nil // the sweep starts a request from its item, which has no ref
	if slices.Contains(noRefs, strings.ToLower(ref)) {
		if swept {
			notify("OSDC forgot the ref " + ref + " in its queue, and is staging PyTorch in ~/pytorch after all")
		}
		return nil
	}
	state := "kept"
	if swept && !slices.Contains(defaultRefs, strings.ToLower(ref)) {
		state = "lost"
	}
	notify("Staging PyTorch " + ref)
	if err := sh.Run(ctx, shell.Call(stageScript, ref, state), nil, nil); err != nil {
		return errs.Errorf("stage PyTorch ref %q: %w", ref, err)
	}
	return nil
}
