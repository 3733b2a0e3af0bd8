package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
)

// roleVariable makes this program one of its own helpers. A helper reads one
// JSON request, writes one reply, and ends with its input.
const roleVariable = "GPUDEV_TEST_BENCH_ROLE"

const (
	linksRole   = "links"
	clientRole  = "client"
	processRole = "process"
)

func playRole(role string) error {
	switch role {
	case linksRole:
		return answer(serveLinks)
	case clientRole:
		return answer(work.do)
	case processRole:
		return answer(process.run)
	}
	return fmt.Errorf("%s names no role: %q", roleVariable, role)
}

func answer[Request, Reply any](handle func(Request) (Reply, error)) error {
	var request Request
	if err := json.NewDecoder(os.Stdin).Decode(&request); err != nil {
		return err
	}
	reply, err := handle(request)
	if err != nil {
		return err
	}
	if err := json.NewEncoder(os.Stdout).Encode(reply); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// ask starts a helper, which lives until dismiss is called.
func ask[Reply, Request any](ctx context.Context, role string, request Request) (reply Reply, dismiss func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return reply, nil, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"="+role), os.Stderr
	requests, err := cmd.StdinPipe()
	if err != nil {
		return reply, nil, err
	}
	replies, err := cmd.StdoutPipe()
	if err != nil {
		return reply, nil, err
	}
	if err := cmd.Start(); err != nil {
		return reply, nil, err
	}
	dismiss = func() { _, _ = requests.Close(), cmd.Wait() }
	if err = json.NewEncoder(requests).Encode(request); err == nil {
		err = json.NewDecoder(replies).Decode(&reply)
	}
	if err != nil {
		dismiss()
		return reply, nil, fmt.Errorf("the %s process failed: %w", role, err)
	}
	return reply, dismiss, nil
}
