//go:build unix

package workdir

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

// BenchmarkTrialFolder times each script, with the start of its shell.
func BenchmarkTrialFolder(b *testing.B) {
	for _, packages := range []int{0, 900, 3000} {
		b.Run(fmt.Sprint(packages*10+51, " files"), func(b *testing.B) {
			r := newRig(b, "sh")
			text := strings.Repeat("x", 4000)
			content := many(folders.Content{"weights": strings.Repeat("x", 1<<20)}, "src", 50, text)
			for i := range packages {
				many(content, fmt.Sprint(".venv/lib/", i/30, "/", i), 10, text)
			}
			r.write(r.base, content)
			spent := map[string]time.Duration{}
			run := func(name, script string) {
				start := time.Now()
				r.sh(script)
				spent[name] += time.Since(start)
			}
			run("freeze", Freeze(r.base, r.template, nil, nil))
			for b.Loop() {
				run("make", Make(r.template, r.dir))
				run("check", Check(r.template))
				run("remove", Remove(r.dir))
			}
			spent["freeze"] *= time.Duration(b.N)
			for name, total := range spent {
				b.ReportMetric(total.Seconds()*1000/float64(b.N), name+"-ms")
			}
		})
	}
}
