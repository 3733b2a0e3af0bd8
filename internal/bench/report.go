package main

import (
	"fmt"
	"io"
	"strings"
	"time"
)

const (
	leastTunnelShare = 0.8
	mostMemory       = 150 << 20
	// mostGrowth is what still counts as linear, at ten times the size.
	mostGrowth = 12.5
)

// report holds the rows of the tables.
type report struct{ speed, tunnel, slim, scale, bucket, again [][]string }

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

func show(d time.Duration) string {
	switch {
	case d >= time.Second:
		return fmt.Sprintf("%.2f s", d.Seconds())
	case d >= 100*time.Millisecond:
		return fmt.Sprintf("%.0f ms", d.Seconds()*1000)
	}
	return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
}

func ratio(a, b time.Duration) float64 { return float64(a) / float64(b) }

// comparison is gpudev's time beside another.
type comparison struct {
	work         string
	over         link
	ours, theirs time.Duration
	peer         string
}

func (r *report) add(c comparison, result, target string, met bool) {
	r.speed = append(r.speed, []string{c.work, string(c.over), show(c.ours), c.peer, show(c.theirs), result, target, verdict(met)})
}

// beside adds a row that has no target.
func (r *report) beside(c comparison) {
	r.speed = append(r.speed, []string{c.work, string(c.over), show(c.ours), c.peer, show(c.theirs), fmt.Sprintf("%.2f×", ratio(c.theirs, c.ours)), "", ""})
}

// faster adds a row whose target is a factor.
func (r *report) faster(c comparison, least float64) {
	factor := ratio(c.theirs, c.ours)
	r.add(c, fmt.Sprintf("%.2f×", factor), fmt.Sprintf("≥ %g×", least), factor >= least)
}

// atMost adds a row whose target is a multiple of the other time.
func (r *report) atMost(c comparison, most float64) {
	factor := ratio(c.ours, c.theirs)
	r.add(c, fmt.Sprintf("%.2f× as long", factor), fmt.Sprintf("≤ %g×", most), factor <= most)
}

// share adds a row whose target is a part of the other's speed.
func (r *report) share(c comparison, least float64) {
	part := ratio(c.theirs, c.ours)
	r.add(c, percent(part), "≥ "+percent(least), part >= least)
}

func percent(part float64) string { return fmt.Sprintf("%.0f%%", 100*part) }

func (r *report) throughTunnel(work string, direct, through time.Duration) {
	part := ratio(direct, through)
	r.tunnel = append(r.tunnel, []string{work, show(direct), show(through), percent(part), "≥ " + percent(leastTunnelShare), verdict(part >= leastTunnelShare)})
}

func (r *report) onSlimImage(work string, ours, rsync time.Duration) {
	r.slim = append(r.slim, []string{work, show(ours), show(rsync), fmt.Sprintf("%.2f×", ratio(rsync, ours)), "≥ 1×", verdict(ours <= rsync)})
}

func (r *report) growth(work string, small, large outcome) {
	factor := ratio(large.Took, small.Took)
	r.scale = append(r.scale, []string{
		work, show(small.Took), show(large.Took), fmt.Sprintf("%.1f×", factor), verdict(factor <= mostGrowth),
		fmt.Sprintf("%d MiB", large.PeakMemory>>20), verdict(large.PeakMemory < mostMemory),
	})
}

func mebibytes(size int64) string { return fmt.Sprintf("%.1f MiB", float64(size)/(1<<20)) }

func (r *report) onBucket(work string, ours, rclone, tuned usage) {
	cell := func(u usage) string { return fmt.Sprintf("%s, %d MiB", show(u.Took), u.PeakMemory>>20) }
	r.bucket = append(r.bucket, []string{
		work, cell(ours), cell(rclone), fmt.Sprintf("%.2f×", ratio(rclone.Took, ours.Took)), verdict(ours.Took <= rclone.Took),
		verdict(ours.PeakMemory < mostStoreMemory), cell(tuned), fmt.Sprintf("%.2f×", ratio(tuned.Took, ours.Took)),
	})
}

func (r *report) publishedAgain(fileSize, first, second int64) {
	const records = 256 << 10 // the list of files, and the requests' headers
	work := fmt.Sprintf("A model of %d files of %s", modelFiles, mebibytes(fileSize))
	r.again = append(r.again, []string{work, mebibytes(first), mebibytes(second), verdict(second < fileSize+records)})
}

func (r *report) print(w io.Writer) {
	printTable(w, r.speed, "Work", "Link", "gpudev", "Beside", "Its time", "Result", "Target", "Verdict")
	printTable(w, r.tunnel, "Work, at 40 ms", "Direct", "Through the tunnel", "Speed kept", "Target", "Verdict")
	printTable(w, r.slim, "Work, at 40 ms", "gpudev on busybox", "`rsync -az` on the full server", "Result", "Target", "Verdict")
	printTable(w, r.scale, "Work", "A tenth of it", "All of it", "Growth", fmt.Sprintf("≤ %g×", mostGrowth), "Peak memory", fmt.Sprintf("< %d MiB", mostMemory>>20))
	printTable(w, r.bucket, "Work", "gpudev", "rclone", "Result", "≥ 1×", fmt.Sprintf("< %d MiB", mostStoreMemory>>20), "rclone, tuned", "Result")
	printTable(w, r.again, "Work", "Sent at first", "Sent with one file changed", "Only that file")
}

func printTable(w io.Writer, rows [][]string, heads ...string) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(w, "| %s |\n|%s\n", strings.Join(heads, " | "), strings.Repeat("---|", len(heads)))
	for _, row := range rows {
		fmt.Fprintf(w, "| %s |\n", strings.Join(row, " | "))
	}
	fmt.Fprintln(w)
}
