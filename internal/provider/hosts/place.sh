#!/bin/sh
# shellcheck disable=SC2034 # variables for the scripts that follow
# Comes first in every call, and in the keeper.

fail() {
	echo "$*" >&2
	exit 1
}
# Sets value to the first line of a file.
get() {
	value=
	{ read -r value <"$1"; } 2>/dev/null
	[ -n "$value" ]
}
put() { printf '%s\n' "$2" >"$1.$$" && mv -f "$1.$$" "$1"; }
# Like put, but the first writer wins.
put_once() { (set -C && echo "$2" >"$1") 2>/dev/null; }
pause() { sleep "$1" 2>/dev/null || sleep 1; }
# Sleeps for a second, or until a client wakes the keeper.
doze() {
	sleep 1 &
	wait $!
}
# Sets now to the milliseconds since the boot, which no change of the clock moves.
tick() {
	read -r now _ </proc/uptime
	now=$((${now%.*} * 1000 + (1${now#*.} - 100) * 10))
}
# Sets since to when the process $1 started, unless it has ended.
started() {
	{ read -r since <"/proc/$1/stat"; } 2>/dev/null || return
	# shellcheck disable=SC2086 # its columns
	set -- ${since##*) }
	since=${20}
	[ "$1" != Z ]
}
# A process is named start.pid, so that a pid that was given out again is another name.
alive() { started "${1#*.}" && [ "$since" = "${1%.*}" ]; }
remove() {
	rm -rf "$1" 2>/dev/null && return
	find "$1" -type d ! -perm -700 -exec chmod u+rwx {} \; 2>/dev/null
	rm -rf "$1" 2>/dev/null
}

# Enters gpudev's folder, $1. Hosts may share it, so what belongs to one is named after it or its boot.
enter() {
	[ -r /proc/self/stat ] || fail "it has no /proc, and a host must run Linux"
	export LC_ALL=C PATH="$PATH:/usr/bin:/bin:/usr/local/bin:/usr/lib/wsl/lib"
	cd "${HOME:-/}" 2>/dev/null || cd / || exit
	case $1 in /*) root=$1 ;; *) root=${PWD%/}/$1 ;; esac
	umask 077
	[ -d "$root" ] || mkdir -p "$root" || exit
	# shellcheck disable=SC3013 # every Linux shell has -O
	[ -O "$root" ] || fail "$root belongs to another user"
	cd "$root" || exit
	for part in sandboxes ended disks work; do [ -d $part ] || mkdir -p $part || exit; done
	# A container has its kernel's boot id, and process ids of its own.
	get /proc/sys/kernel/random/boot_id || fail "it has no boot id in /proc"
	boot=$(readlink /proc/self/ns/pid 2>/dev/null | tr -cd 0-9)
	boot=${value%%-*}${boot#40265}
	host=$({ uname -n; cat /etc/machine-id; } 2>/dev/null | tr -c A-Za-z0-9- _)
	started $$
	self=$since.$$
	# Things are made here and then renamed, so that they appear whole.
	scratch=work/$host.$boot.$self
}
