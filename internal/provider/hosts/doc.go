// Package hosts makes sandboxes on the user's own machines, with nothing but
// SSH and a shell there. Each sandbox has a keeper on its host (keeper.sh), and
// the host alone knows who has which GPU (claims.sh).
//
// Each call sends all the scripts over SSH and runs one function of calls.sh
// (host.go). Quote surveys the hosts (offers.go). Create asks one of them
// (create.go) or stands in line on all (queue.go). A host that is down is told
// of what it missed with the next call that reaches it (down.go).
//
// # GPUs
//
// A GPU is busy while a sandbox of any user has it, while nvidia-smi lists a compute process on it other than a
// desktop's own, or reports an error for its memory, and while over 2 GiB of it is in use (over half, if it drives a
// display). The last covers processes that nvidia-smi cannot list. Users who share neither /tmp nor a view of each
// other's processes, as in separate containers, see each other's use of a GPU but not their claims.
//
// A sandbox has its GPUs in CUDA_VISIBLE_DEVICES by UUID, whatever the login files set. A card that the catalogue
// lacks keeps its own name, and is taken by an empty Spec.GPU and by "cheapest". A host on which nvidia-smi fails
// serves only "cpu", which goes at once to the first host that answers.
//
// # Waiting
//
// Each host serves the requests for one type in order, so GPUs may idle while a large request gathers them. With an
// empty Spec.GPU a request waits for any card of the same price, and with "cheapest" for the type that ranked first.
// It loses its place once its client has been silent for 30 seconds, and joins again at the end. A detached request
// needs no client, and waits on the one host with the shortest line.
//
// # Homes and disks
//
// A run's home is homes/RUN-ATTEMPT/home under Config.Dir, and outlives its sandbox. A finished run that nobody
// collects frees its GPUs after 5 minutes or RunSpec.CollectWithin, and a later collection needs none. The homes go
// once the outputs are fetched. If the run fails without them they stay, and a warning names them.
//
// A disk is disks/NAME/home. Its location is the host's target without the user, and with - for :. CreateDisk takes
// the first host unless one is named. While a host is down a new disk needs a location, since the name may exist there.
// Hosts may share Config.Dir over NFS, and a disk there serves them all, with one holder at a time. A clone appears
// whole or not at all, and uses reflinks where cp can. It has another path than its source, so a virtual environment
// in it still points into the source.
//
// # The end
//
// The keeper holds the deadline by the host's uptime. It sends TERM, and KILL three seconds later, and gives the GPUs
// and the disk on once the processes are gone. It finds them by a unique limit on file locks (ulimit -x), which Linux
// does not enforce and every child inherits, so setsid, nohup, a double fork and env -i hide nothing. It does not end
// what another service starts (Docker, systemd, cron, an older tmux server), another user's processes, or daemons that
// login files start. A tmux server that the sandbox started ends with all its sessions; tmux -L NAME keeps them apart.
//
// # A host that is down
//
// It is left out of quotes and listings within seconds, and those return the other hosts' results beside an error.
// A restart, a killed keeper, or Config.Timeout without an answer ends its sandboxes with ErrPreempted. One that was given
// up keeps its GPUs until it has really ended, at its deadline at the latest, so none is given twice.
//
// If the host is down for 10 seconds during Cancel, the program that reserved the sandbox gets nil and a notice, and the
// end is left to the host's return. Any other program waits for Config.Timeout, and gets ErrUnconfirmed after a minute.
// If no host answers, the fault may be the client's link: nothing is given up before the deadline, and Cancel is ErrUnconfirmed.
package hosts
