#!/bin/sh
# Functions that say how far the job has got, from within the run folder. The last needs survey.sh.
job=jobs/run
# Sets value to a file's first line, and fails if that is empty.
get() {
	value=
	{ read -r value <"$1"; } 2>/dev/null
	[ -n "$value" ]
}
# A container may have nothing that reaps, and kill takes a zombie for alive.
alive() {
	get "/proc/$1/stat" || { kill -0 "$1" 2>/dev/null; return; }
	case ${value##*) } in [ZX]*) return 1 ;; esac
}
exited() {
	set -- "$job"/exit.*
	[ -e "$1" ]
}
# Sets boot to what tells this start of the machine, or of its container, from any other.
find_boot() {
	get /proc/1/stat
	# shellcheck disable=SC2086 # its fields
	set -- ${value##*) }
	get /proc/sys/kernel/random/boot_id
	boot=$value:${20-}
}
# Whether the machine has started again since the job did.
rebooted() { find_boot && get run/boot && [ "$value" != "$boot" ]; }
# Whether the wrapper runs, or is yet to. A recovered job has a heartbeat, and never will.
commanding() {
	! exited && [ ! -e run/restarted ] || return
	if get run/pid; then
		alive "$value"
	else
		[ ! -e "$job/killed" ] && [ ! -e run/heartbeat ] && [ ! -e run/ended ]
	fi
}
# The supervisor outlives the wrapper, to finish the logs and leave the exit file.
running() {
	commanding || { ! exited && get "$job/token" && seek "$value" && [ -n "$(supervisors 2>/dev/null)" ]; }
}
