#!/bin/sh
# shellcheck disable=SC2009,SC2034 # not every machine has pgrep; variables for the script that follows
# Functions that find the processes of a command. Call seek first, with its tokens, parted by "|".
seek() { pattern="GPUDEV_COMMAND[=]($1)"; }
# marked lists the processes that carry a token, and supervisors those that have it
# in their command line. table lists all, as pid:parent:group:session.
if [ -r /proc/self/stat ]; then
	marked() { grep -El "$pattern" /proc/[0-9]*/environ /proc/[0-9]*/cmdline | sed 's/[^0-9]//g'; }
	supervisors() { grep -El "$pattern" /proc/[0-9]*/cmdline | sed 's/[^0-9]//g'; }
	table() { cat /proc/[0-9]*/stat | sed -n 's/^\([0-9]*\) .*) [^ZX] \([0-9]*\) \([0-9]*\) \([0-9]*\) .*/\1:\2:\3:\4/p'; }
else
	marked() { { ps -AEww -o pid= -o command= || ps -Aww -o pid= -o args=; } | grep -E "$pattern" | sed 's/^ *\([0-9]*\) .*/\1/'; }
	supervisors() { ps -Aww -o pid= -o args= | grep -E "$pattern" | sed 's/^ *\([0-9]*\) .*/\1/'; }
	table() { ps -A -o pid= -o ppid= -o pgid= -o stat= | sed -n 's/^ *\([0-9]*\)  *\([0-9]*\)  *\([0-9]*\)  *[^Z0-9 ].*/\1:\2:\3:\3/p'; }
fi
export LC_ALL=C
known=' '
# Sets live to the marked processes, those seen before, and all that descend from
# them or share a group or session that one of them leads.
survey() {
	grew=
	for pid in $(marked); do
		case $known in *" $pid "*) ;; *) known="$known$pid " grew=1 ;; esac
	done
	rows=$(table)
	again=1
	while [ -n "$again" ]; do
		again='' live=''
		for row in $rows; do
			pid=${row%%:*}
			case $known in *" $pid "*) live="$live $pid" && continue ;; esac
			row=${row#*:}
			parent=${row%%:*} session=${row##*:} group=${row#*:}
			case $known in *" $parent "* | *" ${group%:*} "* | *" $session "*) known="$known$pid " again=1 grew=1 ;; esac
		done
	done
	[ -n "$live" ]
}
pause() { sleep "$1" || sleep 1; }
