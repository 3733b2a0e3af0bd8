#!/bin/sh
# Functions for any machine. The caller appends the calls.
export LC_ALL=C
unset CDPATH POSIXLY_CORRECT

# hash_files HASH PATH...
hash_files() {
	hash=$1
	shift
	$hash "$@" 2>/dev/null || true
}

# hash_blocks HASH PATH BLOCK COUNT
hash_blocks() {
	i=0
	while [ "$i" -lt "$4" ]; do
		dd if="$2" bs="$3" skip="$i" count=1 2>/dev/null | $1
		i=$((i + 1))
	done
}

# A descriptor's link is writable if the descriptor is.
list_writers() {
	unset QUOTING_STYLE
	# shellcheck disable=SC2010 # only ls shows a link's mode and text on every machine
	ls -ln /proc/[0-9]*/fd/ 2>/dev/null | grep -a '^l.w' || true
}
