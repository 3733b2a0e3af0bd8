#!/bin/sh
# Functions that make the target $1 appear and vanish whole. It is built in a
# stage, a folder beside it whose name begins with $2.
set +efC
export LC_ALL=C
target=$1 stages=$2
shift 2
case $target in /?*) ;; *) printf '"%s" is not an absolute path below /\n' "$target" >&2 && exit 1 ;; esac
parent=${target%/*}/ name=${target##*/} trash=$stages-trash

exists() { [ -e "$1" ] || [ -L "$1" ]; }
# Folders only, since a file's mode is shared by its links. One that find cannot enter cannot wait for a batch.
unlock() {
	find "$1" -type d ! -perm -500 -exec chmod u+rwx {} \; -o -type d ! -perm -700 -exec chmod u+rwx {} +
}
wipe() {
	! exists "$1" || rm -rf "$1" 2>/dev/null || {
		unlock "$1" 2>/dev/null
		rm -rf "$1" 2>/dev/null || rm -rf "$1" || ! exists "$1"
	}
}
# Renamed first, so that nobody takes what is left of it for the whole.
discard() {
	wipe "$trash" 2>/dev/null
	mv -f "$1" "$trash" 2>/dev/null
	wipe "$trash"
}
# A stage in use looks like one that was cut off. Its owner notices the loss.
sweep() {
	for other in "$stages".*; do
		[ ! -e "$other" ] || discard "$other"
	done
	wipe "$trash"
} 2>/dev/null
# mv is given the parent, or it would move the new folder into one that appeared meanwhile.
publish() {
	mv -n "$1/$name" "$parent" || exists "$target"
}
# Runs the command from $2 on with a new stage, unless the function $1 finds the work done.
in_stage() {
	is_done=$1
	shift
	until "$is_done"; do
		[ -d "$parent" ] || mkdir -p "$parent" || exit
		# What an earlier try left may be what fills the disk.
		stage=$(mktemp -d "$stages.XXXXXX" 2>/dev/null) || { sweep && stage=$(mktemp -d "$stages.XXXXXX"); } || exit
		if errors=$("$@" 2>&1); then
			wipe "$stage" 2>/dev/null
			break
		elif [ -d "$stage" ]; then
			wipe "$stage" 2>/dev/null
			"$is_done" && break
			sweep
			printf '%s\n' "${errors:-cannot make $target}" | tail -n 5 >&2
			exit 1
		fi
	done
	sweep
	exit 0
}
