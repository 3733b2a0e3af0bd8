package runner

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"regexp"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner/logtail"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Lender gives a run places on machines that are not its own, one at a time.
type Lender interface {
	// Borrow waits for a place on a machine that has been set up.
	Borrow(ctx context.Context) (Loan, error)
	// Vacate says that the command is over, and its GPUs are free. An error is a reason to run it again.
	Vacate(ending Ending) (again error)
	// Return says that the machine holds nothing more of the run's. It gives the cost, which is about worth.
	Return(worth money.Micros) money.Micros
}

// Loan is a place on a machine.
type Loan struct {
	Machine  Machine
	Template string // from MakeTemplate; "" if the run is to upload its code
	Slot     runstore.Slot
	Share    float64 // of the machine, from 0 to 1
}

// Ending is how a command on a borrowed machine has ended.
type Ending struct {
	Final       bool  // it has been stopped, so it will not be run again
	AtLimit     bool  // by a limit
	AtOwnLimit  bool  // by one of the run's own
	FolderLimit error // by one of the state folder's
	Succeeded   bool
	OutOfMemory bool     // on its GPU
	Stuck       bool     // it has left a process that cannot be ended
	Changed     []string // files that runs share, and that one of them has written into
}

// ErrTainted is a Lender's reason to run a command again from the start, without its checkpoint.
var ErrTainted = errors.New("a large file that it shared with other trials was written into")

// tryAgain carries a Lender's reason out of a step.
type tryAgain struct{ cause error }

func (e tryAgain) Error() string { return e.cause.Error() }

// tenant is a Machine as one of the runs on it sees it. None of them may end it.
type tenant struct {
	Machine
	name string
}

func (t tenant) Job() Job  { return t.Tenant(t.name) }
func (tenant) Owned() bool { return false }

var errNoLender = errs.OfKind(errs.ErrCancelled, "it needs a machine, and the program that lent it one has gone")

// borrow makes a lent machine the driver's, and describes its place there.
func (d *driver) borrow(ctx context.Context) (tenancy runstore.Tenancy, _ error) {
	if d.how.Lender == nil {
		return tenancy, errNoLender
	}
	plan, used := d.record.Plan.Machine, d.lentUsage()
	if plan.Duration-used.time < sandbox.MinLifetime {
		return tenancy, errs.Errorf("%w: none of {Spec.Duration} is left for another attempt", errs.ErrExpired)
	}
	loan, err := d.how.Lender.Borrow(ctx)
	if err != nil {
		return tenancy, err
	}
	d.use(tenant{loan.Machine, d.attemptName(len(d.record.Attempts) + 1)})
	tenancy = runstore.Tenancy{Slot: loan.Slot, Share: loan.Share, Template: loan.Template, Since: time.Now()}
	tenancy.Hourly = money.Micros(math.Ceil(float64(loan.Machine.Entry().Rate.Hourly) * loan.Share))
	tenancy.TrafficBefore = loan.Machine.Entry().Traffic.Cost
	left := plan.Duration - used.time
	if paid := (money.Rate{Hourly: tenancy.Hourly}).Affords(plan.MaxSpend - used.spent); plan.MaxSpend > 0 && paid < left {
		left, tenancy.AtSpendLimit = paid, true
	}
	if left < sandbox.MinLifetime {
		return tenancy, outOfMoney(plan.MaxSpend)
	}
	tenancy.Until = tenancy.Since.Add(left)
	return tenancy, nil
}

// ownPaidTime is how long the money of a run on a borrowed machine lasts, with some kept for sending its outputs; 0 if it has no limit.
func (d *driver) ownPaidTime(machine money.Rate) time.Duration {
	plan := d.record.Plan
	if plan.LentBy == "" || plan.Machine.MaxSpend == 0 {
		return 0
	}
	left := plan.Machine.MaxSpend - d.lentUsage().spent
	return max(money.Rate{Hourly: d.record.Current().Tenancy.Hourly}.Affords(left-machine.ForOutputs(left)), time.Second)
}

// lentUsage is what counts against the run's own limits: not the boot or idle time of a machine that it shares.
func (d *driver) lentUsage() (sum usage) {
	for _, attempt := range d.record.Attempts {
		sum.spent, sum.time = sum.spent+attempt.Tenancy.Worth(time.Now()), sum.time+attempt.Tenancy.Time(time.Now())
	}
	return sum
}

