#!/bin/sh
# shellcheck disable=SC2154 # restart.go sets idle and bid
# Runs when the container starts again, with its files and without its processes, so that it does not idle until its deadline.
# Arguments: the run folder, and the mark of a bid that is of no more use. $idle is the seconds to wait for a client.
cd "$1" || exit
release() { [ -e release-at ] || echo $(($(date +%s) + $1)) >release-at; }
exited() {
	set -- "$1"/exit.*
	[ -e "$1" ]
}
# Does the rest of the work of a finished run's keeper, on a shared machine.
stop_sparing() {
	while sleep 1; [ -d "$1" ]; do
		read -r at <"runs/${1#*/}/release-at" || continue
		if [ "$at" -gt 0 ] && [ "$(date +%s)" -ge "$at" ]; then
			true >"$1/waited"
			return
		fi
	done
}
wanted=
for job in jobs/*; do
	if [ ! -d "$job" ] || [ -e "$job/waited" ]; then continue; fi
	wanted=1
	if exited "$job"; then
		[ ! -d "runs/${job#*/}" ] || stop_sparing "$job" &
		# Its keeper may have been sending the outputs to a bucket, which comes before it sets the time.
		if [ "$job" = jobs/run ] && read -r seconds <run/collect-in && [ -n "$seconds" ]; then release "$seconds"; fi
	elif grep -qsF -f "$job/token" /proc/[0-9]*/cmdline; then
		: # a client was quicker than this script, and has just started it
	elif [ "$job" = jobs/run ]; then
		release "$idle"
	else
		# The machine may have other uses, so it ends only if its owner is gone.
		true >"$job/waited"
	fi
done
if [ "$bid" = true ] && [ -z "$wanted" ]; then
	true >"$2"
	release "$idle"
fi
