#!/bin/sh
# shellcheck disable=SC2154,SC2317 # stage.sh sets the variables, and calls the functions
# Makes the target from the template $1. $2 is rewrite.awk.
template=$1 rewriter=$2 reflink=
[ ! -e "$template/reflink" ] || reflink=--reflink=auto

made() { [ -d "$target" ]; }
copy() { cp -a ${reflink:+"$reflink"} "$template/$1/." "$stage/$name"; }
join_pieces() { folder1=$target folder2=$physical awk -v code="$1" "$rewriter" <"$template/pieces"; }
# GNU's cp restores many times at once. Elsewhere files of the same second share one, which saves a process for each.
copy_times() {
	[ ! -e "$template/gnu-cp" ] ||
		(cd "$template/copy" && exec cp --attributes-only --preserve=timestamps --parents "$@" "$stage/$name")
}
share_time() {
	model=$template/copy/$1
	shift
	[ -e "$template/gnu-cp" ] || touch -r "$model" "$@"
}
rewrite() (
	cd -P "$parent" && physical=${PWD%/}/$name && cd "$stage/$name" || exit
	# shellcheck disable=SC1091 # written by Freeze
	. "$template/rewrite"
)
build() {
	! exists "$target" || { printf '%s is not a folder\n' "$target" && return 1; }
	if [ -d "$template/link" ]; then
		cp -al "$template/link/." "$stage/$name" 2>/dev/null || { wipe "$stage/$name" && copy link; } || return
	fi
	# After the links, because it gives the folders their modes and times.
	copy copy || return
	[ ! -e "$template/rewrite" ] || rewrite || return
	publish "$stage"
}
in_stage made build
