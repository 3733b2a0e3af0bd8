package sshtarget

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// commandTimeout is for Match exec and KnownHostsCommand.
const commandTimeout = 10 * time.Second

// shellCommand uses the user's shell, as ssh does.
func shellCommand(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", line)
	if runtime.GOOS == "windows" {
		cmd = exec.CommandContext(ctx, "cmd", "/C", line)
	}
	cmd.WaitDelay = time.Second
	return cmd
}

// succeeds runs a Match exec. Only an exit status is an answer.
func succeeds(line string) (bool, error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	err := shellCommand(ctx, line).Run()
	if ctx.Err() != nil {
		return false, errs.Errorf("its Match exec did not end within %v", commandTimeout)
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || !exit.Exited()) {
		return false, errs.Errorf("its Match exec: %w", err)
	}
	return err == nil, nil
}

// commandOutput runs a KnownHostsCommand, which has no shell.
func commandOutput(line string, tokens map[byte]string) (string, error) {
	words, err := manyWords(line)
	for i := 1; err == nil && i < len(words); i++ {
		words[i], err = expand(words[i], tokens, expandVariables)
	}
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.WaitDelay = time.Second
	output, err := cmd.Output()
	if ctx.Err() != nil {
		return "", errs.Errorf("it did not end within %v", commandTimeout)
	}
	return string(output), err
}
