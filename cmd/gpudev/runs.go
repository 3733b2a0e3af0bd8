package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

func (a *app) runsCommand() *cobra.Command {
	var names []string
	shown := listing{header: "RUN\tNAME\tSTATUS\tPROVIDER\tGPU\tSTARTED\tTIME\tSPENT\tCOMMAND", none: "No runs."}
	cmd := &cobra.Command{
		Use:   "runs",
		Short: "List the runs, oldest first",
		Long: `List the runs that were started from this state folder, oldest first.

  starting     submitted, waiting for its machine, or uploading
  active       running, or having its outputs fetched
  interrupted  lost its machine with nobody attached; "attend" starts it again
  uncollected  over, with its outputs still on the machine; "result" collects it
  succeeded    ended well, with its outputs fetched
  failed       its program or gpudev failed
  stopped      ended on request, or at a limit`,
		Example: `  gpudev runs --status active`,
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := a.open()
			if err != nil {
				return err
			}
			runs, listErr := client.Runs(cmd.Context(), statuses[gpudev.RunStatus](names)...)
			if len(names) > 0 {
				shown.none = "No runs are " + strings.Join(names, " or ") + "."
			}
			infos := make([]gpudev.RunInfo, len(runs))
			for i, run := range runs {
				infos[i] = run.Info()
			}
			err = list(a, shown, infos, newRunRow, listErr)
			if slices.ContainsFunc(infos, func(info gpudev.RunInfo) bool { return info.Status == gpudev.RunUncollected }) {
				a.say("An uncollected run's machine may still be billed: `gpudev result RUN` collects one, and `gpudev reap` all.")
			}
			return err
		},
	}
	cmd.Flags().StringSliceVar(&names, "status", nil, "only runs with one of these `statuses`, such as active")
	shown.register(cmd)
	cmd.AddCommand(a.pruneCommand())
	return cmd
}

func statuses[S ~string](names []string) []S {
	var all []S
	for _, name := range names {
		all = append(all, S(strings.ToLower(strings.TrimSpace(name))))
	}
	return all
}

type runRow struct {
	ID        string           `json:"id"`
	Name      string           `json:"name"`
	Sweep     string           `json:"sweep"`
	Status    gpudev.RunStatus `json:"status"`
	Command   string           `json:"command"`
	OutputDir string           `json:"output_dir"`
	Stored    string           `json:"stored,omitempty"`
	SandboxID string           `json:"sandbox_id"`
	Provider  string           `json:"provider"`
	GPU       string           `json:"gpu"`
	GPUCount  int              `json:"gpu_count"`
	Attempts  int              `json:"attempts"`
	CreatedAt time.Time        `json:"created_at"`
	EndedAt   time.Time        `json:"ended_at,omitzero"`
	Spent     gpudev.USD       `json:"spent_usd"`
	MaxSpend  gpudev.USD       `json:"max_spend_usd,omitzero"`
	Snapshot  string           `json:"snapshot,omitempty"`
	Commit    string           `json:"commit,omitempty"`
	Dirty     bool             `json:"dirty"`

	took time.Duration
}

func newRunRow(info gpudev.RunInfo) runRow {
	return runRow{
		ID: info.ID, Name: info.Name, Sweep: info.Sweep, Status: info.Status, Command: info.Command, OutputDir: info.OutputDir, Stored: info.Stored,
		SandboxID: info.SandboxID, Provider: info.Provider, GPU: info.GPU, GPUCount: info.GPUCount, Attempts: info.Attempts,
		CreatedAt: info.CreatedAt, EndedAt: info.EndedAt, Spent: info.Spent, MaxSpend: info.MaxSpend,
		Snapshot: info.Code.Snapshot, Commit: info.Code.Commit, Dirty: info.Code.Dirty, took: info.Took,
	}
}

func (r runRow) cells() []string {
	return []string{
		r.ID, r.Name, string(r.Status), r.Provider, formatGPUs(r.GPU, r.GPUCount, false), formatAge(r.CreatedAt),
		formatDuration(r.took), formatSpent(r.Spent, r.MaxSpend), human.Shorten(r.Command, 40),
	}
}

// findRun takes the latest run if there are no arguments.
func (a *app) findRun(ctx context.Context, verb string, args []string) (*gpudev.Run, error) {
	client, err := a.open()
	if err != nil {
		return nil, err
	}
	if len(args) > 0 {
		return a.getRun(ctx, verb, args[0])
	}
	runs, err := client.Runs(ctx)
	if len(runs) == 0 {
		return nil, errors.Join(errors.New("there is no run yet; `gpudev run` starts one"), err)
	}
	latest := runs[len(runs)-1]
	a.say("The latest run is %s.", latest.ID())
	return latest, nil
}

