package search

import "slices"

// Adaptive stops trials that are unlikely to become the best. It needs no settings, and all its values are equal.
func Adaptive() Stopper { return adaptive{} }

type adaptive struct{}

func (adaptive) Stop(trials []Trial, i int) bool {
	n := len(trials[i].Curve)
	if n != 3 && n != 9 && n != 27 && n != 81 {
		return false
	}
	own, peers, ahead := slices.Min(trials[i].Curve), 0, 0
	for _, t := range trials[max(0, len(trials)-100):] {
		if len(t.Curve) >= n {
			peers++
			if slices.Min(t.Curve[:n]) < own {
				ahead++
			}
		}
	}
	return 3*ahead >= peers
}
