#!/bin/sh
# shellcheck disable=SC2154,SC2317 # stage.sh sets the variables, and calls the functions
# Makes the target from the template $1.
template=$1 reflink=
[ ! -e "$template/reflink" ] || reflink=--reflink=auto

made() { [ -d "$target" ]; }
copy() { cp -a ${reflink:+"$reflink"} "$template/$1/." "$stage/$name"; }
build() {
	! exists "$target" || { printf '%s is not a folder\n' "$target" && return 1; }
	if [ -d "$template/link" ]; then
		cp -al "$template/link/." "$stage/$name" 2>/dev/null || { wipe "$stage/$name" && copy link; } || return
	fi
	# Last, because it gives the folders their modes and times.
	copy copy && publish "$stage"
}
in_stage made build
