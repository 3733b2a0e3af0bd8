#!/bin/sh
# Arguments: folder, paid-until, work-until, billed, count.sh, and that script's arguments.
umask 077
mkdir -p "$1" && cd "$1" || exit
# In place, since the disk may be full.
raise() {
	old=
	{ read -r old <"$1"; } 2>/dev/null
	[ "$2" -le "${old:--1}" ] || echo "$2" 1<>"$1"
}
raise paid-until "$2"
raise work-until "$3"
raise billed "$4"
limited=$2 count=$5
shift 5
counters=
for card in "$1"/*; do
	[ "${card##*/}" = lo ] || [ ! -r "$card/statistics/rx_bytes" ] || counters=1
done
if [ -z "$counters" ] && [ "$limited" != 0 ]; then
	echo "the machine cannot count its traffic, since $1 shows no interface" >&2
	exit 1
fi
pid=$(cat meter-pid 2>/dev/null)
if [ -z "$pid" ] || ! grep -q gpudev-meter "/proc/$pid/cmdline" 2>/dev/null; then
	trap '' HUP
	$(command -v setsid || :) sh -c "$count" gpudev-meter "$@" </dev/null >/dev/null 2>&1 &
	echo $! >meter-pid
fi
# The running meter's line may be a second old, and the last reading must miss nothing.
sh -c "$count" gpudev-reading "$@" once
