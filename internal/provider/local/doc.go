// Package local makes sandboxes on this machine. Each is a supervisor process
// that serves SSH, holds its GPUs and its disk, and ends by itself.
//
// The driver's folder holds:
//
//	sandboxes/<id>/   one sandbox, until End: its record, lock, control socket, run folder and, without a disk, its home
//	disks/<name>/     one disk: its home folder and its locks
//	homes/<name>/     a home folder that outlives its sandbox, until DropHome
//	staging/          disks that are being made or removed
//
// Whatever is held is held by a flock, so the death of a process frees it.
//
// # Requests
//
// As the fallback, it refuses what the machine lacks: another type or more GPUs with ErrNoCapacity, and Image, Ref and
// Jupyter with errors.ErrUnsupported. When it is named, it leaves those out and says so in an event. Spot is always
// accepted, and nothing reclaims it.
//
// # GPUs
//
// nvidia-smi finds them, and a sandbox sees its own through CUDA_VISIBLE_DEVICES, with CUDA_DEVICE_ORDER=PCI_BUS_ID.
// The caller's CUDA_VISIBLE_DEVICES (numbers, UUIDs or MIG UUIDs) limits the choice. The locks are in
// /tmp/gpudev-gpus-<uid>, so they cover all of one user's state folders, and neither other users nor other programs.
// A small request does not pass a larger one that waits for the same GPUs. AMD and Apple GPUs are neither counted nor hidden.
//
// # Commands
//
// Commands get the caller's PATH and the variables of toolkit.go, as they were at the reservation, and their own HOME,
// USER, LOGNAME, SHELL, LANG and GPUDEV_SANDBOX_ID. The network and /tmp are the machine's. The SSH server listens
// on loopback and admits only the caller's keys.
//
// The first python or pip makes a virtual environment in ~/.gpudev-python, on top of the python3 in PATH. It sees
// that Python's packages, and that Python's programs, such as torchrun, see what it has installed. Installed programs
// and editable installs work in a clone, and refer to the clone. An environment that the disk's ~/.bashrc or
// ~/.profile activates comes first. Other installers, and a Python that is called by its path, are not redirected.
//
// # Namespaces
//
// On Linux a sandbox has its own pid and mount namespaces, inside a user namespace unless the caller is root.
// Commands then find the home folder at /home/dev, ps shows only the sandbox, sudo works only for root, and all
// processes die with the supervisor. If the caller's own home is /home/dev, the state folder and PATH still work
// from there; /home/dev is left alone only if a script or link in PATH names it, as pyenv's and conda's do.
//
// Where the system refuses namespaces, or GPUDEV_LOCAL_NAMESPACES is off, an event says so, and /home/dev means the
// home folder only in transfers. At the end, Linux then kills all descendants but another user's. macOS misses a
// process that has left its parent, its process group and its environment. If the supervisor is killed, the next
// client that sees the sandbox kills the processes that kept their environment.
//
// # Disks
//
// Disks have no size limit. A clone shares blocks where the file system can (XFS, Btrfs, APFS; not tested), and is
// otherwise copied by several workers. It keeps modes, times, links, hard links and holes, and leaves out sockets,
// devices and extended attributes. A running source is not paused: a file that changes while it is read is read
// again, and one that never holds still is named in an event. A clone appears whole or not at all, however the
// process ends, but like cp it does not wait for the system to write it out.
//
// # The end
//
// The supervisor needs no client, and survives the deletion of the program's file. It ends the sandbox, with KILL, at
// its deadline (ErrExpired or ErrSpendLimit), when the state folder is removed, and within about 0.1 s of its owner's
// death (ErrCancelled). The last does not apply if it is detached, has OrphanTimeout off, or has a job that nobody has
// waited for. A killed supervisor or a restart of the machine is ErrPreempted for a spot sandbox, and else ErrFailed.
package local
