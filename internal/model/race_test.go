//go:build linux || darwin

package model_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

// putThen puts a folder from a client of its own, which calls sent between its last byte and its commit.
func (u user) putThen(local, name string, sent func()) error {
	client, err := gpudev.New(gpudev.Config{
		StateDir: u.stateDir, Store: u.store, NoAttendant: true, Providers: []gpudev.Provider{gpudev.Local(gpudev.LocalConfig{})},
		OnEvent: func(event gpudev.Event) {
			if event.Done {
				sent()
			}
		},
	})
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	_, err = client.PutStorage(u.t.Context(), local, name, gpudev.PutOptions{})
	return err
}

func TestOfPutsThatExcludeEachOtherAtMostOnePasses(t *testing.T) {
	for _, names := range [][2]string{{"a", "a/b"}, {"a", "a"}} {
		onBothStores(t, func(t *testing.T, u user) {
			contents := [2]files{{"first": "1"}, {"second": "2"}}
			var failures [2]error
			var sent, putting sync.WaitGroup
			sent.Add(len(names))
			for i, name := range names {
				dir, arrive := contents[i].folder(t), sync.OnceFunc(sent.Done)
				putting.Go(func() {
					defer arrive()
					failures[i] = u.putThen(dir, name, func() { arrive(); sent.Wait() })
				})
			}
			putting.Wait()

			var passed []string
			for i, err := range failures {
				if err != nil {
					require.ErrorIs(t, err, gpudev.ErrInvalid)
					continue
				}
				passed = append(passed, names[i])
				assert.Equal(t, contents[i], u.fetch(names[i], ""))
			}
			assert.Less(t, len(passed), 2)
			assert.Equal(t, passed, u.list(""))
		})
	}
}
