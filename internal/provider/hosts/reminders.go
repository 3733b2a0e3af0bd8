package hosts

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/state"
)

// reminders is a folder in the state folder. Each of its files is named after
// a sandbox or a home folder, and holds the address of the host that has it.
type reminders string

var reminderName = regexp.MustCompile(`^[A-Za-z0-9_-]+\.[0-9a-f]+$`)

// address is a target and gpudev's folder there.
type address struct{ target, dir string }

// addresses is what reminders hold, by their names.
type addresses map[string]address

func (r reminders) path(name string) string { return filepath.Join(string(r), name) }

func (r reminders) add(name string, at address) error {
	if err := os.MkdirAll(string(r), 0o700); err != nil {
		return err
	}
	return state.WriteFile(r.path(name), []byte(at.target+"\n"+at.dir))
}

func (r reminders) has(name string) bool {
	_, err := os.Stat(r.path(name))
	return err == nil
}

func (r reminders) list() addresses {
	entries, _ := os.ReadDir(string(r))
	found := addresses{}
	for _, entry := range entries {
		text, err := os.ReadFile(r.path(entry.Name()))
		if err == nil && reminderName.MatchString(entry.Name()) {
			target, dir, _ := strings.Cut(string(text), "\n")
			found[entry.Name()] = address{target, dir}
		}
	}
	return found
}

func (r reminders) remove(done addresses) {
	for name := range done {
		_ = os.Remove(r.path(name)) // else the host is told again
	}
}

func (a addresses) on(h *host) addresses {
	found := maps.Clone(a)
	maps.DeleteFunc(found, func(_ string, at address) bool { return at != h.address })
	return found
}

func (a addresses) names() []string { return slices.Sorted(maps.Keys(a)) }
