package osdctest

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	itoa           = strconv.Itoa
	currentVersion = regexp.MustCompile(`^(0\.([7-9]|\d\d+)|[1-9]\d*\.\d+)\.\d+$`)
)

const outdated = "Your gpu-dev CLI version is outdated. Minimum required version is 0.7.0."

func (r *region) reserve(m Item) {
	id := m.id()
	if !r.pass(InQueue) {
		return
	}
	if (Call{Message: m}).Kind() == "reserve" {
		if !currentVersion.MatchString(m.Text("version")) {
			r.setStatus(id, "failed", "CLI version validation failed")
			r.update(id, Item{"failure_reason": outdated})
			return
		}
		if r.warmEligible(m) && r.claim(m, false) {
			return
		}
	}
	if !r.replace(m, "pending", "name", "dockerimage") {
		return
	}
	if m["name"] == nil {
		r.update(id, Item{"name": fmt.Sprintf("%vx %s reservation", m["gpu_count"], strings.ToUpper(m.Text("gpu_type")))})
	}
	if problem := r.validate(m); problem != "" {
		r.setStatus(id, "failed", "Validation error: "+problem)
		return
	}
	if !r.pass(Pending) {
		return
	}
	if !r.fits(m) {
		r.update(id, Item{"queue_position": 1, "estimated_wait_minutes": 15})
		r.setStatus(id, "queued", "No "+strings.ToUpper(m.Text("gpu_type"))+" nodes available - position #1 in queue")
		return
	}
	r.setStatus(id, "preparing", "Found available GPUs - preparing resources")
	if !r.pause(r.config.Step) || !r.replace(m, "preparing", "name", "jupyter_enabled") {
		return
	}
	r.update(id, Item{"pod_name": "gpu-dev-" + id[:8], "cli_version": m["version"]})
	if problem := r.allocate(m); problem != "" {
		r.setStatus(id, "failed", "Processing error: "+problem)
	}
}

// replace is the server's one conditional write.
func (r *region) replace(m Item, status string, keep ...string) bool {
	if old := r.reservations[m.id()]; old.ended() || old["cancelled_at"] != nil {
		return false
	}
	r.put(newItem(m, status, append(keep, "disk_name", "no_persistent_disk")))
	return true
}

func newItem(m Item, status string, keep []string) Item {
	it := m.pick(append(keep, "reservation_id", "user_id", "github_user", "gpu_type", "gpu_count")...)
	duration := cmp.Or(m.Number("duration_hours"), 8)
	maps.Copy(it, Item{
		"status": status, "duration_hours": duration,
		"created_at": cmp.Or(m.Text("created_at"), Stamp(time.Now())), "expires_at": Stamp(time.Now().Add(hours(duration))),
	})
	return it
}

func (r *region) validate(m Item) string {
	gpuType, count := m.Text("gpu_type"), m.Number("gpu_count")
	switch {
	case m["gpu_count"] == nil:
		return "Missing required field: gpu_count"
	case !slices.ContainsFunc([]string{Prod, Spot, Staging}, func(name string) bool { _, has := r.regions[name].capacity[gpuType]; return has }):
		return "Invalid GPU type: " + gpuType
	case r.isSpot(gpuType) && !m.flag("spot"):
		return strings.ToUpper(gpuType) + " is only available as a spot instance in this environment"
	case isCPU(gpuType) && count != 0:
		return "CPU instances must have gpu_count=0"
	case !isCPU(gpuType) && !slices.Contains([]float64{1, 2, 4, 8, 16}, count):
		return fmt.Sprintf("Invalid GPU count: %v. Must be one of: 1, 2, 4, 8, 16", count)
	case !isCPU(gpuType) && m.Number("duration_hours") > 240:
		return "Duration exceeds maximum"
	}
	return ""
}

// allocate starts a pod, and writes over any cancel on the way. It returns what went wrong.
func (r *region) allocate(request Item) (problem string) {
	id, name := request.id(), "gpu-dev-"+request.id()[:8]
	fail := func(problem string) string {
		r.setStatus(id, "failed", "Resource allocation failed: "+problem)
		return problem
	}
	r.setStatus(id, "preparing", "Fetching SSH keys for GitHub user "+request.Text("github_user"))
	if request.Text("github_user") == KeylessUser {
		return fail("Could not fetch GitHub public key for GitHub user '" + KeylessUser + "'")
	}

	var disk *volume
	if !request.flag("no_persistent_disk") {
		request = maps.Clone(request)
		request["disk_name"] = cmp.Or(request.Text("disk_name"), "default")
		r.setStatus(id, "preparing", "Setting up persistent disk '"+request.Text("disk_name")+"'")
		if !r.awaitDetached(keyOf(request)) {
			problem = "Disk '" + request.Text("disk_name") + "' is still in use after waiting 120s"
			r.update(id, Item{"failure_reason": "Persistent disk setup failed: " + problem})
			return fail(problem)
		}
		if pending := r.backingUp(request); pending != nil {
			if !r.reservations[id].ended() {
				r.setStatus(id, "queued", "Waiting for disk snapshot "+pending.id+" to complete (50%)")
			}
			return ""
		}
		disk = r.restore(request)
		r.update(id, request.pick("disk_name"))
	}

	pod := r.pods[name]
	for gpuType, count := request.Text("gpu_type"), int(request.Number("gpu_count")); pod == nil && r.fits(request) && r.unheld(gpuType) < count; {
		r.setStatus(id, "preparing", "⏳ Waiting for GPU resources")
		if !r.pause(r.config.Step) || r.reservations[id].ended() {
			return ""
		}
	}
	if pod == nil {
		pod = r.newPod(name, request.Text("gpu_type"), int(request.Number("gpu_count")))
		pod.volume, pod.image, pod.ref = disk, request.Text("dockerimage"), request.Text("ref")
	}
	pod.reservation, pod.user, pod.starting = id, request.Text("user_id"), true
	defer func() { pod.starting = false }()
	r.setStatus(id, "preparing", "Creating pod "+name)
	if !r.pass(Preparing) {
		return ""
	}
	for range 2 {
		r.setStatus(id, "preparing", "Container running — starting SSH service…")
		r.pause(r.config.Step)
	}
	r.update(id, Item{"pod_logs": "[STARTUP] SSH daemon starting on port 22\n"})
	r.activate(id, pod, request.Text("name"), request.flag("jupyter_enabled"))
	return ""
}

