package sweep

import (
	"errors"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Store keeps sweeps where every process can find them, by the runstore.Key of their names.
type Store interface {
	Sweep(key string) Memory
	SweepKeys(activeOnly bool) ([]string, error)
}

// Memory is what a sweep keeps between calls. runstore.Sweep documents the methods.
type Memory interface {
	TryLock() (unlock func(), _ error)
	Driven() bool
	SetActive(active bool) error
	RequestStop(stop bool) error
	StopRequested() bool
	Remove() error

	Trials() (map[string]runstore.Trial, error)
	Save(trial runstore.Trial) error
	Machines() ([]runstore.Machine, error)
	SaveMachine(machine runstore.Machine) error
	Settings() (runstore.Settings, error)
	SaveSettings(settings runstore.Settings) error

	Detach(env map[string]string) error
	Detached() bool
	Env() (map[string]string, error)
	Undetach() error
}

// FileStore is the Store in a state folder.
type FileStore struct{ runstore.Store }

// Sweep implements Store.
func (s FileStore) Sweep(key string) Memory { return s.SweepAt(key) }

func isOpen(machine runstore.Machine) bool { return !machine.Closed }

// store saves a trial of a named sweep.
func (s *sweep) store(t *trial) error {
	if !s.named() {
		return nil
	}
	return s.memory.Save(t.stored)
}

// storeOrWarn is for figures that a resume can work out again, as long as the runs' folders are there.
func (s *sweep) storeOrWarn(t *trial) { s.warnUnstored(s.store(t)) }

func (s *sweep) warnUnstored(err error) {
	if err != nil && s.firstTime("unstored") {
		s.runner.Warn(s.spec.Run.Machine.OnEvent, "The sweep's record could not be stored: %v", err)
	}
}

func (s *sweep) storeEnd(halt, problem error) {
	s.settings.Halt, s.settings.Problem = failureOf(halt), failureOf(problem)
	s.warnUnstored(markEnded(s.memory, s.settings))
}

func markEnded(memory Memory, settings runstore.Settings) error {
	settings.EndedAt = time.Now()
	return errors.Join(memory.SaveSettings(settings), memory.Undetach(), memory.RequestStop(false), settleActive(memory))
}

// settleActive clears the mark of a sweep that has nothing left to look after.
func settleActive(memory Memory) error {
	machines, err := memory.Machines()
	if err != nil || memory.Detached() || slices.ContainsFunc(machines, isOpen) {
		return err
	}
	return memory.SetActive(false)
}

func failureOf(err error) *journal.Failure {
	if err == nil {
		return nil
	}
	return new(journal.NewFailure(err))
}

func errorOf(failure *journal.Failure) error {
	if failure == nil {
		return nil
	}
	return *failure
}
