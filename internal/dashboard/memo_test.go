package dashboard

import (
	"context"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
)

func TestABucketIsAskedOnceInAWhileHoweverManyPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var answers memo[int]
		asked, client := 0, lifecycle.New(nil)
		poll := func(want int) {
			got, err := answers.get(t.Context(), client, "models", func(context.Context) (int, error) {
				time.Sleep(bucketEvery + time.Second)
				asked++
				return asked, io.EOF
			})
			assert.Equal(t, want, got)
			assert.ErrorIs(t, err, io.EOF)
		}
		var browsers sync.WaitGroup
		for range 5 {
			browsers.Go(func() { poll(1) })
		}
		browsers.Wait()
		time.Sleep(bucketEvery)
		poll(1)
		time.Sleep(time.Second)
		poll(2)
	})
}
