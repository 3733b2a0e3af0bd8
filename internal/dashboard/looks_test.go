package dashboard

import (
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev/internal/runner"
)

func TestEachOfManyUnattendedRunsGetsItsLookAFewAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var underWay atomic.Int32
		all := newLooks(func(string, bool) (runner.Status, error) {
			assert.LessOrEqual(t, int(underWay.Add(1)), looksAtOnce)
			time.Sleep(300 * time.Millisecond)
			underWay.Add(-1)
			return runner.Uncollected, nil
		})
		var last look
		for range 3 { // as the page polls
			for id := range 5 * looksAtOnce {
				last = all.latest(strconv.Itoa(id), true)
			}
			time.Sleep(2 * time.Second)
		}
		assert.Equal(t, runner.Uncollected, last.status)
	})
}
