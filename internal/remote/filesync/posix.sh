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

# list_folders GLOBS PATH... prints the folders below the paths, but none whose name matches a glob. Slashes part the globs.
list_folders() {
	globs=$1/
	shift
	for top; do folders_in "$top"; done
}

folders_in() {
	for dir in "$1"/*/ "$1"/.[!.]*/ "$1"/..?*/; do
		dir=${dir%/}
		if [ ! -d "$dir" ] || [ -L "$dir" ]; then continue; fi
		rest=$globs
		while [ -n "$rest" ]; do
			# shellcheck disable=SC2254 # it is meant as a pattern
			case ${dir##*/} in ${rest%%/*}) continue 2 ;; esac
			rest=${rest#*/}
		done
		printf '%s\0' "$dir"
		folders_in "$dir"
	done
}

# list_writers prints the clock, and for each file that is open for writing, its link in /proc, or n and its path.
list_writers() {
	printf '%s\0' "$(date +%s.%N 2>/dev/null)"
	if [ ! -d /proc/self ]; then
		lsof -nPw -u "$(id -u)" -d 0-9999 -F an 2>/dev/null | sed -n '/^a[uw]/{n;p;}'
		return 0
	fi
	# Only the shell's own commands, since there may be no others.
	for link in /proc/[0-9]*/fd/*; do
		[ -f "$link" ] || continue
		while read -r key value; do
			case $key$value in
			flags:*[12]) echo "$link" ;;
			flags:*) break ;;
			esac
		done <"${link%/fd/*}/fdinfo/${link##*/}"
	done 2>/dev/null
	return 0
}
