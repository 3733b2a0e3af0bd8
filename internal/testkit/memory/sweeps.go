package memory

import (
	"encoding/json"
	"io/fs"
	"maps"
	"slices"
	"sync"

	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/sweep"
)

// sweepStore is a sweep.Store.
type sweepStore struct {
	client *life

	mu     sync.Mutex
	sweeps map[string]*sweepMemory
}

func (s *sweepStore) Sweep(key string) sweep.Memory {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sweeps[key] == nil {
		s.sweeps[key] = &sweepMemory{store: s, trials: map[string][]byte{}, machines: map[string][]byte{}}
	}
	return s.sweeps[key]
}

func (s *sweepStore) SweepKeys(activeOnly bool) ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.sweeps)), func(key string) bool { return activeOnly && !s.sweeps[key].active }), nil
}

// sweepMemory holds JSON, so that only what a file would keep is kept. Its store's lock guards it.
type sweepMemory struct {
	store *sweepStore

	trials, machines        map[string][]byte
	settings                []byte
	env                     map[string]string
	driven, active, stopped bool
}

func (m *sweepMemory) look(work func()) {
	m.store.mu.Lock()
	defer m.store.mu.Unlock()
	work()
}

func (m *sweepMemory) change(work func()) error {
	err := m.store.client.act()
	if err == nil {
		m.look(work)
	}
	return err
}

func (m *sweepMemory) has(flag *bool) (set bool) {
	m.look(func() { set = *flag })
	return set
}

func encode[T runstore.Trial | runstore.Machine | runstore.Settings](value T) []byte {
	text, _ := json.Marshal(value) // they have no odd values
	return text
}

func decode[T runstore.Trial | runstore.Machine | runstore.Settings](text []byte) (value T) {
	_ = json.Unmarshal(text, &value) // it is from encode
	return value
}

func (m *sweepMemory) TryLock() (unlock func(), _ error) {
	m.look(func() {
		if !m.driven {
			m.driven, unlock = true, func() { m.look(func() { m.driven = false }) }
		}
	})
	return unlock, nil
}

func (m *sweepMemory) Driven() bool                { return m.has(&m.driven) }
func (m *sweepMemory) StopRequested() bool         { return m.has(&m.stopped) }
func (m *sweepMemory) SetActive(active bool) error { return m.change(func() { m.active = active }) }
func (m *sweepMemory) RequestStop(stop bool) error { return m.change(func() { m.stopped = stop }) }

func (m *sweepMemory) Remove() error {
	return m.change(func() { m.active, m.machines = false, map[string][]byte{} })
}

func (m *sweepMemory) Trials() (map[string]runstore.Trial, error) {
	trials := map[string]runstore.Trial{}
	m.look(func() {
		for name, text := range m.trials {
			trials[name] = decode[runstore.Trial](text)
		}
	})
	return trials, nil
}

func (m *sweepMemory) Save(trial runstore.Trial) error {
	return m.change(func() { m.trials[trial.Name] = encode(trial) })
}

func (m *sweepMemory) Machines() (all []runstore.Machine, _ error) {
	m.look(func() {
		for _, text := range m.machines {
			all = append(all, decode[runstore.Machine](text))
		}
	})
	return all, nil
}

func (m *sweepMemory) SaveMachine(machine runstore.Machine) error {
	return m.change(func() { m.machines[machine.ID] = encode(machine) })
}

func (m *sweepMemory) Settings() (settings runstore.Settings, err error) {
	m.look(func() {
		if settings = decode[runstore.Settings](m.settings); m.settings == nil {
			err = fs.ErrNotExist
		}
	})
	return settings, err
}

func (m *sweepMemory) SaveSettings(settings runstore.Settings) error {
	return m.change(func() { m.settings = encode(settings) })
}

func (m *sweepMemory) Detach(env map[string]string) error {
	return m.change(func() {
		m.env = map[string]string{}
		maps.Copy(m.env, env)
	})
}

func (m *sweepMemory) Detached() bool {
	env, _ := m.Env()
	return env != nil
}

func (m *sweepMemory) Env() (env map[string]string, _ error) {
	m.look(func() { env = m.env })
	return env, nil
}

func (m *sweepMemory) Undetach() error { return m.change(func() { m.env = nil }) }
