package runpodtest

import (
	"time"

	"github.com/gpudev-go/gpudev/internal/provider/cloud"
)

// In dollars per gigabyte and hour.
const containerPrice, volumePrice = 0.10 / 720, 0.07 / 720

func (p *pod) costUntil(end time.Time) float64 {
	return (p.cost + float64(p.Disk)*containerPrice) * end.Sub(p.created).Hours()
}

func (v *Volume) cost() float64 {
	if v.made.IsZero() {
		return 0
	}
	return float64(v.Size) * volumePrice * time.Since(v.made).Hours()
}

// billUntil charges each live pod up to the time that end gives for it.
func (c *Cloud) billUntil(end func(*pod) time.Time) float64 {
	sum := c.settled
	for _, p := range c.pods {
		sum += p.costUntil(end(p))
	}
	for _, v := range c.volumes {
		sum += v.cost()
	}
	return sum
}

func (c *Cloud) noteExposure() {
	c.exposure = max(c.exposure, c.billUntil(func(p *pod) time.Time { return cloud.Labelled("", p.Name).ExpiresAt }))
}

// Bill is the dollars charged for pods, and for the volumes that were made through the API.
// exposure is the most that it would ever have come to, had the pods of that moment run to their deadlines.
func (c *Cloud) Bill() (bill, exposure float64) {
	c.Lock()
	defer c.Unlock()
	return c.billUntil(func(*pod) time.Time { return time.Now() }), c.exposure
}
