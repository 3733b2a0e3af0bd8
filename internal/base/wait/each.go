package wait

import (
	"errors"
	"sync"
	"sync/atomic"
)

// readers is enough to keep a disk busy when nothing is in its cache.
const readers = 16

// Read calls read for each item, a few at a time, and returns the results in the items' order. Unlike
// Gather it suits thousands of small files. Where read reports no result, or an error, there is none.
func Read[Item, Result any](items []Item, read func(Item) (_ Result, found bool, _ error)) ([]Result, error) {
	results, found, problems := make([]Result, len(items)), make([]bool, len(items)), make([]error, len(items))
	var taken atomic.Int64
	var reading sync.WaitGroup
	for range min(readers, len(items)) {
		reading.Go(func() {
			for i := int(taken.Add(1)) - 1; i < len(items); i = int(taken.Add(1)) - 1 {
				results[i], found[i], problems[i] = read(items[i])
			}
		})
	}
	reading.Wait()
	kept := results[:0]
	for i, result := range results {
		if found[i] && problems[i] == nil {
			kept = append(kept, result)
		}
	}
	return kept, errors.Join(problems...)
}
