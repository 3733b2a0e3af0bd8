package gpudev

import (
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/model"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/sweep"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/search"
)

func TestMain(m *testing.M) { os.Exit(testkit.Isolated(m.Run)) }

// fill makes a value, and all that is exported in it, other than zero.
func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int, reflect.Int64:
		v.SetInt(1_000_000_000)
	case reflect.Uint8:
		v.SetUint(1)
	case reflect.Float64:
		v.SetFloat(1)
	case reflect.String:
		v.SetString("H100")
	case reflect.Func:
		v.Set(reflect.MakeFunc(v.Type(), nil))
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case reflect.Interface:
		for _, some := range []reflect.Value{reflect.ValueOf(io.Discard), reflect.ValueOf(io.EOF), reflect.ValueOf(search.Random(nil, 1)), reflect.ValueOf(search.Adaptive())} {
			if some.Type().Implements(v.Type()) {
				v.Set(some)
			}
		}
	case reflect.Struct:
		if v.Type() == reflect.TypeFor[time.Time]() {
			v.Set(reflect.ValueOf(time.Unix(1, 0)))
		}
		for field, value := range v.Fields() {
			if field.IsExported() {
				fill(value)
			}
		}
	}
}

// everyFieldGoesIn sets one public field at a time, and expects the engine's value to change.
func everyFieldGoesIn[Public, Engine any](t *testing.T, convert func(Public) Engine, except ...string) {
	t.Helper()
	blank := convert(*new(Public))
	for field := range reflect.TypeFor[Public]().Fields() {
		if !field.IsExported() {
			continue
		}
		var public Public
		fill(reflect.ValueOf(&public).Elem().FieldByIndex(field.Index))
		if !slices.Contains(except, field.Name) {
			assert.NotEqual(t, fmt.Sprintf("%#v", blank), fmt.Sprintf("%#v", convert(public)), "%T.%s is dropped", public, field.Name)
		}
	}
}

// everyFieldComesOut expects a full value of the engine to leave no public field zero.
func everyFieldComesOut[Engine, Public any](t *testing.T, convert func(Engine) Public, except ...string) {
	t.Helper()
	var engine Engine
	fill(reflect.ValueOf(&engine).Elem())
	public := convert(engine)
	for field, value := range reflect.ValueOf(public).Fields() {
		assert.Equal(t, slices.Contains(except, field.Name), value.IsZero(), "is %T.%s left zero?", public, field.Name)
	}
}

func TestEveryPublicFieldIsConverted(t *testing.T) {
	everyFieldGoesIn(t, Config.engine, "OnEvent", "Names", "NoAttendant", "Store") // the root keeps these
	everyFieldGoesIn(t, func(spec Spec) sandbox.Spec { return spec.engine(nil) })
	everyFieldGoesIn(t, func(spec RunSpec) runner.Spec { return spec.engine(nil) })
	everyFieldGoesIn(t, func(spec SweepSpec) sweep.Spec { return spec.engine(nil) })
	everyFieldGoesIn(t, func(spec EvalSpec) model.EvalSpec { return spec.engine(nil) })
	everyFieldGoesIn(t, RunResult.engine)
	everyFieldGoesIn(t, Event.engine)

	var c Client
	everyFieldComesOut(t, func(state sandbox.State) Info {
		state.Entry.EndedAt = time.Now()
		return c.info(state)
	})
	everyFieldComesOut(t, c.names.event)
	everyFieldComesOut(t, c.result)
	everyFieldComesOut(t, newRunInfo)
	everyFieldComesOut(t, newSweepInfo)
	everyFieldComesOut(t, newDisk)
	everyFieldComesOut(t, newLimitStatus)
	everyFieldComesOut(t, newUsageRow)
	everyFieldComesOut(t, newTransfer)
	everyFieldComesOut(t, describedModel)
	everyFieldComesOut(t, newOrigin)
	everyFieldComesOut(t, newEvaluation)
	everyFieldComesOut(t, func(offer sandbox.Offer) Offer {
		offer.GPUCount = 1
		return newOffer(offer)
	})
	everyFieldComesOut(t, newQuote, "RunnersUp")
}

func TestAnErrorKeepsItsPartsAndWhatIsJoinedWithIt(t *testing.T) {
	limit := errs.Errorf("%w for %q", ErrSpendLimit, "{Spec.MaxSpend}").Hint("raise {Spec.MaxSpend}")
	err := names{"Spec.MaxSpend": "--max-spend"}.public(errors.Join(limit, errs.About("job", &sandbox.ExitError{Code: 3}), ErrUnconfirmed))

	assert.EqualError(t, err, "spend limit reached for \"{Spec.MaxSpend}\"; raise --max-spend\njob: exit status 3\nrelease not confirmed")
	assert.ErrorIs(t, err, ErrSpendLimit)
	assert.ErrorIs(t, err, ErrUnconfirmed)
	assert.ErrorIs(t, err, names(nil).public(limit))
	stored := journal.NewFailure(limit)
	assert.ErrorIs(t, names(nil).public(stored), names(nil).public(stored))
	first, _ := errors.AsType[*Error](err)
	assert.Equal(t, []string{"Spec.MaxSpend", "raise --max-spend"}, []string{first.Field, first.Hint})
	exit, _ := errors.AsType[*ExitError](err)
	assert.Equal(t, 3, exit.Code)
}
