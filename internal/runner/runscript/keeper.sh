#!/bin/sh
# shellcheck disable=SC2016,SC2034,SC2154 # for the inner shell and stage.sh; it follows survey.sh, running.sh, keep.sh, stage.sh and, with GPUs, sample.sh
# Looks after a run while no client does. Arguments: the run folder, the home folder, seconds until the
# stop or "", its grace, seconds to wait for collection (0: by the rule; "": until the deadline), the kept folder.
# Where traffic is limited, $7 has the seconds of margin, and then those that the run's own money pays for, if it has any.
# Its input is what stage.sh takes, or nothing.
trap '' HUP INT QUIT TERM
umask 077
dir=$1 left=$3 grace=$4 collect=$5 keep=${6:+$2/$6} budget=$7 work=$PWD staging=$(cat)
here() { [ -d "$dir/$job" ]; }
unclaimed() { here && [ ! -e release-at ]; }

# Succeeds once the machine's meter shows that too little money is left. Its figures are in seconds of the machine's time.
spent_out() {
	[ -n "$budget" ] || return
	{ read -r _ _ paid used recent _ <"$meter"; } 2>/dev/null || return
	used_before=${used_before:-$used}
	# shellcheck disable=SC2086 # one or two numbers
	set -- $budget
	# Traffic may go on at its pace through the grace, and the meter ends the machine ten seconds ahead.
	needed=$(($1 + recent * (grace + 10) / 10))
	if [ "$paid" -le "$needed" ]; then
		true >run/spent-machine || :
	elif [ -n "$2" ] && [ $(($2 - (now - began) - (used - used_before))) -le "$needed" ]; then
		true >run/spent-own || :
	else
		return 1
	fi
}

# It counts steps of the clock, and at least a second for each sleep, so a clock that is set back delays nothing.
count_down() {
	before=$began request='' stopping=''
	while sleep 1; here; do
		now=$(date +%s)
		[ -z "$left" ] || left=$((left - (now > before ? now - before : 1)))
		before=${now:-$before}
		true >run/beat
		if get run/stop-in && [ "$value" != "$request" ]; then
			request=$value
			# shellcheck disable=SC2086 # the seconds, and when they were asked for
			set -- $request
			left=$(($1 - (now > $2 ? now - $2 : 0)))
		fi
		# It joins a client's stop too, which would leave the job frozen if it were killed.
		if [ -z "$stopping" ] && { [ "${left:-1}" -le 0 ] || [ -L run/stopper ] || spent_out; }; then
			stopping=1
			sh -c 'eval "$gpudev_stop"' gpudev-stop "$dir" "$grace" limit &
		fi
	done
	kill -KILL "$keeper"
}
beat() {
	while sleep 1; here; do touch "$keep/run/heartbeat"; done
}
copy() {
	# The trap waits for a copy that is under way.
	trap exit USR1
	while here; do
		keep_progress
		sleep 2 &
		wait $!
	done
}
# Making a link fails if a Hold has made the name.
release_in() {
	while unclaimed; do
		at=$(($(date +%s) + $1))
		{ echo "$at" 1<>run/release && ln run/release release-at; } || (set -C && echo "$at" >release-at) || sleep 1
	done
}
# Sets collect_in, after a command of $1 seconds. The note outlives a restart of the container.
note_wait() {
	collect_in=$collect
	[ "$collect" != 0 ] || collect_in=$(($1 > 3600 ? $1 : 3600))
	printf '%-15s\n' "$collect_in" 1<>run/collect-in
}
schedule_release() {
	[ -n "$collect_in" ] || return 0
	! "$cut_staging" || collect_in=$((ended + collect_in - $(date +%s)))
	release_in "$collect_in"
}
# On a shared machine, nothing else reads this folder's release-at.
stop_sparing() {
	while sleep 1; here; do
		if get release-at && [ "$value" -gt 0 ] && [ "$(date +%s)" -ge "$value" ]; then
			true >"$job/waited" && return
		fi
	done
}
# The next run waits for this one's processes to be gone. Looking while the client is still
# learning of the end spares it a stop. The first look may meet the last of the supervisor's,
# and one look misses a process that forks or execs during it.
note_clear() {
	exited && get "$job/token" && seek "$value" || return
	if survey && survey; then return; fi
	survey || true >run/clear
}
watch() {
	keeper=$(exec sh -c 'echo $PPID')
	count_down &
	timers=$!
	if [ -n "$keep" ]; then
		beat &
		timers="$timers $!"
		copy &
		copier=$!
	fi
	if [ -n "$vendor" ]; then sample & fi
	# The supervisor holds this open. Opening it to read would wait for a writer, so this is one for a moment.
	exec 5<>"$job/alive"
	exec 6<"$job/alive" 5>&-
	read -r _ <&6
	while ! exited && get run/pid && alive "$value"; do sleep 1; done
	[ -e run/ended ] || true >run/ended
	ended=$(date +%s)
	note_wait $((ended - began))
	# shellcheck disable=SC2086 # process ids
	kill -KILL $timers
	[ ! -L "$job" ] || note_clear
	if [ -n "$keep" ]; then
		kill -USR1 "$copier"
		wait "$copier"
		[ ! -d "$keep" ] || keep_end
	fi
	if stage; then
		forget_attempts
		release_in 0
	else
		schedule_release
	fi
	[ ! -L "$job" ] || stop_sparing
}

cd "$dir" && mkdir -p run || exit
meter=traffic
[ ! -L "$job" ] || meter=../../traffic
{ read -r _ _ _ used_before _ <"$meter"; } 2>/dev/null
# Room for what must be written even once the disk is full.
echo 0 >run/release
echo 0 >run/hold
echo >>run/stop-in
note_wait 0
find_boot
echo "$boot" >run/boot
true >run/started
true >run/beat
began=$(date +%s)
if [ -n "$keep" ]; then
	begin_keeping
	stamps "$job"/answer.* run/started
fi
watch &
