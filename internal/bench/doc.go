// Bench measures gpudev beside ssh, rsync, cp and rclone, and prints Markdown tables.
// It needs Linux, root, OpenSSH, rsync, Python, SeaweedFS and rclone. A wrong result
// fails the run; a missed target does not. docs/performance.md has the figures.
//
// # Commands and transfers
//
// The server's user is not root, and has bash, GNU tools and zstd. "No delay" is
// loopback without the relay. The tunnel is gpudev's WebSocket client, over TLS and
// through the relay, to a stand-in that sends 8 KiB messages as OSDC's server does.
//
// gpudev is called through its public API, after three commands and a transfer on
// that link. "From cold" includes New and Connect, and for ControlMaster the start
// of the master. The peer's failed commands are not repeated.
//
// Each transfer starts after a sync, with its source in the page cache. Writing the
// copy back to the disk is not timed. A turn at a single command is ten in a row,
// except for a new ssh beside Exec. "1% changed" appends a line to every hundredth
// file. Large files, and the 100,000 files of 1 KiB, are seeded random bytes.
//
// Each scale- row is one run in a process of its own, with its peak resident size.
//
// # Sweeps
//
// The gap is from one command's last instruction to the next one's first, by the
// machine's clock, as the median over a search of 21 half-second trials. The eight
// trials that share a card use no GPU: each takes 50 steps of a little arithmetic
// and a 98 ms wait.
//
// # Buckets
//
// "gpudev storage put" and "get" run beside "rclone copyto", over plain HTTP. Each
// round has a new server, and gpudev an empty state folder. It packs small files
// into objects of up to 8 MiB, where rclone makes an object of each. What a publish
// has sent is all that its process wrote, to sockets and to files.
package main
