#!/bin/sh
# shellcheck disable=SC2154 # variables of place.sh
# A kept home outlives its sandbox, until the client drops it. It is homes/NAME:
#
#	home              the files
#	ended.SANDBOX     as in ended/, which keeps its lines for only a week
#	dropped           it goes once no sandbox is in it

drop_home() {
	[ -d "homes/$1" ] || return 0
	true >"homes/$1/dropped"
	clear_home "$1"
}
clear_home() {
	! grep -qsxF -e "$1" sandboxes/*/kept || return 0
	! mv "homes/$1" "$scratch.$1" 2>/dev/null || discard "$scratch.$1"
}
