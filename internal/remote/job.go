package remote

import (
	"context"
	"errors"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/shell"
)

// A job lives in RunDir/jobs/<id>/:
//
//	stdout, stderr  its logs, fed through the FIFOs out and err
//	order           with KeepOrder, a line "out <size>" or "err <size>" for each time that
//	                this log gave way to the other; fed through out.copy and err.copy
//	token           marks its processes
//	alive           a FIFO that its supervisor holds open
//	answer.<word>   whether it started, in login.sh's words
//	exit.<outcome>  how it ended
//	log-cut         a log could not be written
//	killed          somebody asked for its end
//	waited          it no longer keeps an orphaned machine alive

var jobID = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$`)

// CheckJobID returns ErrInvalid for an id that cannot be a folder's name.
func CheckJobID(id string) error {
	if !jobID.MatchString(id) {
		return errs.Invalid(`%.140q is not a job's id, which is up to 128 letters, digits and "_.-"`, id)
	}
	return nil
}

func (h *Host) jobDir(ctx context.Context, id string) (string, Facts, error) {
	if err := CheckJobID(id); err != nil {
		return "", Facts{}, err
	}
	facts, err := h.Facts(ctx)
	return path.Join(facts.RunDir, "jobs", id), facts, err
}

func noSuchJob(id string) error {
	return errs.Errorf("%w: there is no job %s here", errs.ErrNotFound, id).Hint("Jobs lists those that there are")
}

// Spawn starts a job, unless one with this id has ever been started here. So
// after ErrConnectionLost, or a crash, it is safe to call again.
func (h *Host) Spawn(ctx context.Context, id string, request Request) error {
	if err := request.Validate(); err != nil {
		return err
	}
	dir, facts, err := h.jobDir(ctx, id)
	if err != nil {
		return err
	}
	token := newToken()
	script, login := h.supervised(facts, token)
	input := oneLine(shell.Call(jobScript, script)) + login + facts.framed(
		"gpudev_mark() { true >"+shell.Quote(dir)+"/answer.\"$1\"; }\n"+
			"[ ! -e "+shell.Quote(dir+"/killed")+" ] || command kill $$\n"+
			request.lines(facts)+"gpudev_mark started\nexec </dev/null\n")
	answer, err := h.query(ctx, shell.Subshell(request.Before)+shell.Call(spawnScript, dir, request.folder(facts), token, reader, input, strconv.FormatBool(request.KeepOrder)))
	if answer = strings.TrimSpace(answer); err == nil && answer != "" {
		return request.refusal(facts, answer)
	}
	if exit, ok := errors.AsType[*ExitError](err); ok {
		// Not wrapped: an *ExitError would be taken for the job's own.
		return errs.Errorf("cannot set up the job's folder %s: %s", dir, exit.Error())
	}
	return err
}

// Jobs returns the ids of all jobs, ended ones too, in the order of their names.
func (h *Host) Jobs(ctx context.Context) ([]string, error) {
	facts, err := h.Facts(ctx)
	if err != nil {
		return nil, err
	}
	listing, err := h.query(ctx, "cd "+shell.Quote(path.Join(facts.RunDir, "jobs"))+" 2>/dev/null || exit 0\nprintf '%s\\n' *")
	if err != nil {
		return nil, err
	}
	ids := slices.DeleteFunc(strings.Split(listing, "\n"), func(id string) bool { return !jobID.MatchString(id) })
	slices.Sort(ids)
	return ids, nil
}

// FindJob returns ErrNotFound unless the job exists.
func (h *Host) FindJob(ctx context.Context, id string) error {
	dir, _, err := h.jobDir(ctx, id)
	if err != nil {
		return err
	}
	found, err := h.query(ctx, "[ ! -d "+shell.Quote(dir)+" ] || echo found")
	if err == nil && found == "" {
		return noSuchJob(id)
	}
	return err
}

// KillJob returns once the job and all that it started are gone. A job that
// has ended, or does not exist, is no error.
func (h *Host) KillJob(ctx context.Context, id string) error {
	dir, _, err := h.jobDir(ctx, id)
	if err != nil {
		return err
	}
	return h.signalAll(ctx, shell.Call(killScript, dir), `"$token"`)
}

// AbandonJob makes sure that a Spawn whose context ended leaves nothing running,
// even if its request has yet to arrive.
func (h *Host) AbandonJob(id string) error {
	facts, known := h.knownFacts()
	if !known {
		return nil // no request was sent
	}
	dir := path.Join(facts.RunDir, "jobs", id)
	return h.stopInBackground("umask 077\nmkdir -p "+shell.Quote(dir)+"\n"+markWaited(dir)+shell.Call(killScript, dir), `"$token"`)
}

// MarkWaited tells the watchdog that the job no longer needs the machine.
func (h *Host) MarkWaited(ctx context.Context, id string) error {
	dir, _, err := h.jobDir(ctx, id)
	if err == nil {
		_, err = h.query(ctx, markWaited(dir))
	}
	return err
}

// RemoveJob runs script, and then deletes the folder of a job that has ended.
func (h *Host) RemoveJob(ctx context.Context, id, script string) error {
	dir, _, err := h.jobDir(ctx, id)
	if err == nil {
		_, err = h.query(ctx, shell.Subshell(script)+"rm -rf "+shell.Quote(dir))
	}
	return err
}

func markWaited(dir string) string {
	return "[ ! -d " + shell.Quote(dir) + " ] || true >" + shell.Quote(dir+"/waited") + "\n"
}
