#!/bin/sh
# shellcheck disable=SC2154 # variables of place.sh
# A disk is disks/NAME, with its files in home. It has one token, which is named
# "free" or "held.SANDBOX". Renaming is atomic on NFS too, so it has one holder.

# Publishes $scratch/$1/home as a disk, unless there is one of that name.
publish_disk() {
	true >"$scratch/$1/free" && echo "$(date +%s) $boot.$self" >"$scratch/$1/id" || return
	mv "$scratch/$1" disks/ 2>/dev/null
}
make_disk() {
	[ ! -d "disks/$1" ] || return 0
	make_home "$scratch/$1/home" && publish_disk "$1"
	remove "$scratch"
	[ -d "disks/$1" ]
}
# The packages of `pip install --user` stay in reach, behind the new home's own.
make_home() {
	mkdir -p "$1" || return
	for site in "$HOME"/.local/lib/python*/site-packages; do
		[ -d "$site" ] || continue
		mkdir -p "$1${site#"$HOME"}" && printf '%s\n' "$site" >"$1${site#"$HOME"}/gpudev-host.pth"
	done
	return 0
}

# Sets holder to the sandbox that has the disk $1, after freeing it of one that is gone.
find_holder() {
	for holder in "disks/$1"/held.*; do
		[ -e "$holder" ] || break
		holder=${holder##*/held.}
		silent "sandboxes/$holder" "disks/$1/held.$holder" || return 0
		mv "disks/$1/held.$holder" "disks/$1/free" 2>/dev/null
	done
	holder=
	return 1
}
# A keeper touches its token. Only that tells whether one on another host lives,
# and both times come from the file server's clock.
silent() {
	case $1 in *."$boot") [ ! -d "$1" ] || return ;; esac
	get "$1/timeout" || value=60
	true >"$scratch.now" || return
	set -- "$(date -r "$scratch.now" +%s)" "$(date -r "$2" +%s 2>/dev/null)"
	rm -f "$scratch.now"
	[ -n "$1" ] && [ -n "$2" ] && [ $(($1 - $2)) -gt "$value" ]
}
take_disk() {
	touch -c "disks/$1/free"
	mv "disks/$1/free" "disks/$1/held.$2" 2>/dev/null
	[ -e "disks/$1/held.$2" ]
}

# Prints "disk NAME CREATED ID HOLDER ending|live" for each.
list_disks() {
	for disk in disks/*; do
		get "$disk/id" || continue
		line="disk ${disk#*/} $value" fate=live
		if find_holder "${disk#*/}" && [ -e "sandboxes/$holder/end" ]; then fate=ending; fi
		echo "$line ${holder:--} $fate"
	done
}

create_disk() {
	[ ! -d "disks/$1" ] || { echo exists; return; }
	trap 'remove "$scratch"' EXIT
	make_home "$scratch/$1/home" && publish_disk "$1" && { echo created; return; }
	[ -d "disks/$1" ] || fail "nothing can be written in $root"
	echo exists
}

# Arguments: the source, the target.
clone_disk() {
	[ -d "disks/$1" ] || { echo missing; return; }
	[ ! -d "disks/$2" ] || { echo exists; return; }
	trap 'remove "$scratch"' EXIT
	trap exit HUP PIPE TERM
	mkdir -p "$scratch/$2" || exit
	reflink=--reflink=auto
	cp $reflink "disks/$1/id" "$scratch/probe" 2>/dev/null || reflink=
	# A file that vanishes from a disk in use fails the copy. The dot follows a home that is a link.
	tries=3
	until cp -a $reflink "disks/$1/home/." "$scratch/$2/home"; do
		[ $((tries -= 1)) -gt 0 ] && remove "$scratch/$2/home" || exit 1
	done
	# This fails if the client has given up.
	echo copied || exit
	if publish_disk "$2"; then echo cloned; else echo exists; fi
}

delete_disk() {
	[ -d "disks/$1" ] || { echo missing; return; }
	if find_holder "$1" || ! take_disk "$1" "deleting.$boot"; then
		echo "held ${holder:--}"
		return
	fi
	mv "disks/$1" "$scratch" || exit
	remove "$scratch" || fail "some of its files cannot be removed from $root/$scratch"
	echo deleted
}
