#!/bin/sh
# shellcheck disable=SC2154,SC2034 # variables of place.sh and keeper.sh
# Who has which GPU, among all users of the host. A claim is only a name:
#
#	gpudev-claim.BOOT.START.PID.hold.UUID
#	gpudev-claim.BOOT.START.PID.wait.COUNT.KIND
#
# It counts while its process lives. It is posted as an empty folder in /tmp, and
# nobody opens it. A holder's arguments repeat it, for when /tmp has been cleared.

post() {
	for claim; do
		[ -e "/tmp/$claim" ] || [ -L "/tmp/$claim" ] || mkdir "/tmp/$claim" || return
	done
}
withdraw() {
	for claim; do rmdir "/tmp/$claim" 2>/dev/null; done
}

# Sets board to the live claims, from START on.
read_board() {
	board=' '
	for claim in /tmp/gpudev-claim.*; do note_claim "${claim#/tmp/}"; done
	# shellcheck disable=SC2013 # they are words
	for claim in $(cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\000' '\n' | grep -E "^gpudev-claim[.]${boot}[.][A-Za-z0-9._-]*$"); do
		note_claim "$claim"
	done
}
note_claim() {
	case $1 in *[!A-Za-z0-9._-]*) return ;; gpudev-claim."$boot".*.*.*.*) ;; *) return ;; esac
	split_claim "${1#*.*.}"
	case $start$pid in *[!0-9]*) return ;; esac
	if alive "$start.$pid" || hidden "$pid"; then
		case $board in *" ${1#*.*.} "*) ;; *) board="$board${1#*.*.} " ;; esac
	else
		withdraw "$1"
	fi
}
split_claim() {
	start=${1%%.*} pid=${1#*.} what=${1#*.*.}
	pid=${pid%%.*}
}
# With hidepid, only a refused signal shows that another user's process lives.
hidden() {
	[ ! -r "/proc/$1/stat" ] || return
	case $(kill -0 "$1" 2>&1) in *ermitted*) return 0 ;; esac
	return 1
}

# Sets picked to $count of the GPUs in $@, if that many are left after all who came earlier.
pick() {
	ahead=0 position=1 picked=''
	for claim in $board; do
		split_claim "$claim"
		case $what in wait.[1-9]."$kind" | wait.[1-9][0-9]."$kind") ;; *) continue ;; esac
		case $board in *" $start.$pid.hold."*) continue ;; esac
		if [ "$start" -lt "${self%.*}" ] || { [ "$start" = "${self%.*}" ] && [ "$pid" -lt $$ ]; }; then
			what=${what#wait.}
			ahead=$((ahead + ${what%%.*})) position=$((position + 1))
		fi
	done 2>/dev/null
	missing=$count
	for uuid; do
		case $board in *".hold.$uuid "*) continue ;; esac
		[ $((ahead -= 1)) -lt 0 ] || continue
		picked=$picked${picked:+ }$uuid
		[ $((missing -= 1)) -gt 0 ] || return 0
	done
	return 1
}

# Sets holds to claims on the picked GPUs. Of two who post at once, at least one sees the other, so no lock is needed.
hold() {
	holds=
	for uuid in $picked; do holds="$holds gpudev-claim.$boot.$self.hold.$uuid"; done
	# shellcheck disable=SC2086 # names
	post $holds && read_board && uncontested && return
	# shellcheck disable=SC2086 # names
	withdraw $holds
	holds=
	return 1
}
uncontested() {
	for claim in $board; do
		case $claim in "$self".*) continue ;; esac
		case " $picked " in *" ${claim#*.hold.} "*) return 1 ;; esac
	done
}
