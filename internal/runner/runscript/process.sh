#!/bin/sh
# shellcheck disable=SC2034,SC2154 # for stop.sh; survey.sh sets live and rows
# Functions that tell a job's processes apart. A list is process ids, each after a space.
has() { case "$1 " in *" $2 "*) ;; *) return 1 ;; esac; }
# Sets found to those of the list $1 that are in the list $2.
among() {
	found=
	for each in $1; do
		! has "$2" "$each" || found="$found $each"
	done
}
# Sets parent for a process that the last look found.
parent_of() {
	parent=${family#* "$1":}
	parent=${parent%% *}
}
# Sets children to the user's processes that $1 started.
children_of() {
	children=
	for each in $family; do
		[ "${each#*:}" != "$1" ] || children="$children ${each%:*}"
	done
}
# Sets program. The first argument names a script's interpreter, where the process's name does not.
program_of() {
	program=$(tr '\0' ' ' <"/proc/$1/cmdline" || ps -o args= -p "$1")
	case ${program%% *} in busybox | */busybox) program=${program#* } ;; esac
	program=${program%% *}
	program=${program##*/}
}
is_shell() {
	program_of "$1"
	case ${program#-} in sh | bash | dash | ash | zsh | ksh | mksh | fish | csh | tcsh) ;; *) return 1 ;; esac
}
# Sets theirs to the user's processes, family to the same as pid:parent, and wrapper.
# The rest of live is the supervisor and what it started to write the logs.
look() {
	theirs='' family='' wrapper=''
	survey || return
	ours=
	for each in $(supervisors); do ours="$ours $each"; done
	for row in $rows; do
		pid=${row%%:*}
		if ! has "$live" "$pid" || has "$ours" "$pid"; then continue; fi
		row=${row#*:}
		parent=${row%%:*}
		if get run/pid && [ "$pid" = "$value" ]; then
			wrapper=$pid
		elif ! has "$ours" "$parent"; then
			# One of ours may have ended since the table was read.
			! alive "$pid" || theirs="$theirs $pid" family="$family $pid:$parent"
		elif ! get run/pid && is_shell "$pid"; then
			wrapper=$pid
		fi
	done
}
# Sets caught and ignored to the process's masks of signals, 0 where they cannot be read.
signals_of() {
	caught='' ignored=''
	if [ -r "/proc/$1/status" ]; then
		while read -r key mask; do
			case $key in
			SigCgt:) caught=${mask#"${mask%????????}"} ;;
			SigIgn:) ignored=${mask#"${mask%????????}"} ;;
			esac
		done <"/proc/$1/status"
	else
		caught=$(ps -o sigcatch= -p "$1" | tr -d ' ')
	fi
	case $caught in '' | *[!0-9a-f]*) caught=0 ;; esac
	caught=$((0x$caught)) ignored=$((0x${ignored:-0}))
}
int=2 term=$((1 << 14)) xcpu=$((1 << 23))
# Whether $1 reads what another of the user's processes prints.
is_filter() {
	if [ ! -d "/proc/$1/fd" ]; then
		program_of "$1"
		case $program in tee | cat | grep | sed | awk | ts) return ;; *) return 1 ;; esac
	fi
	[ -p "/proc/$1/fd/0" ] || return
	for each in $theirs; do
		# shellcheck disable=SC3013 # every sh has -ef
		if [ "/proc/$1/fd/0" -ef "/proc/$each/fd/1" ] || [ "/proc/$1/fd/0" -ef "/proc/$each/fd/2" ]; then return; fi
	done
	return 1
}
# Sets code to the exit status of $1, which has ended under the frozen shell $2, or fails.
code_of() {
	if get "/proc/$1/stat"; then
		# shellcheck disable=SC2086 # its fields
		set -- "$2" ${value##*) }
		# gVisor shows 0 for the status, as it does for the time of the start.
		[ "$3" = "$1" ] && [ $# -ge 51 ] && [ "${21}" != 0 ] || return
		code=${51}
	else
		# shellcheck disable=SC2046 # two fields
		set -- "$2" $(ps -o ppid= -o xstat= -p "$1")
		[ $# = 3 ] && [ "$2" = "$1" ] || return
		code=$((0x$3))
	fi
	code=$((code & 127 ? 128 + (code & 127) : code >> 8))
}
