package vastaitest

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
)

// Download is a shell function for an instance's commands. It passes $1 gigabytes through the instance's interface.
const Download = `download() { (cd /sys/class/net/eth0/statistics && echo $(($(cat rx_bytes) + $1 * 1000000000)) >next && mv next rx_bytes); }; `

// newInterfaces makes what an instance sees as /sys/class/net, since it really has the host's network.
func (c *Cloud) newInterfaces() string {
	dir := c.Folder()
	counters := filepath.Join(dir, "eth0", "statistics")
	_ = os.MkdirAll(counters, 0o755) // without them, an instance with a limit fails
	for _, name := range []string{"rx_bytes", "tx_bytes"} {
		_ = os.WriteFile(filepath.Join(counters, name), []byte("0\n"), 0o644)
	}
	return dir
}

// charges is in dollars, by Vast.ai's names. The image's pull shows on no counter of the instance.
func (c *Cloud) charges(i *instance) map[string]float64 {
	text, _ := os.ReadFile(filepath.Join(i.binds["/sys/class/net"], "eth0", "statistics", "rx_bytes"))
	received, _ := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
	hours, hourly := time.Since(i.created).Hours(), i.offer.OnDemand
	if !i.destroyed.IsZero() {
		hours = i.destroyed.Sub(i.created).Hours()
	}
	if i.Price != nil {
		hourly = *i.Price
	}
	return map[string]float64{
		"gpu": hours * hourly, "disk": hours * i.Disk * StorageCost / 720, "bwd": (received/1e9 + c.behaviour.PullGB) * i.offer.DownCost, "bwu": 0,
	}
}

// Bill is the dollars that all instances have been charged.
func (c *Cloud) Bill() (sum float64) {
	c.Lock()
	defer c.Unlock()
	for _, i := range c.billed {
		for _, amount := range c.charges(i) {
			sum += amount
		}
	}
	return sum
}

// listCharges gives a page for each instance, the latest first.
func (c *Cloud) listCharges(r cloudtest.Request) cloudtest.Response {
	if c.behaviour.NoBillingRight {
		return failure(http.StatusUnauthorized, "auth_error", "This key lacks billing_read")
	}
	var filters struct{ Day struct{ Gte, Lte int64 } }
	if json.Unmarshal([]byte(r.URL.Query().Get("select_filters")), &filters) != nil || filters.Day.Gte == 0 || filters.Day.Lte == 0 {
		return failure(http.StatusBadRequest, "", "Must provide both 'day' gte and lte filters for instance charges")
	}
	after, _ := strconv.ParseInt(r.URL.Query().Get("after_token"), 10, 64)
	reply := cloudtest.Object{"success": true, "next_token": nil, "results": []cloudtest.Object{}}
	for _, i := range slices.Backward(c.billed) {
		if day := i.created.Truncate(24 * time.Hour).Unix(); after != 0 && i.id >= after || day < filters.Day.Gte || day > filters.Day.Lte {
			continue
		}
		var items []cloudtest.Object
		for kind, amount := range c.charges(i) {
			if c.behaviour.BillLags && kind == "bwd" {
				amount = c.behaviour.PullGB * i.offer.DownCost
			}
			items = append(items, cloudtest.Object{"type": kind, "source": nil, "amount": math.Round(amount*1000) / 1000})
		}
		reply["results"] = []cloudtest.Object{{"type": "instance", "source": fmt.Sprint("instance-", i.id), "items": items}}
		reply["next_token"] = strconv.FormatInt(i.id, 10)
		break
	}
	return cloudtest.OK(reply)
}

// Receive sets how many gigabytes a reservation's instance has received.
func (c *Cloud) Receive(id string, gigabytes int64) {
	c.each(id, func(i *instance) {
		counter := filepath.Join(i.binds["/sys/class/net"], "eth0", "statistics", "rx_bytes")
		if os.WriteFile(counter+".next", fmt.Appendln(nil, gigabytes*1e9), 0o644) == nil {
			_ = os.Rename(counter+".next", counter) // else the test's sums differ
		}
	})
}

// Touch makes a file in the /tmp of a reservation's instance, so that a test can cue a job without a client.
func (c *Cloud) Touch(id, name string) (err error) {
	c.each(id, func(i *instance) { err = os.WriteFile(filepath.Join(i.binds["/tmp"], name), nil, 0o644) })
	return err
}
