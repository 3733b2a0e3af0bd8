package filesync

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

// version is a tree whose every file differs from that of other versions, at the same size.
func version(n byte, large bool) (content folders.Content, size int64) {
	content = folders.Content{}
	for i := range 12 {
		content[fmt.Sprintf("d%d/f%d", i%3, i)] = folders.Noise(n+byte(i), 10+i*3000)
	}
	if large {
		content["d0/weights"] = folders.Noise(n+12, smallFile+12345)
	}
	for _, text := range content {
		size += int64(len(text))
	}
	return content, size
}

// assertWhole checks that each file under a final name is one of the given versions.
func assertWhole(t *testing.T, dir string, versions ...folders.Content) {
	for name, got := range folders.Read(t, dir) {
		if _, isTemp := parseTemp(name); isTemp || strings.HasSuffix(name, "/") {
			continue
		}
		var allowed []string
		for _, v := range versions {
			allowed = append(allowed, folders.Digest(v[name]))
		}
		assert.Contains(t, allowed, got, name)
	}
}

// 2 paths × 2 directions × 36 seeds. Each case replaces the files of the one before.
func TestFaultsAtRandomPointsLoseNothing(t *testing.T) {
	t.Parallel()
	for _, server := range []string{"gnu", "busybox"} {
		for direction, name := range []string{"upload", "download"} {
			t.Run(server+" "+name, func(t *testing.T) {
				t.Parallel()
				r := overSSH(t, servers[server])
				r.noticeSilenceAfter(t, time.Second)
				old, _ := version(255, true)
				w := r.ways(t, old)[direction]
				_, err := w.copy(t.Context(), r.Syncer, Options{})
				require.NoError(t, err)

				for seed := range byte(testkit.Samples(36)) {
					random := rand.New(rand.NewPCG(uint64(seed), uint64(direction)))
					content, size := version(seed, seed%5 == 0)
					folders.Write(t, w.from, content)
					r.put(t, nil)
					faultName, fault := r.randomFault(random)
					var struck atomic.Bool
					r.link.After(random.Int64N(size), func() {
						struck.Store(true)
						assertWhole(t, w.to, old, content)
						fault()
					})
					_, err := w.copy(t.Context(), r.Syncer, Options{})
					require.NoError(t, err, "seed %d, %s", seed, faultName)
					require.True(t, struck.Load())
					require.EventuallyWithT(t, func(c *assert.CollectT) {
						assert.Equal(c, folders.Describe(t, w.from), folders.Describe(t, w.to))
					}, 10*time.Second, 10*time.Millisecond, "seed %d, %s", seed, faultName)
					r.link.SetRate(0)
					for name, text := range content {
						old[name] = text
					}
				}
			})
		}
	}
}

func (r *rig) randomFault(random *rand.Rand) (string, func()) {
	pause := time.Duration(random.IntN(200)) * time.Millisecond
	switch roll := random.IntN(20); {
	case roll < 8:
		return "cut", r.link.Cut
	case roll < 10:
		return "outage", func() {
			r.link.Refuse(true)
			r.link.Cut()
			time.AfterFunc(pause, func() { r.link.Refuse(false) })
		}
	case roll < 13:
		return "freeze", func() { r.link.Freeze(); time.AfterFunc(pause, r.link.Thaw) }
	case roll < 16:
		return "freeze for good", r.link.Forget
	default:
		return "slow", func() { r.link.SetRate(1e6); time.AfterFunc(pause, func() { r.link.SetRate(200e6) }) }
	}
}

func eachResumingPath(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	for _, name := range []string{"gnu", "busybox"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, overSSH(t, servers[name]))
		})
	}
}

const resumedSize = 24 << 20

