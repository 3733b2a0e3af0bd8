// Package kube runs gpudev's sandboxes as pods on any Kubernetes cluster.
//
// It needs a kubeconfig or in-cluster credentials and one namespace, and
// nothing installed on the cluster; docs/kubernetes.md gives the permissions.
// It is apart from package gpudev so that other programs do not link client-go.
//
// # The pod
//
// A sandbox is one pod, and one Secret with its host key. SSH runs through the API server's port-forward to an sshd on the
// pod's loopback, which admits only the keys of whoever reserved. The pod mounts no service-account token, and its /dev/shm
// is as large as its memory. The image's entry point is not run, but its ENV reaches commands. The login is dev, at /home/dev.
// An image without sshd gets it at each start from apt, apk, dnf, yum or zypper.
//
// # Placement
//
// A pod asks for nvidia.com/gpu, amd.com/gpu or a MIG slice such as nvidia.com/mig-1g.10gb. Unless [Config.GPUNodes] says
// otherwise, its type is matched by these node labels:
//
//	nvidia.com/gpu.product
//	amd.com/gpu.product-name
//	cloud.google.com/gke-accelerator
//	karpenter.k8s.aws/instance-gpu-name
//	eks.amazonaws.com/instance-gpu-name
//	k8s.amazonaws.com/accelerator (only where nodes can be listed)
//
// A named NVIDIA type means whole cards, so it keeps off nodes that share or split theirs, unless GPUNodes names them. Such
// nodes have nvidia.com/gpu.sharing-strategy, cloud.google.com/gke-gpu-sharing-strategy or cloud.google.com/gke-gpu-partition-size.
//
// A spot sandbox runs only on spot nodes, and any other never does. Unless [Config.SpotNodes] says otherwise, these labels mark them:
//
//	eks.amazonaws.com/capacityType
//	karpenter.sh/capacity-type
//	cloud.google.com/gke-spot
//	cloud.google.com/gke-preemptible
//	kubernetes.azure.com/scalesetpriority
//
// Pods with GPUs tolerate the NoSchedule taints nvidia.com/gpu, amd.com/gpu and sku=gpu. An empty Spec.GPU gets the cheapest
// type that is free, or any NVIDIA GPU where nodes cannot be listed. Among several types or providers, one that no node has
// room for is tried last. Free GPUs are counted from this namespace's pods alone, unless pods may be listed in all.
//
// GKE Autopilot and EKS Auto Mode limit the labels that a pod may name, and are recognised through API discovery, which needs
// no permission. On Autopilot, Spec.GPU must be a type that GKE has and no MIG slice, h100 is nvidia-h100-80gb, and a disk
// cannot be cloned while a sandbox with GPUs has it. On Auto Mode, spot means Auto Mode's own nodes. If a managed node group has
// spot nodes of the type, every pod keeps to Auto Mode's nodes; that takes the right to list nodes, without which an on-demand
// pod may land in that group.
//
// # Errors
//
// The scheduler's reasons, image pulls and failed mounts arrive as events.
//
//   - [gpudev.ErrFailed]: the image does not exist or is denied, another pull failure lasts 3 minutes, no sshd is to be had,
//     or the pod is killed for its memory or evicted for its own storage.
//   - [gpudev.ErrNoCapacity]: a quota is used up, or the node turns the pod away.
//   - [gpudev.ErrInvalid]: an admission policy refuses the pod.
//   - [gpudev.ErrAuth]: a permission is missing, or the login has lapsed.
//   - [gpudev.ErrPreempted]: the pod is deleted, evicted or preempted, its node shuts down or reboots, or its container is
//     restarted. Its commands are killed without a TERM, so that none can exit as though it had finished.
//   - [gpudev.ErrCancelled]: another gpudev client cancels it, or it loses its owner.
//   - [gpudev.ErrConnectionLost]: the API server is away. Jobs go on, and Follow resumes.
//
// # How a pod ends
//
// The watchdog in the pod ends it Spec.Duration after its start on a node, the image's pull included, or once its owner has
// been silent for OrphanTimeout, even if an outage of the API server is why. Before the first contact it allows ReadyTimeout,
// up to 10 minutes, if that is longer. The kubelet ends it at [Config.MaxDuration], or sooner for MaxSpend. Cancel and Reap
// delete the pod and its Secret, and wait until the pod is gone.
//
// A queued pod has no watchdog yet: if its owner dies, the attendant or Reap ends it, or it ends itself once it has started.
// One that is stuck before its container starts holds its GPUs until one of those two, or the kubelet, ends it.
//
// # Disks
//
// The pod that holds a disk is named after it, so the API server admits one holder at a time, and a queued sandbox holds its
// disk too. CreateDisk makes the claim alone; a storage class may leave the volume to the first sandbox.
//
// CloneDisk starts a pod that copies the files, on the source's node if the source is running. A file that is being written is
// taken as it is at that moment, and up to three more passes look for those that were renamed. The pod has 15 minutes to start
// and 12 hours to finish. The target is neither listed nor usable until it is whole. If the caller dies, the next call that
// meets the target finishes or removes it.
//
// # What has been tested
//
// On a real one-node cluster, whose GPUs are numbers in the node's status and whose images are busybox with OpenSSH: queueing,
// quotas, Pod Security, eviction, preemption, a restart of the API server, local volumes, an empty CSI "clone", and a pull of
// an image that is missing.
//
// Only on written-out pod statuses and node labels: out-of-memory kills, node pressure, shutdown and reboot, denied and throttled
// pulls, MIG, and the clouds' labels. Only on a stand-in API server, with rules from users' reports: Autopilot and Auto Mode.
// With a stand-in apt-get, and once with Debian 12's own: installing sshd.
//
// Not at all: real GPUs, the default images, a pull that succeeds, several nodes, dynamic provisioning, a real CSI clone,
// in-cluster credentials, CRI-O, and the other package managers.
package kube
