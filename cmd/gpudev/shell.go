package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

// shellFlags are those of exec and ssh.
type shellFlags struct {
	env envFlags
	dir string
	tty bool
}

func (f *shellFlags) register(cmd *cobra.Command) {
	f.env.register(cmd)
	cmd.Flags().StringVarP(&f.dir, "workdir", "w", "", "start in this `folder` (default: the home folder)")
}

func (a *app) execCommand() *cobra.Command {
	var f shellFlags
	cmd := &cobra.Command{
		Use:   "exec [flags] SANDBOX ('SHELL LINE' | -- COMMAND [ARG...])",
		Short: "Run a command on a sandbox",
		Long: `Run a command on a sandbox, with this one's stdin, stdout and stderr, and exit with
its status. Ctrl-C stops the command, and leaves the sandbox running.`,
		Example:     "  gpudev exec dev -- python train.py --epochs 3\n  gpudev exec dev 'nvidia-smi | head'",
		Args:        takes(1, anyNumber),
		Annotations: wrapping,
		RunE: func(cmd *cobra.Command, args []string) error {
			dash := cmd.ArgsLenAtDash()
			if err := checkCommand(args[1:], dash == 0 || dash == 1); err != nil {
				return err
			}
			return a.execute(cmd.Context(), &f, args[:1], shellLine(args[1:]))
		},
	}
	f.register(cmd)
	cmd.Flags().BoolVarP(&f.tty, "tty", "t", false, "give the command a terminal")
	return cmd
}

func (a *app) sshCommand() *cobra.Command {
	var f shellFlags
	cmd := &cobra.Command{
		Use:   "ssh [SANDBOX]",
		Short: "Open a shell on a sandbox",
		Long: `Open an interactive shell on a sandbox, or on the only live one. Leaving the shell
leaves the sandbox running.

This needs no ssh program. For an editor or a forwarded port, take ssh_command from
"gpudev list --json".`,
		Example: `  gpudev ssh dev`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 {
				return usagef("ssh takes no command; write: gpudev exec %s -- COMMAND", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			f.tty = isTerminal(os.Stdin)
			// Commands have the login environment already.
			return a.execute(cmd.Context(), &f, args, `exec "${SHELL:-sh}"`)
		},
	}
	f.register(cmd)
	return cmd
}

func (a *app) execute(ctx context.Context, f *shellFlags, refs []string, script string) error {
	env, err := f.env.read()
	if err != nil {
		return err
	}
	sb, err := a.chooseSandbox(ctx, refs)
	if err == nil {
		// In raw mode, Ctrl-C could not end this wait.
		err = sb.WaitReady(ctx)
	}
	if err != nil {
		return fromProgram(err)
	}
	command := sb.Shell(ctx, script)
	command.Dir, command.TTY = f.dir, f.tty
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, a.stdout, a.stderr
	for name, value := range env {
		command.Env = append(command.Env, name+"="+value)
	}
	if f.tty && isTerminal(os.Stdin) {
		if err := a.makeRaw(); err != nil {
			return fromProgram(err)
		}
		defer a.restoreTerminal()
	}
	err = command.Run()
	if exit, exited := errors.AsType[*gpudev.ExitError](err); exited && exit.Signal == "" {
		return silentExit(exit.Code)
	}
	return fromProgram(brief("sandbox "+human.ShortID(sb.ID()), err))
}

func (a *app) chooseSandbox(ctx context.Context, refs []string) (*gpudev.Sandbox, error) {
	if len(refs) > 0 {
		return a.findSandbox(ctx, refs[0])
	}
	client, err := a.open()
	if err != nil {
		return nil, err
	}
	switch live, err := client.List(ctx); {
	case err != nil:
		return nil, err
	case len(live) == 0:
		return nil, errors.New("there is no live sandbox; `gpudev reserve` makes one")
	case len(live) > 1:
		return nil, usagef("%d sandboxes are live; name one of those that `gpudev list` shows", len(live))
	default:
		return live[0], nil
	}
}

// makeRaw sends every key to the sandbox, Ctrl-C too.
func (a *app) makeRaw() error {
	fd := int(os.Stdin.Fd())
	before, err := term.MakeRaw(fd)
	if err != nil {
		return fmt.Errorf("set up the terminal: %w", err)
	}
	undo := a.showWith(func(event gpudev.Event) {
		if event.Kind == gpudev.EventWarning || event.Kind == eventOwnLine {
			fmt.Fprintf(os.Stderr, "\r\n%s\r\n", human.Line(event.Message))
		}
	})
	a.mu.Lock()
	defer a.mu.Unlock()
	a.restore = func() {
		_ = term.Restore(fd, before) // the terminal may be gone
		undo()
	}
	return nil
}

func (a *app) restoreTerminal() {
	a.mu.Lock()
	restore := a.restore
	a.restore = nil
	a.mu.Unlock()
	if restore != nil {
		restore()
	}
}
