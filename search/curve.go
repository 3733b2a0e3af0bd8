package search

import "math"

// curve is a trial's objective at each report. Steps count from 1.
type curve []float64

// lowest is +Inf for a curve that has nothing but NaN.
func (c curve) lowest() float64 {
	low, _ := c.lowestAndAge()
	return low
}

// lowestAndAge also says how many steps have passed since the lowest value.
func (c curve) lowestAndAge() (low float64, age int) {
	low, age = math.Inf(1), len(c)
	for i, x := range c {
		if x < low {
			low, age = x, len(c)-1-i
		}
	}
	return low, age
}

func (c curve) until(step int) curve { return c[:min(step, len(c))] }

// recent is the last third of the curve, and at least two steps.
func (c curve) recent() curve { return c[max(0, len(c)-max(2, len(c)/3)):] }

// stalled reports whether the recent steps brought no new low.
func (c curve) stalled() bool {
	_, age := c.lowestAndAge()
	return age >= 2 && 3*age >= len(c)
}

// settled reports whether the trial's value is final, so that it can be compared with trials that ran for longer.
func settled(t Trial) bool {
	return t.State == Finished || t.State == Stopped && curve(t.Curve).stalled()
}

// jitter is about the standard deviation of the noise in the later half. Only movement that is undone counts,
// so a steady fall or rise has none.
func (c curve) jitter() float64 {
	c = c[max(0, min(len(c)/2, len(c)-5)):]
	var up, down float64
	for i := 1; i < len(c); i++ {
		if change := c[i] - c[i-1]; finite(change) {
			up, down = up+max(change, 0), down-min(change, 0)
		}
	}
	return 2 * min(up, down) / float64(max(1, len(c)-1))
}

// forecast is how much further the curve would fall by the given step if it followed a power law.
// That errs on the hopeful side, since most curves flatten sooner.
func (c curve) forecast(step float64) float64 {
	n := float64(len(c))
	if n < 2 || step <= n {
		return 0
	}
	// Under a power law, the gains over spans that grow by a fixed factor form a geometric series.
	factor := min(2, math.Sqrt(n))
	middle := c.lowestBy(n / factor)
	before, last := c.lowestBy(max(1, n/factor/factor))-middle, middle-c.lowest()
	if last <= 0 || !finite(last) {
		return 0
	}
	ratio := factor // a straight line, which is as much as a curve is trusted to keep up
	if before*factor > last {
		ratio = last / before
	}
	spans := math.Log(step/n) / math.Log(factor)
	if math.Abs(ratio-1) < 1e-6 {
		return last * spans
	}
	return last * ratio * (1 - math.Pow(ratio, spans)) / (1 - ratio)
}

// lowestBy interpolates between whole steps.
func (c curve) lowestBy(step float64) float64 {
	whole := math.Floor(step)
	from, to := c.until(int(whole)).lowest(), c.until(int(whole)+1).lowest()
	return from + (to-from)*(step-whole)
}