// follow stays with a run to its end, or until ctx ends, which leaves it running.
func (a *app) follow(ctx context.Context, run *gpudev.Run, stdout, stderr io.Writer) (gpudev.RunResult, error) {
	result, err := run.Follow(ctx, stdout, stderr)
	if ctx.Err() != nil && !hasEnded(run) {
		a.say("%[1]s goes on: `gpudev logs -f %[1]s` follows it, and `gpudev stop %[1]s` ends it.", run.ID())
	}
	return result, err
}

func hasEnded(run *gpudev.Run) bool { return !run.Info().EndedAt.IsZero() }

func (a *app) logsCommand() *cobra.Command {
	var follow bool
	var part gpudev.LogRange
	cmd := &cobra.Command{
		Use:   "logs [RUN]",
		Short: "Print a run's output",
		Long: `Print the output of a run, or of the latest one. RUN is an id or a name.

With -f, stay until the run ends, and exit with its status. Meanwhile checkpoints
are copied and a preempted machine is replaced; at the end the outputs are
fetched and the machine is released. Ctrl-C leaves the run going.`,
		Example: `  gpudev logs -f -n 20
  gpudev logs LR=0.01`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			run, err := a.findRun(cmd.Context(), cmd.Name(), args)
			switch {
			case err != nil && follow:
				return fromProgram(err)
			case err != nil:
				return err
			case !follow:
				_, err := run.ReadLog(cmd.Context(), part, a.stdout, a.stderr)
				return err
			}
			stdout, stderr := &skipping{to: lossy{a.stdout}}, &skipping{to: lossy{a.stderr}}
			if part.Tail > 0 {
				shown, err := run.ReadLog(cmd.Context(), part, stdout, stderr)
				if stdout.skip, stderr.skip = shown.Stdout, shown.Stderr; err != nil {
					return fromProgram(err)
				}
			}
			return fromProgram(a.conclude(a.follow(cmd.Context(), run, stdout, stderr)))
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "stay until the run ends")
	cmd.Flags().VarP(countFlag{&part.Tail, 1}, "tail", "n", "begin with this many of the last lines; each redraw of a progress bar is one")
	return cmd
}

// skipping leaves out the bytes that have been shown already.
type skipping struct {
	to   io.Writer
	skip int64
}

func (s *skipping) Write(data []byte) (int, error) {
	skipped := int(min(s.skip, int64(len(data))))
	s.skip -= int64(skipped)
	n, err := s.to.Write(data[skipped:])
	return skipped + n, err
}

func (a *app) stopCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "stop RUN...",
		Short: "Stop runs, fetch their outputs and release their machines",
		Long: `Stop runs, fetch their outputs and release their machines. A program gets TERM, and
then the run's --stop-grace to save. "gpudev resume" carries it on from its checkpoint.`,
		Example: `  gpudev stop run-k4t9`,
		Args:    takes(1, anyNumber),
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := a.open(); err != nil {
				return err
			}
			return forEach(args, func(ref string) error {
				run, err := a.getRun(cmd.Context(), cmd.Name(), ref)
				if err != nil {
					return err
				}
				return a.stop(cmd.Context(), run)
			})
		},
	}
}

func (a *app) stop(ctx context.Context, run *gpudev.Run) error {
	if hasEnded(run) {
		a.say("%s had already ended: %s.", run.ID(), run.Info().Status)
		return a.confirmRelease(ctx, run)
	}
	// Half a stop would leave the machine billing.
	result, err := run.Stop(context.WithoutCancel(ctx))
	a.sayOutputs(result)
	if err != nil {
		return fmt.Errorf("stop %s: %w", run.ID(), err)
	}
	a.say("%s has ended, and its machine is released.", run.ID())
	return nil
}

// confirmRelease tries again where a run has ended and its machine may not have.
func (a *app) confirmRelease(ctx context.Context, run *gpudev.Run) error {
	if result, _ := run.Result(ctx); !errors.Is(result.Err, gpudev.ErrUnconfirmed) {
		return nil
	}
	sb, err := a.client.Get(ctx, run.Info().SandboxID)
	if sb == nil && !errors.Is(err, gpudev.ErrNotFound) {
		return err
	}
	return sb.Cancel()
}
