#!/bin/sh
# A job's supervisor, in the job's folder. $1 is the script that sets outcome.
# The job writes to pipes, because `echo >/dev/stderr` would empty a file.
# On a full disk it loses its log, not its life.
log() {
	exec 5>&-
	cat >>"$1" || { true >log-cut; cat >/dev/null; }
}
# Gives record a copy of a stream, and goes on if record has ended.
duplicate() {
	trap '' PIPE
	exec tee "$1.copy" 5>&- <"$1"
}
# Notes a log's size each time that the other stream takes over. It only discards
# the copy of the stream whose turn it is, so a busy stream starts no processes.
record() {
	exec 5>&- 3<out.copy 4<err.copy
	export LC_ALL=C
	unset BLOCK_SIZE LS_BLOCK_SIZE
	turn=out other=err
	while :; do
		# As a writer too, it never ends by itself, so its id is safe to kill.
		cat <>"$turn.copy" >/dev/null &
		blocks=$(exec dd bs=65536 count=1 <&4 2>&1 >/dev/null)
		kill -KILL $!
		case $blocks in 0+1* | 1+0*) ;; *) break ;; esac
		# shellcheck disable=SC2046 # its columns; some wc would read the whole log
		set -- $(exec ls -ln "std$turn")
		echo "$turn $5" >>order || break
		wait
		exec 6<&3 3<&4 4<&6 6<&-
		set -- "$other" "$turn"
		turn=$1 other=$2
	done
	wait
}
# What is started here inherits this, and outlives a signal to the whole job.
trap '' HUP INT QUIT TERM
if [ -e order ]; then
	record &
	logs=$!
	duplicate out | log stdout &
	logs="$logs $!"
	duplicate err | log stderr &
else
	{ exec 5>&- <out && log stdout; } &
	logs=$!
	{ exec 5>&- <err && log stderr; } &
fi
logs="$logs $!"
trap : HUP INT QUIT TERM
exec >out 2>err
kill -KILL "$PPID"
outcome=
eval "$1"
exec >/dev/null 2>&1
# A child in the background may keep the pipes open. A second is ample to empty
# them, unless the disk stalls: whatever is blocked on it gets up to a minute.
trap : USR2
(
	exec 5>&-
	trap 'kill $!; exit' TERM
	# A TERM from before the trap is lost.
	[ ! -e "exit.$outcome" ] || exit
	set --
	for pid in $logs; do
		set -- "$@" -e ") [DT] $pid " -e "^$pid .*) [DT] "
	done
	waited=0
	while [ $((waited += 1)) -le 60 ]; do
		sleep 1 &
		wait
		grep -q "$@" /proc/[0-9]*/stat || break
	done
	kill -USR2 $$
) &
# shellcheck disable=SC2086 # process ids
wait $logs
# The outcome is in the name, which is atomic and needs no room on the disk.
true >"exit.$outcome"
kill $!
