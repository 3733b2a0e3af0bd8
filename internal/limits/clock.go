package limits

import "time"

// clock keeps midnight where it was while the computer's clock is set back. After a day, it believes the computer.
type clock struct {
	Boot string `json:"boot,omitempty"`
	// Origin is its reading when Uptime was 0.
	Origin time.Time `json:"origin,omitzero"`
	// AheadSince is the uptime at which it was first ahead of the computer's.
	AheadSince time.Duration `json:"ahead_since,omitzero"`
}

// reading is what the computer says of the time. Boot is "" where Uptime does not compare between processes.
type reading struct {
	Now    time.Time
	Boot   string
	Uptime time.Duration
}

// ahead takes in a reading, and says how far the computer's clock is behind.
func (c *clock) ahead(r reading) time.Duration {
	origin := r.Now.Add(-r.Uptime).UTC()
	ahead := c.Origin.Sub(origin)
	if r.Boot == "" || r.Boot != c.Boot || ahead < time.Second || c.AheadSince > 0 && r.Uptime-c.AheadSince > days.longest {
		*c = clock{Boot: r.Boot, Origin: origin}
		return 0
	}
	if c.AheadSince == 0 {
		c.AheadSince = r.Uptime
	}
	return ahead
}
