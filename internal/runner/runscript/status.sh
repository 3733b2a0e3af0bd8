#!/bin/sh
# shellcheck disable=SC2154 # running.sh sets job
# Prints "absent", "running" or "over" for the folder $1, then a line for each file that
# tells more: name, size, seconds, and the time with its fraction. $2 is set for a kept folder.
if ! cd "$1" 2>/dev/null || [ ! -d "$job" ]; then
	echo absent
	exit 0
fi
# A restart ended the job at the keeper's last beat, and its process ids may be others' by now.
if [ -z "$2" ] && ! exited && [ ! -e run/ended ] && rebooted; then
	{ true >run/restarted && touch -r run/beat run/ended; } 2>/dev/null
fi
if [ -z "$2" ] && running; then
	echo running
else
	echo over
	# A job that was lost with its keeper leaves no time, so the first look stands for it.
	[ -n "$2" ] || exited || [ -e run/ended ] || [ -e run/heartbeat ] || { true >>run/ended; } 2>/dev/null
fi
set --
# The exit file is written last, so it is looked for first.
for file in "$job"/exit.* "$job/killed" run/gpu run/pid run/started run/stopped run/at-limit run/spent-machine run/spent-own run/restarted run/cut run/ended run/heartbeat; do
	[ ! -f "$file" ] || set -- "$@" "$file"
done
[ $# = 0 ] || stat -L -c '%n %s %Y %y' "$@" 2>/dev/null || stat -L -f '%N %z %m %Fm' "$@" 2>/dev/null || {
	# One of them may have been deleted meanwhile.
	stat . >/dev/null
}
