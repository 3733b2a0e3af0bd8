package sandbox

import (
	"cmp"
	_ "crypto/sha256" // reference accepts a digest only if its hash is linked
	_ "crypto/sha512"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/distribution/reference"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Spec is a gpudev.Spec, which documents the fields that it has too.
type Spec struct {
	journal.MachineSpec
	Name           string
	NoWait, Detach bool
	OnEvent        event.Listener

	// KeepHome names a home folder that outlives the sandbox, until DropHome. It
	// counts only without a Disk and on a provider.HomeKeeper: Entry.Home tells.
	KeepHome string
	// ReopenHome asks for a free sandbox without GPUs on that folder, which must exist.
	ReopenHome bool
	// SpendCeiling is how far Prolong may raise MaxSpend, for providers that must know beforehand.
	SpendCeiling money.Micros

	// Run and Sweep say whose machine it is.
	Run, Sweep string
	// HoldFor, under the state folder's dollar limits, is how far ahead the deadline is set, and
	// kept by the handle that Reserve returns, or by KeepHolding. 0 holds all of Duration at once.
	HoldFor time.Duration
	// Peers, with HoldFor, has it begin with an equal part of the unspent money, of so many, if that lasts longer.
	Peers int
	// Patient keeps a wait for the state folder's limits out of ReadyTimeout.
	Patient bool
	// WaitForMoney waits while other machines hold it, rather than take less than an hour.
	WaitForMoney bool

	grace time.Duration // OrphanTimeout as it was given
}

// Defaults and limits of a Spec.
const (
	DefaultReadyTimeout  = 30 * time.Minute
	defaultDuration      = 8 * time.Hour
	defaultOrphanTimeout = 10 * time.Minute

	// MinLifetime is the least that a limit must pay for.
	MinLifetime   = time.Second
	MaxNameLength = 128
	maxDuration   = 365 * 24 * time.Hour
	maxGPUCount   = 1024
)

// Validate refuses what is wrong with the spec whatever the provider.
func (spec Spec) Validate() error {
	switch {
	case spec.GPUCount < 0 || spec.GPUCount > maxGPUCount:
		return errs.Invalid("{Spec.GPUCount} is %d", spec.GPUCount).Hint("give 1 to %d, or leave it out", maxGPUCount)
	case spec.MinGPUMemoryGB < 0:
		return errs.Invalid("{Spec.MinGPUMemoryGB} is %d", spec.MinGPUMemoryGB).Hint("give a positive size, or leave it out for any")
	case spec.Duration != 0 && (spec.Duration < time.Millisecond || spec.Duration > maxDuration):
		return errs.Invalid("{Spec.Duration} is %v", spec.Duration).Hint("give from a millisecond to a year, or leave it out")
	case spec.ReadyTimeout != 0 && spec.ReadyTimeout < time.Millisecond:
		return errs.Invalid("{Spec.ReadyTimeout} is %v", spec.ReadyTimeout).Hint("give at least a millisecond, or leave it out for 30 minutes")
	case spec.OrphanTimeout > 0 && spec.OrphanTimeout < time.Millisecond:
		return errs.Invalid("{Spec.OrphanTimeout} is %v", spec.OrphanTimeout).Hint("give at least a millisecond, or leave it out for 10 minutes")
	case spec.RequireDisk && spec.Disk == "":
		return errs.Invalid("{Spec.RequireDisk} is set, but {Spec.Disk} names none")
	case (spec.KeepHome != "" || spec.ReopenHome) && !provider.DiskName.MatchString(spec.KeepHome):
		return badHomeName(spec.KeepHome)
	}
	if _, err := reference.ParseNormalizedNamed(spec.Image); err != nil && spec.Image != "" {
		return errs.Invalid("{Spec.Image} %.80q is no image reference (%.200v)", spec.Image, err).
			Hint(`write one such as %q or "python:3.12"`, provider.ImageCUDAPyTorch)
	}
	return CheckName("Spec.Name", spec.Name)
}

func (spec Spec) withDefaults() Spec {
	spec.Duration = cmp.Or(spec.Duration, defaultDuration)
	spec.ReadyTimeout = cmp.Or(spec.ReadyTimeout, DefaultReadyTimeout)
	spec.grace = max(spec.OrphanTimeout, 0)
	spec.OrphanTimeout = min(cmp.Or(spec.OrphanTimeout, defaultOrphanTimeout), maxDuration)
	return spec
}

// ValidName reports whether name can label a sandbox, a run or a sweep.
func ValidName(name string) bool {
	return len(name) <= MaxNameLength && utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
}

// CheckName is ValidName for a field.
func CheckName(field errs.Name, name string) error {
	if ValidName(name) {
		return nil
	}
	return errs.Invalid("%s %.40q must be one line of text, of at most %d bytes", field, name, MaxNameLength)
}
