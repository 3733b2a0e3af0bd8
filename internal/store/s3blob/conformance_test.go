package s3blob

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/gpudev-go/gpudev/internal/store/blob"
	"github.com/gpudev-go/gpudev/internal/testkit/s3server"
)

// onBoth runs a test on a folder and on a bucket. Each call of client gives another client of the same place.
func onBoth(t *testing.T, test func(t *testing.T, client func() blob.Store)) {
	t.Run("folder", func(t *testing.T) {
		dir := t.TempDir()
		test(t, func() blob.Store { return blob.NewFolder(dir) })
	})
	t.Run("bucket", func(t *testing.T) {
		server := s3server.Start(t)
		test(t, func() blob.Store { return open(t, server) })
	})
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func read(ctx context.Context, from blob.Store, key string, offset, length int64) ([]byte, error) {
	body, err := from.Get(ctx, key, offset, length)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	return io.ReadAll(body)
}

func text(t *testing.T, from blob.Store, key string) string {
	t.Helper()
	data, err := read(t.Context(), from, key, 0, -1)
	require.NoError(t, err)
	return string(data)
}

func keysUnder(t *testing.T, in blob.Store, prefix string) (keys []string) {
	t.Helper()
	found, err := in.List(t.Context(), prefix)
	require.NoError(t, err)
	for _, info := range found {
		keys = append(keys, info.Key)
	}
	return keys
}

func TestWhatIsPutIsReadByAnotherClient(t *testing.T) {
	onBoth(t, func(t *testing.T, client func() blob.Store) {
		writer, reader := client(), client()
		for _, size := range []int{8 << 20, 0, 1, 70_000} {
			require.NoError(t, writer.Put(t.Context(), "a/b", noise(size)))
			assert.True(t, string(noise(size)) == text(t, reader, "a/b"), "%d bytes", size)
		}
	})
}

func TestARangeIsCutShortAtTheEnd(t *testing.T) {
	onBoth(t, func(t *testing.T, client func() blob.Store) {
		s := client()
		require.NoError(t, s.Put(t.Context(), "digits", []byte("0123456789")))
		require.NoError(t, s.Put(t.Context(), "empty", nil))
		for _, c := range []struct {
			key            string
			offset, length int64
			want           string
		}{
			{"digits", 0, 3, "012"}, {"digits", 4, 2, "45"}, {"digits", 7, -1, "789"}, {"digits", 8, 5, "89"}, {"digits", 9, math.MaxInt64 - 9, "9"},
			{"digits", 3, 0, ""}, {"digits", 10, 1, ""}, {"digits", 10, -1, ""}, {"digits", 50, 5, ""}, {"empty", 0, 5, ""}, {"empty", 0, 0, ""},
		} {
			got, err := read(t.Context(), s, c.key, c.offset, c.length)
			require.NoError(t, err, c)
			assert.Equal(t, c.want, string(got), c)
		}
	})
}

func TestAMissingKeyDoesNotExist(t *testing.T) {
	onBoth(t, func(t *testing.T, client func() blob.Store) {
		s := client()
		for _, length := range []int64{-1, 0, 5} {
			_, err := read(t.Context(), s, "no/such", 0, length)
			require.ErrorIs(t, err, fs.ErrNotExist)
		}
		require.ErrorIs(t, s.Copy(t.Context(), "no/such", "to/here"), fs.ErrNotExist)
		assert.Empty(t, keysUnder(t, s, "to/"))
		require.NoError(t, s.Delete(t.Context()))
		require.NoError(t, s.Delete(t.Context(), "no/such"))
		require.NoError(t, s.Delete(t.Context(), "no/such", "nor/this"))
	})
}

func TestOneOfSixteenClientsCreatesAKey(t *testing.T) {
	onBoth(t, func(t *testing.T, client func() blob.Store) {
		var clients [16]blob.Store
		for i := range clients {
			clients[i] = client()
			require.NoError(t, clients[i].Create(t.Context(), fmt.Sprint("warm/", i), nil))
		}
		// The races run together, since SeaweedFS may keep a loser waiting for 20 s.
		var races [5][len(clients)]error
		var group sync.WaitGroup
		for race := range races {
			for i, s := range clients {
				group.Go(func() { races[race][i] = s.Create(t.Context(), fmt.Sprint("versions/", race), fmt.Append(nil, i)) })
			}
		}
		group.Wait()
		for race, results := range races {
			var winners []string
			for i, err := range results {
				if err == nil {
					winners = append(winners, fmt.Sprint(i))
				} else {
					require.ErrorIs(t, err, fs.ErrExist)
				}
			}
			assert.Equal(t, []string{text(t, clients[0], fmt.Sprint("versions/", race))}, winners)
		}
	})
}

func TestAKeyCanBeCreatedAgainOnlyOnceDeleted(t *testing.T) {
	onBoth(t, func(t *testing.T, client func() blob.Store) {
		s := client()
		require.NoError(t, s.Create(t.Context(), "a/b", []byte("same")))
		require.ErrorIs(t, s.Create(t.Context(), "a/b", []byte("same")), fs.ErrExist)
		require.NoError(t, s.Delete(t.Context(), "a/b"))
		require.NoError(t, s.Create(t.Context(), "a/b", []byte("new")))
		assert.Equal(t, "new", text(t, s, "a/b"))
	})
}

func TestAListIsSortedAndKeepsToItsPrefix(t *testing.T) {
	onBoth(t, func(t *testing.T, client func() blob.Store) {
		s, start := client(), time.Now()
		for _, key := range []string{"m/b/deep/x", "m/b.c", "m/a", "m/b-c", "m2/a", "l/a"} {
			require.NoError(t, s.Put(t.Context(), key, []byte(key)))
		}
		assert.Equal(t, []string{"m/a", "m/b-c", "m/b.c", "m/b/deep/x"}, keysUnder(t, s, "m/"))
		found, err := s.List(t.Context(), "m/b/")
		require.NoError(t, err)
		require.Len(t, found, 1)
		assert.EqualValues(t, len("m/b/deep/x"), found[0].Size)
		assert.WithinRange(t, found[0].ModTime, start.Add(-2*time.Second), time.Now())

		require.NoError(t, s.Delete(t.Context(), "m/b/deep/x", "m/a"))
		assert.Equal(t, []string{"m/b-c", "m/b.c"}, keysUnder(t, s, "m/"))
	})
}

func TestACopyOutlivesItsSourceWhateverItsName(t *testing.T) {
	onBoth(t, func(t *testing.T, client func() blob.Store) {
		s, data := client(), noise(5<<20)
		const odd = "from/a b+c%41&é#=@"
		require.NoError(t, s.Put(t.Context(), odd, data))
		assert.Equal(t, []string{odd}, keysUnder(t, s, "from/"))
		require.NoError(t, s.Copy(t.Context(), odd, odd))
		require.NoError(t, s.Copy(t.Context(), odd, "to/x"))
		require.NoError(t, s.Delete(t.Context(), odd, "from/other"))
		assert.Empty(t, keysUnder(t, s, "from/"))
		assert.True(t, bytes.Equal(data, []byte(text(t, s, "to/x"))))
	})
}

func TestAnEndedContextStopsEveryCall(t *testing.T) {
	onBoth(t, func(t *testing.T, client func() blob.Store) {
		s := client()
		require.NoError(t, s.Put(t.Context(), "a/b", nil))
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, getErr := read(ctx, s, "a/b", 0, -1)
		_, listErr := s.List(ctx, "a/")
		for i, err := range []error{getErr, listErr, s.Put(ctx, "a/c", nil), s.Create(ctx, "a/c", nil), s.Copy(ctx, "a/b", "a/c"), s.Delete(ctx, "a/b")} {
			require.ErrorIs(t, err, context.Canceled, i)
		}
		assert.Equal(t, []string{"a/b"}, keysUnder(t, s, "a/"))
	})
}

func TestMoreThanAPageIsListedAndDeleted(t *testing.T) {
	b := open(t, s3server.Start(t))
	keys := make([]string, deleteBatch+50)
	var group errgroup.Group
	group.SetLimit(16)
	for i := range keys {
		keys[i] = fmt.Sprintf("many/%02d/%04d", i/70, i)
		group.Go(func() error { return b.Put(t.Context(), keys[i], nil) })
	}
	require.NoError(t, group.Wait())
	require.Equal(t, keys, keysUnder(t, b, "many/"))
	require.NoError(t, b.Delete(t.Context(), keys[1:]...))
	assert.Equal(t, keys[:1], keysUnder(t, b, "many/"))
}