// interrupt stops a transfer for good part of the way through, and returns the partial file.
func (r *rig) interrupt(t *testing.T, w way) string {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	doomed := r.connect(t, "")
	found, err := doomed.probe(ctx)
	require.NoError(t, err)
	// A busy machine looks distant, and eight stripes could hold nearly all that was sent in their windows.
	found.roundTrip = 0
	r.link.After(resumedSize*3/4, func() { cancel(); r.link.Cut() })
	_, err = w.copy(ctx, doomed, Options{})
	require.ErrorIs(t, err, context.Canceled)
	left, err := os.ReadDir(w.to)
	require.NoError(t, err)
	require.Len(t, left, 1)
	require.Regexp(t, tempPattern, left[0].Name())
	return w.to + "/" + left[0].Name()
}

func TestLaterProcessGoesOnFromWhatIsVerified(t *testing.T) {
	eachResumingPath(t, func(t *testing.T, r *rig) {
		r.eachWay(t, folders.Content{"model": folders.Noise(1, resumedSize)}, func(t *testing.T, w way, sync func(Options) Result) {
			partial, err := os.OpenFile(r.interrupt(t, w), os.O_WRONLY, 0)
			require.NoError(t, err)
			_, err = partial.WriteAt([]byte("damage"), 1000)
			require.NoError(t, err)
			require.NoError(t, partial.Close())

			before := r.link.Bytes()
			result := sync(Options{})
			require.Equal(t, folders.Read(t, w.from), folders.Read(t, w.to))
			require.Less(t, r.link.Bytes()-before, int64(resumedSize*3/4))
			require.InDelta(t, r.link.Bytes()-before, result.Bytes, 1<<20)
		})
	})
}

func TestPartialCopyOfAnOlderVersionIsDropped(t *testing.T) {
	eachResumingPath(t, func(t *testing.T, r *rig) {
		r.eachWay(t, folders.Content{"model": folders.Noise(1, resumedSize)}, func(t *testing.T, w way, sync func(Options) Result) {
			r.interrupt(t, w)
			folders.Write(t, w.from, folders.Content{"model": "retrained"})
			sync(Options{})
			require.Equal(t, folders.Content{"model": "retrained"}, folders.Read(t, w.to))
		})
	})
}

func TestLinkThatKeepsBreakingStillDelivers(t *testing.T) {
	eachResumingPath(t, func(t *testing.T, r *rig) {
		content := folders.Content{"model": folders.Noise(1, 12<<20)}
		for i := range byte(30) {
			content[fmt.Sprint("shard", i)] = folders.Noise(i, 200_000)
		}
		r.eachWay(t, content, func(t *testing.T, w way, sync func(Options) Result) {
			for i := range int64(15) {
				defer r.link.After((i+1)*8<<20, r.link.Cut)()
			}
			before := r.link.Bytes()
			require.Equal(t, 31, sync(Options{}).Files)
			require.Equal(t, folders.Read(t, w.from), folders.Read(t, w.to))
			require.Less(t, r.link.Bytes()-before, int64(15*8<<20), "it got through while the link was still breaking")
		})
	})
}

func TestLinkThatStaysDownIsAClearError(t *testing.T) {
	t.Parallel()
	r := overSSH(t, servers["gnu"])
	r.noticeSilenceAfter(t, time.Second)
	r.config.Timeout = time.Millisecond
	r.put(t, folders.Content{"copy/model": "old"})
	r.link.After(1<<20, func() { r.link.Refuse(true); r.link.Cut() })
	_, err := r.Upload(t.Context(), folders.New(t, folders.Content{"model": folders.Noise(1, 3<<20)}), "copy", Options{})
	require.ErrorIs(t, err, errs.ErrConnectionLost)
	require.ErrorContains(t, err, "call again")
	require.Equal(t, "old", folders.Read(t, r.path("copy"))["model"])
}

// breaking loses the connection once so many bytes of each range are read, or with none, at once.
type breaking struct {
	tree
	after int64
}

func (b breaking) readRange(ctx context.Context, path string, part span) (io.ReadCloser, error) {
	data, err := b.tree.readRange(ctx, path, span{part.offset, b.after})
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(data, iotest.ErrReader(errs.ErrConnectionLost)), data}, err
}

