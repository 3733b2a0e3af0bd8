#!/bin/sh
# shellcheck disable=SC2154 # variables of place.sh
# Finds and ends the processes of the sandbox in the folder $1.

# Sets victims to those that have prelude.sh's marks, to the sandbox's SSH
# connections and its watchdog, and to all that descend from these.
find_victims() {
	sandbox=${1##*/} roots=''
	if get "$1/mark"; then
		roots=$(grep -El "^Max file locks +[0-9]+ +$value " /proc/[0-9]*/limits 2>/dev/null)
	fi
	roots="$roots $(grep -l "GPUDEV_HOST_SANDBOX[=]$sandbox" /proc/[0-9]*/environ 2>/dev/null)"
	for link in "$1"/links/*; do
		! alive "${link##*/}" || roots="$roots ${link##*.}"
	done
	if get "$1/run/pid" && grep -q 'gpudev-watch[.]sh' "/proc/$value/cmdline" 2>/dev/null; then
		# shellcheck disable=SC3013 # every Linux shell has -ef
		[ ! "/proc/$value/cwd" -ef "$1/run" ] || roots="$roots $value"
	fi
	victims=
	# shellcheck disable=SC2013 # process ids
	for pid in $(cat /proc/[0-9]*/stat 2>/dev/null | roots=$roots awk "$descendants"); do
		! kill -0 "$pid" 2>/dev/null || victims="$victims $pid"
	done
	[ -n "$victims" ]
}
# shellcheck disable=SC2016 # awk
descendants='{ p = $1; sub(/.*\) /, ""); if ($1 != "Z" || $18 > 1) parent[p] = $2 } END { n = split(ENVIRON["roots"], r, /[^0-9]+/); for (i = 1; i <= n; i++) if (r[i] in parent) ours[r[i]] = 1; do { grew = 0; for (p in parent) if (!(p in ours) && (parent[p] in ours)) ours[p] = grew = 1 } while (grew); for (p in ours) print p }'

# TERM, and KILL from three seconds on. It fails if some are left after eight.
stop_processes() {
	tick
	began=$now signal=TERM
	# One look misses a process that forks and exits during it.
	while find_victims "$1" || find_victims "$1"; do
		tick
		[ $((now - began)) -lt 3000 ] || signal=KILL
		# shellcheck disable=SC2086 # process ids
		kill -"$signal" $victims 2>/dev/null
		[ $((now - began)) -lt 8000 ] || return 1
		[ $signal = KILL ] || signal=CONT
		pause 0.05
	done
}
