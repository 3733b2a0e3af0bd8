#!/bin/sh
# shellcheck disable=SC2154,SC2317 # stage.sh sets the variables, and calls the functions
# Puts the file or folder $1 at the target.
source=$1

inodes() {
	if [ -d "$1" ]; then
		cd -P "$1" && find . -type d -print -o -exec ls -di {} + | sed 's/^ *//' | sort
	else
		# shellcheck disable=SC2012 # only the number is read
		ls -diL "$1" | awk '{ print $1; exit }'
	fi
}
device() { stat -L -c %d "$1" || stat -L -f %d "$1"; }
# A repeat must not take the target away, even briefly, from whoever has begun to use it.
placed() {
	[ -e "$source" ] && [ -e "$target" ] && [ ! -L "$target" ] &&
		[ "$(device "$source")" = "$(device "$target")" ] &&
		listed=$(inodes "$source") && [ -n "$listed" ] && [ "$listed" = "$(inodes "$target")" ]
} 2>/dev/null
# Another Place may be between its own two moves. Only mv can say so: a moment later the target is back.
move_aside() {
	why=$(LC_ALL=C mv -f "$target" "$stage/old" 2>&1) && return
	printf '%s\n' "$why" >&2
	case $why in *': No such file or directory') [ -d "$stage" ] ;; *) false ;; esac
}
build() {
	new=$stage/new/$name
	mkdir "$stage/new" || return
	if [ -d "$source" ]; then
		cp -al "$source/." "$new" 2>/dev/null || { wipe "$new" && cp -a "$source/." "$new"; } || return
		# A folder must be writable to move to another parent.
		chmod u+w "$new" || return
	else
		{ [ ! -L "$source" ] && ln "$source" "$new" 2>/dev/null; } || cp -p "$source" "$new" || return
	fi
	placed && return
	if exists "$target"; then
		[ -L "$target" ] || [ ! -d "$target" ] || chmod u+w "$target"
		move_aside || return
	fi
	publish "$stage/new"
}
in_stage placed build
