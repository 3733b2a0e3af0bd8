//go:build linux || darwin

package box

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// The root's descriptors, after the standard three.
const (
	programFD = 3 + iota
	starterFD
	firstFileFD
)

const startTimeout = 2 * time.Minute

// ErrIsolation says that the system refused the namespaces, or the mounts in them.
var ErrIsolation = errors.New("namespaces are not available")

// Isolation says which namespaces a box gets.
type Isolation int

const (
	// Shared uses none.
	Shared Isolation = iota
	// Privileged uses pid and mount namespaces, which only root may make.
	Privileged
	// Unprivileged puts those inside a user namespace.
	Unprivileged
)

// Spec describes a box.
type Spec struct {
	Role      string // as given to Serve
	Name      string // unique on this machine
	Isolation Isolation
	UID, GID  int        // who the caller is inside an Unprivileged box
	Files     []*os.File // become Box.Files
	Log       *os.File   // the root's own output
}

type order[C any] struct {
	Isolated bool
	Files    int
	Config   C
}

type verdict struct {
	Error     string
	Isolation bool
	PID       int // of a root that has failed
}

// Start starts a box, gives it config, and returns once it has called Ready.
// The root is not the caller's child, so nobody has to wait for it.
func Start[C any](ctx context.Context, spec Spec, config C) error {
	ours, theirs, err := Pair()
	if err != nil {
		return err
	}
	defer func() { _ = ours.Close() }()
	err = launch(spec, theirs)
	_ = theirs.Close()
	if err != nil {
		return err
	}
	_ = ours.SetDeadline(time.Now().Add(startTimeout))
	defer context.AfterFunc(ctx, func() { _ = ours.Close() })()

	var answer verdict
	err = json.NewEncoder(ours).Encode(order[C]{Isolated: spec.Isolation != Shared, Files: len(spec.Files), Config: config})
	if err == nil {
		err = json.NewDecoder(ours).Decode(&answer)
	}
	Collect(answer.PID)
	switch {
	case err != nil:
		Kill(spec.Name)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return errs.Errorf("this program, started again as a supervisor, did not answer: %w", err)
	case answer.Isolation:
		return isolationError{errors.New(answer.Error)}
	case answer.Error != "":
		return errors.New(answer.Error)
	}
	return nil
}

func launch(spec Spec, starter *os.File) error {
	program, path, err := self()
	if err != nil {
		return errs.Errorf("find this program: %w", err)
	}
	defer func() { _ = program.Close() }()
	// The shell exits at once, which orphans the root. Where the shell was
	// given a pid namespace for its children, the root is pid 1 of it.
	cmd := exec.Command("/bin/sh", "-c", `"$@" &`, "sh", path, roleArgument(spec.Role), spec.Name)
	cmd.Env = append(os.Environ(), marker(spec.Name))
	cmd.Stdout, cmd.Stderr = spec.Log, spec.Log
	cmd.ExtraFiles = append([]*os.File{program, starter}, spec.Files...)
	if cmd.SysProcAttr, err = attributes(spec); err == nil {
		err = cmd.Run()
	}
	if err != nil && spec.Isolation != Shared {
		return Refusal(err)
	}
	return err
}

// Refusal marks err as an ErrIsolation.
func Refusal(err error) error { return isolationError{errs.Errorf("%w: %w", ErrIsolation, err)} }

type isolationError struct{ error }

func (isolationError) Is(target error) bool { return target == ErrIsolation }

// Pair returns the two ends of a connection, one of them fit for Spec.Files.
func Pair() (net.Conn, *os.File, error) {
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "box"), os.NewFile(uintptr(fds[1]), "box")
	defer func() { _ = ours.Close() }()
	conn, err := net.FileConn(ours)
	if err != nil {
		_ = theirs.Close()
		return nil, nil, err
	}
	return conn, theirs, nil
}

func roleArgument(role string) string { return "--gpudev-" + role }

func marker(name string) string { return "GPUDEV_SANDBOX_ID=" + name }
