#!/bin/sh
# Runs one step of a copy in the home folder. Arguments: the step, and any
# further options for tar. Names come on stdin, each ended by a NUL.
step=$1
shift
export LC_ALL=C ZSTD_CLEVEL=1
unset TAR_OPTIONS

# A home may hold files that were made with sudo.
root=
if [ "$(id -u)" = 0 ]; then
	root='env'
elif sudo -n true </dev/null 2>/dev/null; then
	root='sudo -n env'
fi
run() { ${root:-env} LC_ALL=C ZSTD_CLEVEL=1 "$@"; }

# Runs a reader of files that may change or vanish under it. Only that is
# forgiven, and it sets $moved.
moved=
tolerate() {
	{ said=$(run "$@" 2>&1 >&3) && status=0 || status=$?; } 3>&1
	[ "$status" = 0 ] && return
	[ -n "$said" ] || exit "$status"
	if printf '%s\n' "$said" | grep -v -e 'No such file or directory$' -e 'Not a directory$' \
		-e 'as we read it$' -e 'before we read it$' -e 'File shrank by' -e 'due to previous errors$' >&2; then
		exit "$status"
	fi
	moved=yes
}

# The output is whole. The client looks for this status.
report_moves() {
	[ -z "$moved" ] && return
	echo 'gpudev: the source moved' >&2
	exit 75
}

case $step in
list)
	if ! find . -maxdepth 0 -printf '' 2>/dev/null || ! tar --version 2>/dev/null | grep -q GNU; then
		echo 'copying a disk needs GNU find and GNU tar on the machine' >&2
		exit 1
	fi
	printf '%s\0%s\0' "$root" "$(command -v zstd)"
	tolerate find . -xdev -mindepth 1 -path ./lost+found -prune -o ! -type s \
		-printf '%y %m %U:%G %s %T@ %i@%C@\0%p\0%l\0'
	report_moves
	;;
hash) tolerate xargs -0 -r sha256sum -z -- ;;
unlock) run xargs -0 -r chmod u+rwx -- ;;
remove) run xargs -0 -r rm -rf -- ;;
pack)
	tolerate tar -c -f - --format=posix --sparse --numeric-owner "$@" --no-recursion --no-unquote --null -T -
	report_moves
	;;
unpack) run tar -x -f - -p --numeric-owner --delay-directory-restore --warning=no-timestamp "$@" ;;
flush) sync -f . ;;
esac