// vacate frees the GPUs for the next run, before this one's outputs are fetched.
func (d *driver) vacate(news runscript.News, final bool) (again error) {
	if d.record.Plan.LentBy == "" || d.vacated {
		return nil
	}
	d.vacated = true
	ending := Ending{Final: final, Succeeded: news.State == runscript.Succeeded, Stuck: news.Stuck, Changed: news.Changed}
	if attempt, files := d.record.Current(), d.folder.Files(); news.State == runscript.Over {
		ending.OutOfMemory = endsOutOfMemory(files.Stderr(), attempt.Stderr) || endsOutOfMemory(files.Stdout(), attempt.Stdout)
	}
	if cause := outcomeError(&d.record); errors.Is(cause, errs.ErrExpired) || errors.Is(cause, errs.ErrSpendLimit) {
		ending.AtLimit, ending.AtOwnLimit = true, d.record.Current().MetOwnLimit(time.Now())
		if errors.Is(cause, errs.ErrFolderLimit) {
			ending.FolderLimit = cause
		}
	}
	if d.how.Lender != nil {
		again = d.how.Lender.Vacate(ending)
		if again != nil && d.record.Plan.LentBy == runstore.ByCaller { // nothing is restarted there
			d.addProblem(again)
			return nil
		}
		return again
	}
	// Who was beside it is not known here, so a doubtful outcome is left for its sweep to repeat.
	switch tenancy := d.record.Current().Tenancy; {
	case final:
	case len(ending.Changed) > 0 && tenancy.Share < 1:
		return ErrTainted
	case ending.OutOfMemory && tenancy.Slot.Fraction > 0 && tenancy.Slot.Fraction < 1:
		return errors.New("it ran out of GPU memory, perhaps beside other trials")
	}
	return nil
}

// outOfGPUMemory is what PyTorch, TensorFlow, JAX and the libraries under them say.
var outOfGPUMemory = regexp.MustCompile(`(?i)(CUDA|HIP)\b.{0,40}out.of.memory|OutOfMemoryError|RESOURCE_?EXHAUSTED|cudaErrorMemoryAllocation|STATUS_ALLOC_FAILED`)

func endsOutOfMemory(log string, start int64) bool {
	const lastPart = 64 << 10
	file, err := os.Open(log)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	text, _ := io.ReadAll(io.NewSectionReader(file, max(start, logtail.Size(log)-lastPart), lastPart))
	return outOfGPUMemory.Match(text)
}

// retry gives up an attempt whose failure was not its own. That uses no restart.
func (d *driver) retry(ctx context.Context, cause error) {
	d.emit(event.Notice, "%s is run again: %v", d.title(), cause)
	if errors.Is(cause, ErrTainted) && d.record.Plan.Checkpoint != "" {
		if err := d.dropCheckpoint(ctx); err != nil {
			d.fail(errs.Errorf("%v, and its checkpoint cannot be dropped: %w", cause, err))
			return
		}
	}
	d.dropAttempt(ctx)
}

// leaveTenancy ends the run's time on a borrowed machine, if it has one. giveBack then clears its place, and learns its cost.
func (d *driver) leaveTenancy() (giveBack func(context.Context)) {
	tenancy, dir := &runstore.Tenancy{}, workDir(&d.record)
	if attempt := d.record.Current(); attempt != nil && d.record.Plan.LentBy != "" {
		tenancy = &attempt.Tenancy
	}
	machine, seated := d.machine.(tenant)
	if tenancy.LeftAt = time.Now(); seated {
		tenancy.LeftAt = cmp.Or(machine.Entry().EndedAt, tenancy.LeftAt) // it may have ended long before anybody came
		tenancy.Traffic = tenancy.TrafficOn(machine.Entry())
	}
	tenancy.Spent, d.vacated = tenancy.Worth(tenancy.LeftAt), false
	return func(ctx context.Context) {
		if seated && !d.lock.Lost() {
			d.clear(ctx, machine, dir)
		}
		if d.how.Lender != nil {
			tenancy.Spent = d.how.Lender.Return(tenancy.Spent)
		}
	}
}

func (d *driver) clear(ctx context.Context, machine tenant, dir string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), deleteTimeout)
	defer cancel()
	plan := d.record.Plan
	if plan.LentBy == runstore.ByCaller || plan.KeepClone {
		dir = ""
	}
	err := cmp.Or(machine.Err(), persist(ctx, func(ctx context.Context) error { return machine.Clear(ctx, machine.name, dir) }))
	if err != nil && EndOf(ctx, machine) == nil {
		d.emit(event.Notice, "%s leaves its folder on the machine: %v", d.title(), err)
	}
	if plan.LentBy == runstore.BySweep && d.how.Lender == nil {
		_ = machine.CancelIfUnused() // it warns by itself
	}
}
