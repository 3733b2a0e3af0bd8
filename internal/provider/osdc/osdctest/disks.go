package osdctest

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"
)

type diskKey struct{ user, name string }

func keyOf(it Item) diskKey { return diskKey{it.Text("user_id"), it.Text("disk_name")} }

type volume struct {
	id, dir string
	disk    diskKey
}

type snapshot struct {
	id, dir            string
	disk               diskKey
	completed, deleted bool
}

// record finds or makes a disk's row.
func (r *region) record(key diskKey) Item {
	if r.disks[key] == nil {
		r.disks[key] = Item{"user_id": key.user, "disk_name": key.name, "size_gb": 1024, "created_at": Stamp(time.Now()), "snapshot_count": 0}
	}
	return r.disks[key]
}

func (r *region) newest(key diskKey) *snapshot {
	for _, snap := range slices.Backward(r.snapshots) {
		if snap.disk == key && snap.completed && !snap.deleted {
			return snap
		}
	}
	return nil
}

func (r *region) backingUp(request Item) *snapshot {
	for _, snap := range r.snapshots {
		if snap.disk == keyOf(request) && !snap.completed && !request.flag("no_persistent_disk") {
			return snap
		}
	}
	return nil
}

func (r *region) attached(key diskKey) *volume {
	for _, pod := range r.pods {
		if pod.volume != nil && pod.volume.disk == key {
			return pod.volume
		}
	}
	return nil
}

func (r *region) awaitDetached(key diskKey) bool {
	for tries := 0; r.attached(key) != nil; tries++ {
		if tries == 20 || !r.pause(100*time.Millisecond) {
			return false
		}
	}
	return true
}

// copyOf makes a new folder, with the content of from if that is not "".
func (r *region) copyOf(from, name string) string {
	dir := filepath.Join(r.dir, name)
	assert.NoError(r.t, os.Mkdir(dir, 0o755))
	if from != "" && !r.config.NoSSH {
		// Files of a running pod may vanish meanwhile, which a real snapshot would not mind either.
		if output, err := exec.Command("cp", "-a", from+"/.", dir).CombinedOutput(); err != nil {
			r.t.Logf("osdctest: snapshot of %s: %v: %s", from, err, output)
		}
	}
	return dir
}

func (r *region) restore(request Item) *volume {
	record, from := r.record(keyOf(request)), ""
	for _, snap := range r.snapshots {
		if snap.id == record.Text("clone_source_snapshot") {
			from = snap.dir
		}
	}
	if own := r.newest(keyOf(request)); own != nil {
		from = own.dir
	}
	v := &volume{id: "vol-" + itoa(r.next()), disk: keyOf(request)}
	v.dir = r.copyOf(from, v.id)
	r.volumes[v.id] = v
	record["in_use"], record["attached_to_reservation"] = true, request.id()
	return v
}

func (r *region) takeSnapshot(v *volume) *snapshot {
	snap := &snapshot{id: "snap-" + itoa(r.next()), disk: v.disk, deleted: r.record(v.disk).flag("is_deleted")}
	snap.dir = r.copyOf(v.dir, snap.id)
	r.snapshots = append(r.snapshots, snap)
	r.invoke(func() { snap.completed = r.pause(r.config.Backup) && r.pass(BackingUp) })
	return snap
}

// release removes a reservation's pod, and backs its disk up.
func (r *region) release(it Item) {
	r.deletePod(it.Text("pod_name"))
	if v := r.volumes[it.Text("ebs_volume_id")]; v != nil {
		delete(r.volumes, v.id)
		r.takeSnapshot(v)
		record := r.record(v.disk)
		record["is_backing_up"], record["pending_snapshot_count"] = true, record.Number("pending_snapshot_count")+1
	}
}

// drain is the expiry job's release. With a disk, the pod runs on until the snapshot is complete.
func (r *region) drain(it Item) {
	pod, v := r.pods[it.Text("pod_name")], r.volumes[it.Text("ebs_volume_id")]
	if pod == nil || v == nil {
		r.release(it)
		return
	}
	pod.draining = true
	delete(r.volumes, v.id)
	listing := fmt.Sprintf("s3://disk-contents/%s/%s/pending-%d-contents.txt", v.disk.user, v.disk.name, time.Now().Unix())
	snap, record := r.takeSnapshot(v), r.record(v.disk)
	record["is_backing_up"], record["pending_snapshot_count"] = true, record.Number("pending_snapshot_count")+1
	r.invoke(func() {
		for !snap.completed && r.pause(r.config.Step) {
		}
		record["latest_snapshot_content_s3"] = listing
		r.deletePod(pod.name)
	})
}

// clone points a new row at the source's newest completed snapshot, however old.
func (r *region) clone(m Item) {
	source, target := diskKey{m.Text("user_id"), m.Text("source_disk")}, diskKey{m.Text("user_id"), m.Text("target_disk")}
	result := Item{"operation_id": m["operation_id"], "status": "completed"}
	defer func() { r.operations = append(r.operations, result) }()
	snap := r.newest(source)
	if snap == nil {
		v := r.attached(source)
		if v == nil {
			result["status"], result["error"] = "failed", "No snapshots or volumes found for source disk '"+source.name+"'."
			return
		}
		for snap = r.takeSnapshot(v); !snap.completed; {
			if !r.pause(r.config.Step) {
				return
			}
		}
	}
	if r.disks[target] == nil {
		maps.Copy(r.record(target), Item{"cloned_from": source.name, "clone_source_snapshot": snap.id, "in_use": false, "is_deleted": false})
	}
}

func (r *region) deleteDisk(m Item) {
	if m.Text("delete_date") == "" {
		return
	}
	maps.Copy(r.record(keyOf(m)), Item{"is_deleted": true, "delete_date": m["delete_date"]})
	for _, snap := range r.snapshots {
		snap.deleted = snap.deleted || snap.disk == keyOf(m)
	}
}
