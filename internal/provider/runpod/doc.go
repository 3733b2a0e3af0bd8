// Package runpod rents RunPod's Secure Cloud pods, through its REST API v2.
//
// Each data centre is an offer of its own, and a bad host is remembered as a GPU type in a data centre. RunPod gives
// stock as low, medium or high, which show as 1, 4 and 16. A ranking chooses an AMD card only with a ROCm image or the
// user's own. An image runs as root whatever its USER, and one that is not RunPod's gets sshd and curl from apt-get, dnf
// or apk. The home folder is /root, or the disk at /workspace. The rate counts the GPUs, the container's storage and the disk.
//
// A pod's own key may be allowed only to stop it. A stopped pod costs nothing, and Reap clears it away. A restart erases
// the pod's storage, so it ends the sandbox with ErrPreempted; it would also undo an extension, so there is none.
// A container that gets no login within 10 minutes stops its pod, unless it was reserved with both Detach and NoWait.
//
// # Disks
//
// A disk is a network volume of the same name, so one from the console works too, though a high-performance one costs
// more than is counted here. CreateDisk rents no pod, and without a location takes the data centre with the most GPUs in
// stock. RunPod would mount a volume in two pods. That is refused with ErrDiskInUse, but RunPod has no lock, so two
// computers that ask within seconds of each other can both get it.
//
// CloneDisk rents the data centre's cheapest pod for the target, and one for the source unless a sandbox has it. The copy
// starts once they are up, so it includes what is written until then. The target gets its name only when it is whole. If
// the process dies first, Reap deletes the pods, and the state folder's next release or clone deletes the volume gpudev-partial-….
package runpod