func (b breaking) list(ctx context.Context, q query) (*listing, error) {
	if b.after == 0 {
		return nil, errs.ErrConnectionLost
	}
	return b.tree.list(ctx, q)
}

func TestTheTimeoutStartsAnewOnceAnUnfinishedFileGetsFurther(t *testing.T) {
	t.Parallel()
	r := direct(t, false)
	r.config.Timeout = time.Nanosecond
	w := r.ways(t, folders.Content{"model": folders.Noise(1, 2*smallFile)})[1]
	losses := []int64{0, 1 << 20, 0, 0}
	_, err := r.newTransfer(Options{}).run(t.Context(), w.to, w.from, func(to, from place) (place, place) {
		if len(losses) > 0 {
			source := breaking{from.at(from.path), losses[0]}
			from.at, losses = func(string) tree { return source }, losses[1:]
		}
		return from, to
	})
	require.NoError(t, err)
	require.Equal(t, folders.Read(t, w.from), folders.Read(t, w.to))
}

func TestCancellingFreesAFrozenTransferAtOnce(t *testing.T) {
	eachResumingPath(t, func(t *testing.T, r *rig) {
		r.noticeSilenceAfter(t, time.Hour)
		for _, w := range r.ways(t, folders.Content{"model": folders.Noise(1, 16<<20)}) {
			ctx, cancel := context.WithCancel(t.Context())
			r.link.After(2<<20, func() { r.link.Freeze(); time.AfterFunc(200*time.Millisecond, cancel) })
			_, err := w.copy(ctx, r.Syncer, Options{})
			require.ErrorIs(t, err, context.Canceled)
			r.link.Thaw()
		}
	})
}

func TestFullDiskKeepsTheOldFile(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]sshd.Config{"gnu": {}, "busybox": {Busybox: true}} {
		for _, size := range []int{2 << 20, 6 << 20} {
			t.Run(fmt.Sprint(name, size), func(t *testing.T) {
				t.Parallel()
				config := config
				config.SmallDisk = 1 << 20
				r := overSSH(t, config)
				require.NoError(t, r.WriteFile(t.Context(), "small/model", []byte("old"), 0o644))
				_, err := r.Upload(t.Context(), folders.New(t, folders.Content{"model": folders.Noise(1, size)}), "small", Options{})
				require.ErrorContains(t, err, "disk is full")
				require.ErrorContains(t, err, "model")
				data, err := r.ReadFile(t.Context(), "small/model")
				require.NoError(t, err)
				require.Equal(t, "old", string(data))

				// It fits only if the failure gave its space back.
				fits := folders.Noise(2, 900<<10)
				require.NoError(t, r.WriteFile(t.Context(), "small/model", []byte(fits), 0o644))
				data, err = r.ReadFile(t.Context(), "small/model")
				require.NoError(t, err)
				require.Equal(t, folders.Digest(fits), folders.Digest(string(data)))
			})
		}
	}
}

func TestATreeSentToAFullDiskLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	content := folders.Content{}
	for i := range batchFiles + 100 {
		content[fmt.Sprint("f", i)] = "new"
	}
	for name, config := range map[string]sshd.Config{"gnu": {SmallDisk: 1 << 20}, "busybox": {Busybox: true, SmallDisk: 1 << 20}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := overSSH(t, config)
			require.NoError(t, r.WriteFile(t.Context(), "small/f1", []byte("old"), 0o644))
			require.NoError(t, r.newTransfer(Options{}).visit(t.Context(), "small", func(there place, v *visit) error {
				require.Error(t, v.run(t.Context(), call{lines: "cat /dev/zero >small/filler"}))
				_, err := r.Upload(t.Context(), folders.New(t, content), "small", Options{})
				require.ErrorContains(t, err, "disk is full")
				left, err := there.at(there.path).list(t.Context(), query{folders: []string{"."}})
				require.NoError(t, err)
				require.Equal(t, 2, left.count)
				return nil
			}))
			data, err := r.ReadFile(t.Context(), "small/f1")
			require.NoError(t, err)
			require.Equal(t, "old", string(data))
		})
	}
}
