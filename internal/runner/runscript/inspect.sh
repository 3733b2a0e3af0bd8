#!/bin/sh
# Arguments: the run folder, a question, and the question's own.
case $2 in
state)
	job=$1/jobs/run
	pid=$(cat "$1/run/pid" 2>/dev/null)
	set -- "$job"/exit.*
	if [ ! -d "$job" ]; then
		echo absent
	elif [ -e "$job/killed" ]; then
		echo killed
	elif [ -e "$job/exit.0" ]; then
		echo succeeded
	elif [ -e "$1" ] || { [ -n "$pid" ] && ! kill -0 "$pid" 2>/dev/null; }; then
		echo over
	else
		echo running
	fi
	;;
hold)
	now=$(date +%s)
	if [ -n "$3" ]; then
		echo $((now + $3)) >"$1/release-at"
	else
		rm -f "$1/release-at"
	fi
	# A command that is killed outright leaves no time, and a later collector needs one.
	[ -s "$1/run/ended" ] || { { date -r "$1"/jobs/run/exit.* +%s || echo "$now"; } >"$1/run/ended"; } 2>/dev/null
	ended=$(cat "$1/run/ended" 2>/dev/null)
	echo $((now - ${ended:-$now}))
	;;
read)
	[ -f "$1/$3" ] || exit 0
	if [ "$5" = -1 ]; then
		tail -c "+$4" "$1/$3"
	else
		tail -c "+$4" "$1/$3" | head -c "$5"
	fi
	;;
exists)
	[ ! -e "$3" ] || echo yes
	;;
esac
