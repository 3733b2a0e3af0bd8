package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

func (a *app) secretsCommand() *cobra.Command {
	cmd := parentCommand("secrets", "Keep tokens for runs to use", a.secretsSetCommand(), a.secretsListCommand(), a.secretsDeleteCommand())
	cmd.Aliases = []string{"secret"}
	cmd.Long = `Keep values in the state folder, readable by you alone. With --secret NAME a run
gets one as a variable. It stores only the name, and masks the value in its log.`
	cmd.Example = "  gpudev secrets set HF_TOKEN\n  gpudev run --secret HF_TOKEN train.py::run"
	return cmd
}

func (a *app) secretsSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "set NAME",
		Short:   "Store a secret, from a hidden prompt or from stdin",
		Long:    "Store a secret, from a hidden prompt or from stdin. A single line loses its line end;\na value of several lines is kept as it is.",
		Example: "  gpudev secrets set HF_TOKEN\n  gpudev secrets set GCP_KEY <key.json",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 || !variableName.MatchString(args[0]) {
				return errSecretUsage
			}
			client, err := a.open()
			if err != nil {
				return err
			}
			value, err := a.readSecret(cmd.Context(), "Value of "+args[0])
			if err == nil {
				err = client.SetSecret(args[0], value)
			}
			if err != nil {
				return err
			}
			a.say("%s is stored; --secret %[1]s gives it to a run.", args[0])
			if len(value) < 6 {
				a.say("! It is so short that other text in a log may be masked with it.")
			}
			return nil
		},
	}
	cmd.SetFlagErrorFunc(func(*cobra.Command, error) error { return errSecretUsage })
	return cmd
}

// errSecretUsage repeats nothing that was typed, which may be the value.
var errSecretUsage = usagef("write: gpudev secrets set NAME, and give the value at the prompt or on stdin, since others can read a command line; %s", nameRule)

func (a *app) readSecret(ctx context.Context, prompt string) (string, error) {
	if isTerminal(os.Stdin) {
		return a.askHidden(ctx, prompt)
	}
	return untilDone(ctx, func() (string, error) {
		data, err := io.ReadAll(io.LimitReader(os.Stdin, maxTextFile))
		text := string(human.Decode(data))
		if line := strings.TrimRight(text, "\r\n"); !strings.Contains(line, "\n") {
			return line, err
		}
		return text, err // a key file may need its last newline
	})
}

// askHidden reads a line from the terminal without showing it.
func (a *app) askHidden(ctx context.Context, prompt string) (string, error) {
	fd := int(os.Stdin.Fd())
	// Raw before the prompt shows, so that nothing is echoed, and no line is too long.
	before, err := term.MakeRaw(fd)
	if err != nil {
		return "", err
	}
	defer func() { _ = term.Restore(fd, before) }()
	fmt.Fprint(os.Stderr, prompt+" (hidden): ")
	defer fmt.Fprint(os.Stderr, "\r\n")
	return untilDone(ctx, func() (string, error) { return readTyped(os.Stdin) })
}

// readTyped takes all that one read holds, so that the later lines of a paste never reach the shell.
func readTyped(keys io.Reader) (string, error) {
	const ctrlC, ctrlD, ctrlU, backspace, del = 3, 4, 21, 8, 127
	var line []byte
	for typed := make([]byte, 64<<10); ; {
		n, err := keys.Read(typed)
		for i, key := range typed[:n] {
			switch key {
			case '\r', '\n':
				if len(bytes.TrimSpace(typed[i:n])) > 0 {
					return "", usagef("the value has several lines; give it on stdin, or in an --env-file")
				}
				return string(line), nil
			case ctrlC, ctrlD:
				return "", errDeclined
			case ctrlU:
				line = nil
			case backspace, del:
				_, size := utf8.DecodeLastRune(line)
				line = line[:len(line)-size]
			default:
				line = append(line, key)
			}
		}
		if err != nil {
			return "", err
		}
	}
}

// untilDone leaves a read behind if ctx ends first.
func untilDone(ctx context.Context, read func() (string, error)) (string, error) {
	var text string
	done := make(chan error, 1)
	go func() {
		var err error
		text, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return text, err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

type secretRow struct {
	Name  string    `json:"name"`
	SetAt time.Time `json:"set_at"`
}

func (r secretRow) cells() []string { return []string{r.Name, formatAge(r.SetAt)} }

func (a *app) secretsListCommand() *cobra.Command {
	shown := listing{header: "NAME\tSET", none: "No secrets."}
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the secrets' names", Args: takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			all, err := client.Secrets()
			return list(a, shown, all, func(info gpudev.SecretInfo) secretRow { return secretRow(info) }, err)
		},
	}
	shown.register(cmd)
	return cmd
}

func (a *app) secretsDeleteCommand() *cobra.Command {
	return &cobra.Command{
		Use: "delete NAME...", Aliases: []string{"rm"}, Short: "Delete secrets", Args: takes(1, anyNumber),
		RunE: func(_ *cobra.Command, names []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			return forEach(names, func(name string) error {
				err := client.DeleteSecret(name)
				if err == nil {
					a.say("%s is deleted.", name)
				}
				return err
			})
		},
	}
}
