#!/bin/sh
# shellcheck disable=SC2086,SC2154 # lists of process ids; it follows survey.sh, running.sh and process.sh
# Ends the job in the run folder $1, which has $2 seconds to save. $3 is set if its limit is the reason.
#
#   awaited  got TERM, or were started after it by one that did
#   held     shells with no trap, which stay frozen until their children have ended
#   filters  read another's output, and end by themselves after it
#   later    get TERM once all those have ended: daemons, which the trainer may need to save
trap '' HUP PIPE
umask 077
grace=$2 at_limit=$3
awaited='' held='' filters='' later='' signalled='' released='' background='' status='' background_status=''

# Sorts the processes in the arguments, and all that is under a shell among them.
choose() {
	while [ $# -gt 0 ]; do
		one=$1
		shift
		signals_of "$one"
		children_of "$one"
		if [ -n "$first" ] && is_filter "$one"; then
			filters="$filters $one"
			continue
		fi
		# A daemon that ignores TERM has nothing to save.
		[ -n "$first" ] || [ $((ignored & term)) = 0 ] || continue
		[ $((ignored & int)) = 0 ] || background="$background $one"
		if is_shell "$one"; then
			set -- "$@" $children
			# Where bash catches XCPU too, that may be its own handler, which dies at once, after any
			# trap on EXIT has cleaned up. If there is a trap on TERM as well, it runs at the release.
			if [ $((caught & (term | xcpu))) != "$term" ]; then
				kill -STOP "$one"
				held="$held $one"
				continue
			fi
		elif [ $((caught & term)) = 0 ]; then
			# Like `time`, it dies without passing the signal on.
			later="$later$children"
		fi
		targets="$targets $one"
	done
}
signal() {
	for one in $targets; do
		! kill -TERM "$one" || signalled="$signalled $one"
	done
	awaited="$awaited$targets"
}
# Reads how the children of the frozen shell $1 ended. A failure outweighs a
# success, the foreground the background, and an outer shell an inner one.
note_status() {
	front='' back=''
	for one in $signalled; do
		if alive "$one" || ! code_of "$one" "$1"; then continue; fi
		if [ "$code" = 143 ] && has "$released" "$one"; then continue; fi
		if has "$background" "$one"; then
			[ "${back:-0}" != 0 ] || back=$code
		else
			[ "${front:-0}" != 0 ] || front=$code
		fi
	done
	status=${front:-$status} background_status=${back:-$background_status}
}
# TERM is waiting for such a shell when it thaws, so it never gets to its next command.
release_shells() {
	still=
	for shell in $held; do
		children_of "$shell"
		among "$children" "$awaited$held"
		if [ -n "$found" ]; then
			still="$still $shell"
		else
			note_status "$shell"
			targets=" $shell" released="$released $shell"
			signal
			kill -CONT "$shell"
		fi
	done
	held=$still
}
await_newcomers() {
	for one in $theirs; do
		! has "$frozen$awaited$held" "$one" || continue
		parent_of "$one"
		if has "$awaited" "$parent" || ! has "$theirs" "$parent"; then awaited="$awaited $one"; fi
	done
}
# Frozen first, so that none slips a child past the survey. The wrapper stays so, or it would report the end too early.
interrupt() {
	frozen=
	for _ in 1 2 3 4 5 6 7 8; do
		look
		kill -STOP $wrapper $theirs
		[ "$theirs" != "$frozen" ] || break
		frozen=$theirs
	done
	roots=
	for one in $theirs; do
		parent_of "$one"
		if [ "$parent" = "$wrapper" ]; then
			roots="$roots $one"
		elif ! has "$theirs" "$parent"; then
			later="$later $one"
		fi
	done
	first=1 targets=''
	choose $roots
	first=
	# The clock for files moves in ticks of up to 10 ms.
	pause 0.02
	true >run/stopped
	signal
	for one in $theirs; do
		has "$held" "$one" || kill -CONT "$one"
	done
}
# Fails if the grace runs out.
wait_for_saves() {
	sleep "$grace" >/dev/null &
	timer=$! drained=0 quiet=0 looks=0 nap=0.01
	while :; do
		look
		await_newcomers
		among "$awaited" "$theirs" && awaited=$found
		among "$held" "$theirs" && held=$found
		release_shells
		if [ -n "$awaited$held" ]; then
			quiet=0
		else
			among "$filters" "$theirs"
			if [ -z "$found" ] || [ $((drained += 1)) -gt 10 ]; then
				among "$filters$later" "$theirs"
				# A look misses a child whose parent forks and ends during it, so it takes two.
				[ -n "$found" ] || [ $((quiet += 1)) -lt 2 ] || break
				filters='' later='' targets=''
				choose $found
				signal
			fi
		fi
		# The second look may come after the grace.
		if [ "$quiet" != 0 ] && [ -z "$awaited$held" ]; then continue; fi
		alive "$timer" || return
		pause $nap
		[ $((looks += 1)) -lt 5 ] || nap=0.1
	done
	kill -KILL "$timer"
	status=${status:-$background_status}
	[ -z "$status" ] || true >"run/status.$status"
	return 0
}
# Kills the user's processes, and lets the supervisor finish the logs, for which a stalled disk gets it a minute.
sweep() {
	round=0 last=700 nap=0.01
	while look && [ $((round += 1)) -le "$last" ]; do
		kill -KILL $theirs
		kill -CONT $wrapper
		if [ ! -e run/pid ] || [ "$round" -gt 50 ]; then kill -KILL $wrapper; fi
		if [ "$last" = 700 ] && exited; then last=$((round + 50)); fi
		# A process that escaped the survey may hold the logs open.
		[ "$round" -lt $((last - 10)) ] || kill -KILL $live
		pause $nap
		[ "$round" -lt 5 ] || nap=0.1
	done
}

[ -d "$1" ] || mkdir -p "$1"
cd "$1" || { echo "cannot enter $1"; exit 1; }
mkdir -p jobs run
# A folder that is there already keeps the job from being started.
! mkdir "$job" || true >"$job/waited"
# A link is made at once with its content, and needs no room on the disk.
if ln -s $$ run/stopper || [ ! -L run/stopper ]; then
	if commanding; then
		[ -z "$at_limit" ] || true >run/at-limit
		true >"$job/killed"
		if [ -e run/pid ] && get "$job/token"; then
			seek "$value"
			interrupt
			wait_for_saves || {
				kill -KILL $theirs
				true >run/cut
			}
		fi
	fi
else
	stopper=$(readlink run/stopper)
	while [ ! -e run/swept ] && alive "$stopper"; do pause 0.1; done
fi
live=
if get "$job/token"; then
	seek "$value"
	sweep
fi
[ -n "$live" ] || true >run/clear
true >run/swept
[ -n "$live" ] || exit 0
echo "the processes$live outlived KILL: they belong to another user, or are stuck in a driver"
exit 1
