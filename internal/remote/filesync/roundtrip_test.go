package filesync

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

var oddNames = []string{
	"a", "b.txt", "my data", "é", "日本語", "it's", `"q"`, "$(touch x)", "`id`", "new\nline", "cr\r", "tab\t", "-rf", "--", "-",
	`back\slash`, `\n`, "*", "?", "[a]", "{a,b}", "~", "#", "!", "(", ";", "&", "a b ", " lead", "%s", ".hidden", "...", "@x", "h:p",
	strings.Repeat("long", 63),
}

// randomTree fills dir, and returns how many regular files it made.
func randomTree(t *testing.T, random *rand.Rand, dir string) (files int) {
	names := oddNames
	if runtime.GOOS == "linux" {
		names = append(slices.Clone(names), "not\xffutf8")
	}
	pick := func(from []string) string { return from[random.IntN(len(from))] }
	dirs, made := []string{"."}, []string{"."}
	for range random.IntN(40) {
		name := path.Join(pick(dirs), pick(names))
		if slices.Contains(made, name) || len(name) > 700 {
			continue
		}
		full := filepath.Join(dir, name)
		switch roll := random.IntN(10); {
		case roll < 3:
			require.NoError(t, os.Mkdir(full, 0o755))
			dirs = append(dirs, name)
		case roll < 4:
			require.NoError(t, os.Symlink(relative(path.Dir(name), pick(made)), full))
		default:
			size := []int{0, 1, 511, 512, 5000, packetSize, 100_000}[random.IntN(7)]
			if random.IntN(60) == 0 {
				size = smallFile + random.IntN(3)
			}
			require.NoError(t, os.WriteFile(full, []byte(folders.Noise(byte(random.Int()), size)), 0o600))
			files++
		}
		made = append(made, name)
	}
	for _, name := range slices.Backward(made[1:]) {
		full := filepath.Join(dir, name)
		info, err := os.Lstat(full)
		require.NoError(t, err)
		modes := []fs.FileMode{0o644, 0o755, 0o600, 0o444, 0o666, 0o500}
		if info.IsDir() {
			modes = []fs.FileMode{0o755, 0o700, 0o555, 0o777, 0o500}
		}
		if info.Mode().Type() != fs.ModeSymlink {
			// Few times, so that different files often have the same size and time.
			require.NoError(t, os.Chtimes(full, time.Time{}, time.Unix(1e9+random.Int64N(2), 123456789)))
			require.NoError(t, os.Chmod(full, modes[random.IntN(len(modes))]))
		}
	}
	return files
}

// Each tree is mirrored over the one before, so that files, links and folders replace each other.
func TestRandomTreesRoundTrip(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig) {
		back := filepath.Join(folders.New(t, nil), "back")
		for seed := range uint64(8) {
			source := folders.New(t, nil)
			files := randomTree(t, rand.New(rand.NewPCG(seed, 1)), source)
			want, label := folders.Describe(t, source), fmt.Sprint("seed ", seed)
			for pass := range 2 {
				up, err := r.Upload(t.Context(), source, "tree", Options{Mirror: true})
				require.NoError(t, err, label)
				require.Equal(t, want, folders.Describe(t, r.path("tree")), label)
				down, err := r.Download(t.Context(), "tree", back, Options{Mirror: true})
				require.NoError(t, err, label)
				require.Equal(t, want, folders.Describe(t, back), label)

				for _, result := range []Result{up, down} {
					require.Empty(t, result.Skipped, label)
					require.Equal(t, files, result.Files+result.Unchanged, label)
					if pass > 0 {
						require.Zero(t, result.Files, label)
					}
				}
			}
		}
	})
}

func TestLargeFilesRoundTrip(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig) {
		content := folders.Content{"weights": folders.Noise(1, 9<<20+17), "log": strings.Repeat("loss 0.25\n", 600_000)}
		r.eachWay(t, content, func(t *testing.T, w way, sync func(Options) Result) {
			require.Equal(t, Result{Files: 2, Bytes: 9<<20 + 17 + 6e6}, sync(Options{}))
			require.Equal(t, folders.Describe(t, w.from), folders.Describe(t, w.to))
			require.Equal(t, Result{Unchanged: 2}, sync(Options{}))
		})
	})
}

func TestProbeChoosesThePath(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]tools{
		"gnu":      {gnu: true, perl: true, find: true, codec: zstdCodec, hash: "sha256sum"},
		"slim":     {gnu: true, find: true, codec: gzipCodec, hash: "sha256sum"},
		"busybox":  {find: true, codec: gzipCodec, hash: "sha256sum"},
		"no tools": {},
	} {
		found, err := overSSH(t, servers[name]).probe(t.Context())
		require.NoError(t, err)
		found.roundTrip, found.skew = 0, 0
		require.Equal(t, want, *found, name)
	}
}
