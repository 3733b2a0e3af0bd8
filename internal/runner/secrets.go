package runner

import (
	"errors"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// readSecrets returns their values as they are now, by name.
func (r *Runner) readSecrets(names []string) (map[string]string, error) {
	values := make(map[string]string, len(names))
	for _, name := range names {
		value, err := r.secrets.Get(name)
		if errors.Is(err, errs.ErrNotFound) {
			return nil, errs.Invalid("{RunSpec.Secrets} names %s, which is not set", name).Hint("set it with `gpudev secrets set %s` or {Client.SetSecret}", name)
		} else if err != nil {
			return nil, errs.Errorf("{RunSpec.Secrets}: %w", err)
		}
		values[name] = value
	}
	return values, checkCommand("", values, "RunSpec.Secrets")
}

// secretEnv returns the run's secrets as KEY=value. They are noted first, so that the log is masked even if they are replaced.
func (d *driver) secretEnv() (env []string, _ error) {
	values, err := d.runner.readSecrets(d.record.Plan.Secrets)
	if err != nil || len(values) == 0 {
		return nil, err
	}
	sent, err := d.folder.SentSecrets()
	if err != nil {
		return nil, err
	}
	for name, value := range values {
		if env = append(env, name+"="+value); !slices.Contains(sent, value) {
			sent = append(sent, value)
		}
	}
	return env, errs.About("note the secrets to mask", d.folder.SaveSentSecrets(sent))
}

// secretsToMask falls back on the present values, so that a lost note is no leak.
func (r *Run) secretsToMask(names []string) []string {
	if len(names) == 0 {
		return nil
	}
	values, _ := r.folder.SentSecrets()
	for _, name := range names {
		if value, err := r.runner.secrets.Get(name); err == nil && !slices.Contains(values, value) {
			values = append(values, value)
		}
	}
	return values
}
