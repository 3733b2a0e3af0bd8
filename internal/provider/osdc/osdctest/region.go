package osdctest

import (
	"slices"
	"strings"
	"time"
)

// SpotNodePrice is the served price of a spot node of any type, in dollars an hour.
const SpotNodePrice = "16.0"

type region struct {
	*Server
	name, domain string
	total        map[string]int // GPUs on its nodes
	capacity     map[string]int // those that other users do not hold
	pooled       []string

	reservations map[string]Item // an item is replaced, never changed
	versions     map[string][]version
	disks        map[diskKey]Item
	operations   []Item

	pods      map[string]*pod
	hosts     map[string]string // the tunnel's mappings, from a first label to a pod; never removed
	volumes   map[string]*volume
	snapshots []*snapshot // oldest first
}

func newRegion(s *Server, name string) *region {
	const slices = " h100-mig-1g h100-mig-2g h100-mig-3g b200-mig-1g b200-mig-2g b200-mig-3g"
	facts := map[string]struct{ domain, types, pooled, drained string }{
		Prod:    {"devservers.io", "b200 h200 h100 a100 t4 l4 a10g rtxpro6000 cpu-x86 cpu-arm" + slices, "h100 b200 cpu-x86 cpu-arm" + slices, "a100 t4 l4 a10g rtxpro6000"},
		Spot:    {"east1.devservers.io", "b300 b200 h200 h100 a100 t4 l4 rtxpro6000 cpu-spot cpu-x86", "", ""},
		Staging: {"test.devservers.io", "t4 t4-small h100 cpu-x86 cpu-arm", "t4 cpu-x86 cpu-arm", "h100 t4-small"},
	}[name]
	r := &region{
		Server: s, name: name, domain: facts.domain, total: map[string]int{}, capacity: map[string]int{}, pooled: strings.Fields(facts.pooled),
		reservations: map[string]Item{}, versions: map[string][]version{}, disks: map[diskKey]Item{},
		pods: map[string]*pod{}, hosts: map[string]string{}, volumes: map[string]*volume{},
	}
	for gpuType := range strings.FieldsSeq(facts.types) {
		r.total[gpuType], r.capacity[gpuType] = 128, 128
	}
	for gpuType := range strings.FieldsSeq(facts.drained) {
		r.total[gpuType], r.capacity[gpuType] = 0, 0
	}
	r.refill()
	return r
}

func isCPU(gpuType string) bool { return strings.HasPrefix(gpuType, "cpu-") }

func perNode(gpuType string) int {
	switch gpuType {
	case "cpu-x86", "cpu-arm", "cpu-spot":
		return 0
	case "t4-small":
		return 1
	case "b200-mig-2g", "b200-mig-3g":
		return 2
	case "t4", "l4", "a10g", "rtxpro6000", "b200-mig-1g":
		return 4
	case "h100-mig-1g":
		return 16
	}
	return 8
}

func (r *region) isSpot(gpuType string) bool { return r.name == Spot && gpuType != "cpu-x86" }

// free counts GPUs, or the slots of a CPU type.
func (r *region) free(gpuType string) int {
	free := r.capacity[gpuType]
	for _, pod := range r.pods {
		if pod.gpuType == gpuType && pod.reservation != "" {
			free -= max(pod.gpus, 1)
		}
	}
	return max(free, 0)
}

// unheld is free without the GPUs of idle warm pods, which the server counts as free and does not evict.
func (r *region) unheld(gpuType string) int {
	unheld := r.capacity[gpuType]
	for _, pod := range r.pods {
		if pod.gpuType == gpuType {
			unheld -= max(pod.gpus, 1)
		}
	}
	return unheld
}

func (r *region) fits(request Item) bool {
	gpuType, count := request.Text("gpu_type"), int(request.Number("gpu_count"))
	return count <= perNode(gpuType) && max(count, 1) <= r.free(gpuType)
}

func (r *region) availability() []Item {
	var rows []Item
	for gpuType, total := range r.total {
		row := Item{
			"gpu_type": gpuType, "total_gpus": total, "available_gpus": r.free(gpuType), "gpus_per_instance": perNode(gpuType),
			"max_reservable": min(r.free(gpuType), max(4*perNode(gpuType), 1)), "last_updated_timestamp": 0, "size_etas": Item{},
		}
		if r.isSpot(gpuType) {
			row["spot_info"] = Item{"spot_price": SpotNodePrice, "spot_available": true}
			if total == 0 { // its first request starts a node
				row["available_gpus"], row["max_reservable"] = 0, 0
			}
		}
		rows = append(rows, row)
	}
	return rows
}

// runJobs does ten times a second what the server does each minute.
func (s *Server) runJobs() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.pause(100 * time.Millisecond) {
		for _, r := range s.regions {
			r.sweep()
			r.expire()
			r.refill()
		}
	}
}

func (r *region) sweep() {
	var queued []Item
	for _, it := range r.reservations {
		if it.status() == "queued" {
			queued = append(queued, it)
		}
	}
	slices.SortFunc(queued, func(a, b Item) int { return a.time("created_at").Compare(b.time("created_at")) })
	for i, it := range queued {
		switch {
		case r.backingUp(it) != nil, time.Since(it.time("created_at")) < 10*r.config.Step:
		case r.fits(it):
			r.setStatus(it.id(), "preparing", "Found available GPUs - preparing environment")
			r.invoke(func() {
				// It starts from the item, which lacks some of the message's options.
				if problem := r.allocate(it); problem != "" {
					r.pause(r.config.Step)
					r.setStatus(it.id(), "queued", "Allocation error: "+problem)
				}
			})
			return
		case it.Text("estimated_wait_minutes") == "":
			r.update(it.id(), Item{"queue_position": itoa(i + 1), "estimated_wait_minutes": "999999"})
		}
	}
}

func (r *region) expire() {
	for id, it := range r.reservations {
		now, pod, cold := Stamp(time.Now()), r.pods[it.Text("pod_name")], r.pods["gpu-dev-"+id[:8]]
		switch {
		case it.status() == "active" && time.Since(it.time("expires_at")) > r.config.ExpiryGrace:
			r.update(id, Item{"status": "expired", "expired_at": now, "reservation_ended": now})
			r.drain(it)
		case it.status() == "active" && pod == nil && it["pod_name"] != nil && time.Since(it.time("launched_at")) > r.config.PodChecks:
			reason := "Pod removed while node still running"
			if r.name == Spot {
				reason = "Spot instance reclaimed by AWS (" + it.Text("gpu_type") + ")"
			}
			r.update(id, Item{"status": "expired", "expired_at": now, "reservation_ended": now, "failure_reason": reason})
		case it.ended() && cold != nil && !cold.starting && !cold.draining:
			r.deletePod(cold.name)
			r.release(it)
		}
		// The flags go wrong as the server's do.
		if record := r.disks[keyOf(it)]; it.ended() && record != nil {
			record["in_use"] = false
			delete(record, "attached_to_reservation")
		}
	}
	for key, record := range r.disks {
		if (record.flag("is_backing_up") || record.Number("pending_snapshot_count") > 0) && r.newest(key) != nil {
			record["snapshot_count"] = record.Number("snapshot_count") + 1
			record["pending_snapshot_count"], record["is_backing_up"] = 0, false
		}
	}
}
