package sandbox

import (
	"cmp"
	"errors"
	"io"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
)

// LocalName is the provider that can rehearse any request.
const LocalName = "local"

const providerVariable = "GPUDEV_PROVIDER"

// backend is an opened provider.
type backend struct {
	name   string
	driver provider.Driver
	traits provider.Traits
	// rehearses says that it stands in for any request with what it has, and says so.
	rehearses bool
}

// wrap names the provider in an error of its driver.
func (b *backend) wrap(err error) error { return errs.About(b.name, err) }

// needsNoClient refuses a feature that rests on a deadline which holds without this process.
func (b *backend) needsNoClient(feature errs.Name) error {
	if b.traits.Expiry != provider.ExpiryByClient {
		return nil
	}
	err := errs.Unsupported("%s needs a machine that can end itself, and on %s only a live client can end it", feature, b.name)
	if b.traits.SelfEndField == "" {
		return err
	}
	return err.Hint("set %s to opt into a key on the machine", b.traits.SelfEndField)
}

// chooser says who enabled the providers.
type chooser int

const (
	byDefault chooser = iota
	byVariable
	byConfig
)

// backends is a client's set of providers.
type backends struct {
	known    map[string]provider.Handle // Config.Builtin, with Config.Standby laid over it
	enabled  []*backend
	chosen   chooser
	stateDir string
	logger   *slog.Logger
	keys     *sshkeys.Ring
	// namedLocal opens the local provider as if it had been named.
	namedLocal func() (*backend, error)

	mu     sync.Mutex
	opened map[string]*backend
}

func openBackends(config Config, stateDir string, logger *slog.Logger) (*backends, error) {
	known, err := knownProviders(config)
	if err != nil {
		return nil, err
	}
	set := &backends{known: known, chosen: byConfig, stateDir: stateDir, logger: logger, opened: map[string]*backend{}}
	set.keys = sshkeys.NewRing(config.Signers, filepath.Join(stateDir, "id_ed25519"))
	set.namedLocal = sync.OnceValues(func() (*backend, error) { return set.newBackend(known[LocalName], false) })
	listed := config.Providers
	if listed == nil {
		if listed, set.chosen, err = set.unlisted(config.Default); err != nil {
			return nil, err
		}
	}
	if len(listed) == 0 {
		return nil, errs.Invalid("{Config.Providers} is empty").Hint("list one, or leave it nil for the default")
	}
	for _, handle := range listed {
		b, err := set.open(handle, set.chosen == byDefault)
		if err != nil {
			return nil, errors.Join(err, set.close())
		}
		set.enabled = append(set.enabled, b)
	}
	return set, nil
}

func knownProviders(config Config) (map[string]provider.Handle, error) {
	if config.Providers != nil && len(config.Standby) > 0 {
		return nil, errs.Invalid("{Config.Providers} is a closed list, so {Config.Standby} would never be used").Hint("set one of them")
	}
	known, given := maps.Clone(config.Builtin), map[string]bool{}
	for _, handle := range config.Standby {
		name := handle.Name()
		if name == "" || given[name] {
			return nil, errs.Invalid("{Config.Standby} holds a zero Provider, or one provider twice")
		}
		known[name], given[name] = handle, true
	}
	return known, nil
}

func (set *backends) knows(name string) bool {
	_, found := set.known[name]
	return found
}

func (set *backends) unlisted(fallback func() (string, error)) (listed []provider.Handle, _ chooser, _ error) {
	names := strings.Fields(strings.ReplaceAll(strings.ToLower(os.Getenv(providerVariable)), ",", " "))
	if len(names) == 0 {
		name, err := fallback()
		return []provider.Handle{set.known[name]}, byDefault, err
	}
	for i, name := range names {
		if !set.knows(name) {
			return nil, byVariable, errs.About(providerVariable, set.unknown(name))
		}
		if !slices.Contains(names[:i], name) {
			listed = append(listed, set.known[name])
		}
	}
	return listed, byVariable, nil
}

func (set *backends) unknown(name string) error {
	if name == "kubernetes" {
		return errs.Invalid("a program enables Kubernetes by listing kube.Provider in {Config.Providers} or {Config.Standby}")
	}
	return errs.Invalid("there is no provider %q", name).Hint("write one of %s", strings.Join(slices.Sorted(maps.Keys(set.known)), ", "))
}

func (set *backends) open(handle provider.Handle, fallback bool) (*backend, error) {
	name := handle.Name()
	if name == "" {
		return nil, errs.Invalid("{Config.Providers} holds a zero Provider").Hint("make one with Local, OSDC or the like")
	}
	if set.opened[name] != nil {
		return nil, errs.Invalid("{Config.Providers} lists %s twice", name)
	}
	b, err := set.newBackend(handle, fallback)
	if err == nil {
		set.opened[name] = b
	}
	return b, err
}

func (set *backends) newBackend(handle provider.Handle, fallback bool) (*backend, error) {
	name := handle.Name()
	b := &backend{name: name, rehearses: name == LocalName && !fallback}
	driver, err := handle.Open(provider.Env{
		Dir: filepath.Join(set.stateDir, name), Logger: set.logger.With("provider", name), Keys: set.keys, Fallback: fallback,
	})
	if err != nil {
		return nil, b.wrap(err)
	}
	b.driver, b.traits = driver, driver.Traits()
	return b, nil
}

// named returns the provider that a user wrote before a slash.
func (set *backends) named(name string) (*backend, error) {
	name = strings.ToLower(name)
	if i := slices.IndexFunc(set.enabled, func(b *backend) bool { return b.name == name }); i >= 0 {
		return set.enabled[i], nil
	}
	switch {
	case !set.knows(name):
		return nil, set.unknown(name)
	case set.chosen == byDefault:
		return set.recorded(name)
	}
	err := errs.Invalid("provider %s is not enabled", name)
	if set.chosen == byVariable {
		return nil, err.Hint("add it to %s or {Config.Providers}", providerVariable)
	}
	return nil, err.Hint("add it to {Config.Providers}")
}

// recorded returns the provider that the journal names, or nil if this client may not use it.
func (set *backends) recorded(name string) (*backend, error) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if b := set.opened[name]; b != nil || set.chosen == byConfig || !set.knows(name) {
		return b, nil
	}
	return set.open(set.known[name], false)
}

// only returns a closed list of those of the named providers that this client may use: at least one, or an error.
func (set *backends) only(names []string) (*backends, error) {
	narrowed := &backends{known: set.known, chosen: byConfig}
	var problems []error
	for _, name := range names {
		b, err := set.recorded(name)
		if b != nil && name == LocalName && !b.rehearses {
			// It was opened as the fall-back, which refuses to rehearse. Its driver holds nothing to close.
			b, err = set.namedLocal()
		}
		if b != nil {
			narrowed.enabled = append(narrowed.enabled, b)
		}
		problems = append(problems, err)
	}
	if len(narrowed.enabled) == 0 {
		return nil, cmp.Or(errors.Join(problems...), missingProvider(strings.Join(names, " or ")))
	}
	return narrowed, nil
}

func (set *backends) close() error {
	set.mu.Lock()
	defer set.mu.Unlock()
	var problems []error
	for _, b := range set.opened {
		if closer, ok := b.driver.(io.Closer); ok {
			problems = append(problems, b.wrap(closer.Close()))
		}
	}
	return errors.Join(problems...)
}
