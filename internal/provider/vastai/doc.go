// Package vastai rents containers on Vast.ai's market, on demand or by bid.
//
// It takes only verified hosts with a reliability of 0.95, CUDA 12.8 and a direct port, and uses the slower proxy if that
// port does not answer. A host that cannot start the container, or costs more than it was quoted at, is left for the next.
// An image that cannot be pulled is ErrInvalid after one host, and one that exits at its start after two. It runs as
// root whatever its USER, with the home folder /root.
//
// Vast.ai allows a create every 4.7 s and a destroy every 3.2 s, so cancelling more than about eight sandboxes at once
// outlasts Cancel's 30 s; the client keeps trying for as long as it is open. Status reads share one turn every 2.2 s.
//
// # Interruptions
//
// A spot instance bids 15% above the least bid, and the bid is its rate. One that is outbid or stopped is destroyed, since
// it would pay for its storage and later resume. One that resumes with no client destroys itself within 10 minutes, or
// when the CollectWithin of a run that had ended is over. It then counts as cancelled, so its run is not started again.
//
// A restart under a run is a preemption. Without a client or attendant to fetch the checkpoint, the instance destroys
// itself after 10 minutes, or OrphanTimeout if that is shorter. A finished run keeps its outputs, and an on-demand sandbox
// its files. An on-demand instance whose host goes offline is kept, with the status "offline".
//
// # Traffic
//
// The instance counts its own traffic, and 10 GB is assumed for the image. Vast.ai's charges, which lag, only ever correct
// that upwards. Hosts are ranked by the price of an hour with 20 GB in and 2 GB out.
package vastai
