#!/bin/sh
# Functions that keep versions of files alive with hard links. The caller appends the calls.
unset CDPATH POSIXLY_CORRECT
umask 077

# begin HOME NAME prints the clock and the real path of the folder, in which it is called.
begin() {
	printf '%s\0%s\0' "$(date +%s.%N)" "$PWD"
	inside=./$2 beside=../$2
	[ "$PWD" != "$(cd -P "$1" 2>/dev/null && pwd)" ] || beside=$inside
}

# link_into FOLDER PATH... fails if a file is still there, and has no link. An earlier link stays.
link_into() {
	into=$1
	shift
	mkdir -p "$into" || return
	for file; do
		# Busybox's ln has no -L.
		[ ! -h "$file" ] || ln -L "$file" "$into" || ln "$(readlink -f "$file")" "$into/${file##*/}"
	done
	ln "$@" "$into"
	for file; do
		[ -e "$into/${file##*/}" ] || [ ! -f "$file" ] || return
	done
}

# pin SHELF PATH... takes files of one folder.
pin() {
	shelf=$1
	shift
	link_into "$beside/$shelf" "$@" || link_into "$inside/$shelf" "$@" || true
} 2>/dev/null

# unpin FOLDER PREFIX KEEP removes a folder's pins, but for the one named KEEP.
unpin() {
	for old in "${1%/*}/$2"* "$1/$2"*; do
		[ "${old##*/}" = "$3" ] || [ ! -e "$old" ] || rm -rf "$old" || true
	done
}
