#!/bin/sh
# shellcheck disable=SC2086,SC2154 # lists of process ids, which survey.sh sets
# Ends the processes of one command, whose tokens are in $1, parted by "|":
# TERM, then KILL after $2 seconds.
# sshd's own signal request is refused for root, and reaches one process group only.
[ -n "$1" ] || exit 0
seek "$1"
exec 2>/dev/null
# Frozen first, so that none slips a child past the TERM. A lost link must not leave them so.
trap '' HUP PIPE
for _ in 1 2 3 4 5 6 7 8; do
	survey || exit 0
	kill -STOP $live
	[ -n "$grew" ] || break
done
kill -TERM $live
kill -CONT $live
sleep "$2" >/dev/null &
timer=$!
nap=0.01
while survey; do
	kill -0 $timer || break
	pause $nap
	nap=0.1
done
kill $timer
for _ in 1 2 3 4 5 6 7 8 9 10; do
	[ -n "$live" ] || exit 0
	kill -KILL $live
	pause 0.1
	survey
done
[ -z "$live" ] || echo "$live"