var notInHostName = regexp.MustCompile(`[^a-z0-9_]+`)

func (r *region) activate(id string, pod *pod, name string, jupyter bool) {
	label := strings.Trim(notInHostName.ReplaceAllString(strings.ToLower(name), "-"), "-_")
	label = cmp.Or(label[:min(len(label), 63)], "quiet_otter_"+itoa(r.next()))
	if r.pods[r.hosts[label]] != nil {
		label += "-" + itoa(r.next())
	}
	now, gpuType := time.Now(), pod.gpuType
	if gpuType == "cpu-x86" || gpuType == "cpu-arm" || gpuType == "t4-small" {
		gpuType = "Unknown"
	} else if len(gpuType) <= 4 {
		gpuType = strings.ToUpper(gpuType)
	}
	attributes := Item{
		"status": "active", "launched_at": Stamp(now), "expires_at": Stamp(now.Add(hours(r.reservations[id].Number("duration_hours")))),
		"pod_name": pod.name, "gpu_type": gpuType, "instance_type": "p5.48xlarge", "node_ip": "192.0.2.7", "node_port": 30022,
		"ssh_command": "ssh -p 30022 dev@192.0.2.7", "jupyter_enabled": jupyter, "jupyter_url": "http://" + label + "." + r.domain + ":0",
	}
	if jupyter {
		attributes["jupyter_url"] = "https://" + label + "." + r.domain + "?token=example-token"
	}
	if pod.volume != nil {
		attributes["ebs_volume_id"] = pod.volume.id
	}
	if _, used := r.hosts[label]; !used { // an earlier pod's DNS record is in the way
		r.hosts[label] = pod.name
		attributes["domain_name"], attributes["fqdn"] = label, label+"."+r.domain
		attributes["ssh_command"] = "ssh -o ProxyCommand='gpu-dev-ssh-proxy %h %p' dev@" + label + "." + r.domain
	}
	pod.listens = now.Add(r.config.SSHDelay)
	r.update(id, attributes)
}

func (r *region) warmEligible(m Item) bool {
	return slices.Contains(r.pooled, m.Text("gpu_type")) && m.Text("dockerimage")+m.Text("disk_name") == "" &&
		!m.flag("spot") && cmp.Or(m.Text("ref"), "master") == "master"
}

func (r *region) directClaim(m Item, breaks bool) Item {
	switch {
	case !r.warmEligible(m):
		return Item{"claimed": false, "reason": "ineligible"}
	case !currentVersion.MatchString(m.Text("version")):
		return Item{"claimed": false, "reason": outdated}
	case !r.claim(m, breaks):
		return Item{"claimed": false, "reason": "no_warm_pod"}
	}
	return Item{"claimed": true, "reservation": r.reservations[m.id()].pick("reservation_id", "status", "ssh_command", "pod_name", "fqdn", "expires_at")}
}

// claim takes the first warm pod without a lock, and writes its item without a condition.
func (r *region) claim(m Item, breaks bool) bool {
	var chosen *pod
	for _, name := range slices.Sorted(maps.Keys(r.pods)) {
		if pod := r.pods[name]; chosen == nil && pod.reservation == "" && pod.gpuType == m.Text("gpu_type") && pod.gpus == int(m.Number("gpu_count")) {
			chosen = pod
		}
	}
	if chosen == nil || m.Text("github_user") == KeylessUser || !r.fits(m) || !r.pass(Claiming) {
		return false
	}
	it := newItem(m, "preparing", nil)
	it["name"], it["warm_claimed"] = cmp.Or(m.Text("name"), fmt.Sprintf("%dx %s", chosen.gpus, chosen.gpuType)), true
	r.put(it)
	if breaks {
		return false
	}
	chosen.reservation, chosen.user = m.id(), m.Text("user_id")
	r.pause(r.config.Step)
	r.activate(m.id(), chosen, "", false)
	return true
}

func (r *region) refill() {
	idle := map[string]int{}
	for _, pod := range r.pods {
		if pod.reservation == "" {
			idle[pod.gpuType]++
		}
	}
	for _, gpuType := range r.pooled {
		for range min(r.config.Warm-idle[gpuType], r.unheld(gpuType)) {
			r.newPod(fmt.Sprintf("gpu-dev-%s-%06x", gpuType, r.next()), gpuType, min(perNode(gpuType), 1)).warm = true
		}
	}
}
