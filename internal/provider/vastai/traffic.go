package vastai

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
)

const (
	noteMeter = "meter"
	// imageGB is assumed for the image's pull, which is billed before the instance can count.
	imageGB = 10
	// chargesFor is how long one reading of the charges serves all instances.
	chargesFor     = time.Minute
	chargesPerPage = 500
	day            = 24 * time.Hour
)

var chargesPace = cloud.Pace{Kind: "charges", Gap: 1200 * time.Millisecond}

// meterTerms is what a later process needs to start an instance's meter.
type meterTerms struct {
	Rate  money.Rate   `json:"rate"`
	Limit money.Micros `json:"limit,omitzero"`
}

func noteMeterTerms(notes provider.Notes, req provider.Request) {
	terms := meterTerms{Rate: req.Offer.Rate}
	if req.MaxDuration > 0 {
		terms.Limit = terms.Rate.Worst(req.MaxDuration)
	}
	if terms.Rate.BillsTraffic() {
		text, _ := json.Marshal(terms) // it has only numbers
		notes[noteMeter] = string(text)
	}
}

// startMeter is done at the first login, since the start-up script has no room for it.
func (d *driver) startMeter(ctx context.Context, ref provider.Ref, sh provider.Shell) error {
	if ref.Notes[noteMeter] == "" {
		return nil
	}
	var terms meterTerms
	if err := json.Unmarshal([]byte(ref.Notes[noteMeter]), &terms); err != nil {
		return errs.Errorf("read the prices of its traffic: %w", err)
	}
	meter := watchdog.Meter{Dir: watchdog.Dir(ref.ID), Rate: terms.Rate, Start: ref.Created, Limit: terms.Limit, EndLine: d.endLine()}
	return sh.Run(ctx, meter.Script(), nil, nil)
}

// charges is the last reading of the account's charges for traffic. A failure is kept as long, since a key may lack the right.
type charges struct {
	turn         *semaphore.Weighted
	asked, since time.Time
	bySource     map[string]money.Micros
	err          error
}

// TrafficBill implements provider.TrafficBiller.
func (d *driver) TrafficBill(ctx context.Context, ref provider.Ref, last bool) (money.Micros, error) {
	c, oldest, since := &d.charges, time.Now(), ref.Created.Truncate(day)
	if !last {
		oldest = oldest.Add(-d.Timing.Pause(chargesFor))
	}
	if err := c.turn.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer c.turn.Release(1)
	if c.asked.Before(oldest) || since.Before(c.since) {
		c.asked, c.since = time.Now(), since
		c.bySource, c.err = d.readCharges(ctx, since)
	}
	return c.bySource["instance-"+ref.Notes[cloud.NoteInstance]], c.err
}

func (d *driver) readCharges(ctx context.Context, since time.Time) (map[string]money.Micros, error) {
	query := url.Values{
		"select_filters": {fmt.Sprintf(`{"day":{"gte":%d,"lte":%d},"type":{"in":["instance"]}}`, since.Unix(), time.Now().Add(day).Unix())},
		"limit":          {strconv.Itoa(chargesPerPage)},
	}
	bySource := map[string]money.Micros{}
	for range maxPages {
		page, err := fetch[struct {
			Results []struct {
				Source string
				Items  []struct {
					Type   string
					Amount float64
				}
			}
			Next string `json:"next_token"`
		}](ctx, d, cloud.Call{Method: http.MethodGet, Path: "/v0/charges/", Query: query, Pace: chargesPace})
		if err != nil {
			return nil, err
		}
		if page.Results == nil {
			return nil, d.Lacks("results")
		}
		for _, contract := range page.Results {
			for _, item := range contract.Items {
				if (item.Type == "bwd" || item.Type == "bwu") && money.Valid(item.Amount) {
					bySource[contract.Source] += money.FromDollars(item.Amount)
				}
			}
		}
		if page.Next == "" {
			return bySource, nil
		}
		if page.Next == query.Get("after_token") {
			break
		}
		query.Set("after_token", page.Next)
	}
	return nil, d.Lacks("a token that leads to the last page")
}
