package attendant

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state"
)

const (
	// roleArgument tells the program that it is an attendant. The next argument is for whoever lists processes.
	roleArgument = "--gpudev-attendant"
	readyWord    = "\x1eready"
	startTimeout = time.Minute
	maxLogSize   = 1 << 20
)

// starting keeps a sweep's many reservations from each starting a process.
var starting sync.Mutex

// Leave makes sure that an attendant will see the runs and sandboxes that are stored by now.
func Leave(order Order) error {
	starting.Lock()
	defer starting.Unlock()
	// An attendant looks for this after it has given up its lock, so none can be just leaving unawares.
	wanted := order.file(".wanted")
	if err := errors.Join(os.MkdirAll(filepath.Dir(wanted), 0o700), os.WriteFile(wanted, nil, 0o600)); err != nil {
		return err
	}
	if state.Held(order.file(".lock")) {
		return nil
	}
	return errs.About("start an attendant", start(order))
}

func start(order Order) error {
	text, err := json.Marshal(order)
	if err != nil {
		return err
	}
	program, err := self()
	if err != nil {
		return err
	}
	log, err := openLog(order.StateDir)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	answers, answerTo, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = answers.Close() }()

	cmd := exec.Command(program, roleArgument, order.StateDir)
	cmd.Args[0], cmd.SysProcAttr = os.Args[0], detached()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(text), answerTo, log
	if err := errors.Join(cmd.Start(), answerTo.Close()); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }()
	defer time.AfterFunc(startTimeout, func() { _ = cmd.Process.Kill() }).Stop()
	// Other packages' init functions may print before the answer.
	answer, err := io.ReadAll(io.LimitReader(answers, maxLogSize))
	if bytes.HasSuffix(answer, []byte(readyWord)) {
		return nil
	}
	return errors.Join(err, errs.Errorf("this program, started again, did not become one; see %s", log.Name()))
}

func openLog(stateDir string) (*os.File, error) {
	path := filepath.Join(stateDir, "attendants", "log")
	if info, err := os.Stat(path); err == nil && info.Size() > maxLogSize {
		_ = os.Rename(path, path+".old") // else it only grows on
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}
