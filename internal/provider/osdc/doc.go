// Package osdc reserves pods on an OSDC deployment. There is no API server: a
// client writes to an SQS queue, and polls DynamoDB for the effect.
//
// # Settings
//
// The CLI's file may have up to 1 MiB. Expired AWS credentials are read again, so a new SSO login rescues a running
// program. AWS_ENDPOINT_URL and its forms for each service are honoured.
//
// types.go lists each region's types. Every request reads which of them have nodes: one that has none is ErrNoCapacity
// at once, and a default that has none gives way to the next whole GPU that has. Spot types start nodes on demand, so
// they always queue. Listings in prod cover its spot region too.
//
// # Requests
//
// GPUCount is 1, 2, 4, 8 or 16, within one node; a group of nodes from the CLI is listed and cancelled node by node.
// Duration is at most 240 hours for GPUs. A name is stored with the id's first 8 characters, since the server cannot
// use a host name twice. With a Ref, ready means staged in ~/pytorch: "main" is the server's prebuilt tree, "none"
// stages nothing, and one that cannot be fetched fails the sandbox. A Ref cannot go with a disk. An image needs
// /bin/bash, and python3 for the pod to end itself. MaxSpend shortens the duration that the server is given, and leaves
// four minutes for its expiry job.
//
// One GPU or a CPU of a pooled type, with no disk, image, ref or Jupyter, is claimed from the warm pool. The processes
// of a state folder take turns, and start cold after five seconds. The server counts warm pods' GPUs as free and does not
// evict them, so a cold request that needs them stays in "preparing": an event warns of it, and its offer ranks as one
// that waits. A refused claim waits likewise. The queue could give it a warm pod, but a second delivery of that message
// would leave a pod that nobody can cancel.
//
// The server drops Jupyter and Ref from a request that waits for capacity, and Prepare makes up for both. It drops
// Image from one that waits for its disk's backup, which is then ErrFailed. A request is never sent twice: after a lost
// reply the client waits a minute for it to appear, and then fails and watches for it for an hour.
//
// Pods share host keys, so they are identified by TLS to the tunnel, and by verify.sh on each connection.
//
// # The end
//
// The server ignores a cancel that comes before its request, and overwrites one that comes during start-up, so End
// repeats it until the end cannot be undone. Get and List also repeat any cancel that a reservation has survived.
// The server's sweep can revive a queued spot request after a confirmed cancel; the next List ends it, or else its expiry.
//
// The server expires a pod two to three minutes late, and loses what is written during the snapshot that follows. So
// the pod cancels itself first (pod.py), with its own AWS role: a few seconds after the deadline, which it reads from the
// server again, at MaxSpend, and when its owner has died. With a disk it first sends TERM, then KILL after five seconds,
// and flushes. The guard starts at the first login, and after a restart of the container at the next. It is tried before
// the sandbox is ready, and an event gives the reason if it fails. The CLI shows such an end as "cancelled".
// A live client also cancels at the deadline, a minute later if the pod has a disk.
//
// The queue can deliver an extension twice. Time past MaxSpend, from that or from the CLI, is taken back when a client of
// the same state folder next reads the sandbox. A pod passes the limit only if it has no guard and no client watches it.
//
// # Spot
//
// The server takes no snapshot once it has seen a pod vanish, so the client cancels a spot pod that has been silent for
// ten seconds behind a working tunnel. A container that restarts slowly counts as reclaimed too. The next request for
// that disk waits up to a minute for the backup to begin; the CLI does not, and may get the previous snapshot.
//
// # Disks
//
// CreateDisk makes only a record, so a clone with LastSnapshot fails until the disk has been used. A disk whose last pod
// the server expired is waited for until its snapshot is complete, or for 16 minutes without the right to read disks.
// A security scanner's copy of a snapshot can hold a request up for hours, and the status of a disk that has rested for
// a day names that as the likely cause. The server may also restore such a copy of an older snapshot. The stamp in
// ~/.gpudev-disk shows that: the reservation fails once, and names the one whose snapshot to ask the operator for.
// Writes from the CLI or another state folder are not stamped.
//
// The server's clone points at the newest completed snapshot, however old, and CloneDisk makes it current:
//
//   - A running source is flushed and cloned, and a CPU reservation on the target (gpudev-clone-target) receives what
//     differs through the client. Writes made meanwhile may be included. The target is still being backed up when
//     CloneDisk returns, and until then a request for it queues, or fails if it has an image.
//   - A source that was released in the last 24 hours, or never used, gets a CPU reservation (gpudev-clone-source),
//     whose start proves its backup complete. Further clones need none.
//   - One that has rested longer, and any with LastSnapshot, needs the server's clone alone.
//
// For a running disk without a snapshot, the server's clone takes one, and a cancel meanwhile takes no other. End waits
// for it; a cancel from the CLI, another state folder or the pod's own deadline does not.
//
// If the process dies during a clone, the state folder refuses the target until the same CloneDisk is called again. That
// returns ErrDiskExists if the target has been reserved from elsewhere meanwhile. A clone that fails half-way uses its
// target's name up. DeleteDisk is ErrDiskInUse for an attached disk, and for the source of a clone that has never been
// used. The server keeps a deleted disk's snapshots for 30 days.
//
// # Tests
//
// The stand-in, osdctest, speaks AWS's protocols and has the server's races. testdata/recorded comes from the server's own
// handlers and tunnel (commit 1a52f8d) over moto, with Kubernetes and GitHub stubbed. This runs the conformance suite on a
// live deployment, where it reserves four real pods at a time and creates and deletes disks:
//
//	GPUDEV_TEST_LIVE_OSDC=cpu go test -timeout 3h -run TestLiveDeployment ./internal/provider/osdc
package osdc
