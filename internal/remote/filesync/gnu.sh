#!/bin/sh
# Functions for a machine with GNU tools. The caller sets $1 to the compressor,
# or to nothing, and appends the calls. Paths start with "./" or "/".
export LC_ALL=C
unset CDPATH POSIXLY_CORRECT TAR_OPTIONS GZIP PERL5OPT PERL_UNICODE
codec=$1
record='%m %s %T@ %C@ %i %p\0%l\0'
temporary='/\.gpudev-[0-9a-f-]*\.part$'

pack() {
	if [ "$codec" = zstd ]; then zstd -q -1 --single-thread; else "$codec" -q -1; fi
}

# packed runs a command with its output compressed, and keeps its status.
packed() {
	if [ -z "$codec" ]; then
		"$@"
		return
	fi
	{ status=$({ { ("$@") 3>&- 4>&-; echo $? >&3; } | pack >&4; } 3>&1); } 4>&1
	return "${status:-1}"
}

# unpacked runs a command with its input decompressed.
unpacked() {
	if [ -z "$codec" ]; then "$@"; else "$codec" -q -d | "$@"; fi
}

# side_by_side runs two functions at once. The second one's output waits in dd until the first is done.
side_by_side() {
	{ statuses=$({
		{ ("$2") 3>&- 4>&-; printf %s $? >&3; } |
			{ dd bs=8M iflag=fullblock status=none; printf %s $? >&3; } |
			{ ("$1") </dev/null 3>&- 4>&- && cat; printf %s $? >&3; } >&4
	} 3>&1); } 4>&1
	[ "$statuses" = 000 ]
}

# describe_root prints the clock, the root and its real path. It fails if there is no folder to enter.
describe_root() {
	printf '%s\0' "$(date +%s.%N)"
	if ! { why=$(find -H "$1" -maxdepth 0 -printf "%y $record" 2>&1 >&5); } 5>&1; then
		case $why in
		*': No such file or directory' | *': Not a directory' | *'levels of symbolic links') return 1 ;;
		esac
		printf '%s\n' "$why" >&2
		exit 1
	fi
	[ -d "$1" ] || return 1
	# Some shells do not say why cd failed.
	cd -P "$1" || { ls -d "$1/." >&2; exit 1; }
	printf '%s\0' "$PWD"
}

# list_writers marks the files that are open for writing W. A descriptor's link is writable if the descriptor is.
list_writers() {
	find /proc/[0-9]*/fd -maxdepth 1 -type l -perm -u=w -lname '/*' -printf 'W 0 0 0 0 0 %l\0\0' 2>/dev/null || true
}

# racing runs a listing. If it fails only because something vanished, a record marked V says so.
racing() {
	{ why=$("$@" 2>&1 >&5); } 5>&1 && return
	if printf '%s\n' "$why" | grep -qvE ': (No such file or directory|Not a directory|Invalid argument|Stale file handle)$'; then
		printf '%s\n' "$why" >&2
		return 1
	fi
	printf 'V 0 0 0 0 0 .\0\0'
}

# A folder's type is d, or D if its content follows, or X if that cannot be read.
list_folders() {
	find -H "$@" -ignore_readdir_race -mindepth 1 -maxdepth 1 \
		-type d ! \( -readable -executable \) -printf "X $record" -o -printf "%y $record"
}

# list_existing marks the folders that do not exist G, and leaves out those that their parent's listing marks X.
# Only a folder that can be entered and read has a readable ".".
list_existing() {
	missing=
	for folder; do
		[ -r "$folder/." ] || missing=yes
	done
	if [ -z "$missing" ]; then
		list_folders "$@"
		return
	fi
	[ -r . ] || list_folders . || return
	for folder; do
		shift
		[ -d "$folder" ] || printf 'G 0 0 0 0 0 %s\0\0' "$folder"
		[ -r "$folder/." ] && set -- "$@" "$folder"
	done
	[ $# = 0 ] || list_folders "$@"
}

# list_trees FOLDER... -mindepth 1 -type d '(' TESTS ')', where the tests pick the folders not to enter.
list_trees() {
	find -H "$@" -readable -executable -printf "d $record" -prune \
		-o -type d ! \( -readable -executable \) -printf "X $record" -prune \
		-o -type d -printf "D $record" -o -printf "%y $record"
}

# list_apart is list_trees for one folder, which it marks L. If that is no longer a readable folder, it lists nothing.
list_apart() {
	[ -r "$1/." ] && [ ! -L "$1" ] || return 0
	printf 'L 0 0 0 0 0 %s\0\0' "$1"
	list_trees "$@"
}

list_only() {
	find "$1" ./.gpudev-*.part -maxdepth 0 -printf "%y $record" 2>/dev/null || true
}

describe() {
	find -H "$@" -maxdepth 0 -printf "%y $record" 2>/dev/null || true
}

# send_files prints an archive, and then each file as it is after the reading.
send_files() {
	tar -c -b 64 -P -h --hard-dereference --no-recursion --no-unquote --numeric-owner --format=gnu --warning=none -f - "$@"
	# Status 1 says that a file changed, which the records show too.
	archived=$?
	describe "$@"
	[ "$archived" -le 1 ]
}

# send_batch adds a record marked E if all went well, after which another batch may follow.
send_batch() {
	send_files "$@" && printf 'E 0 0 0 0 0 .\0\0'
}

# send_whole prints a file between two records of it. Its size may be a lie, as in /proc.
send_whole() {
	printf '%s\0' "$(date +%s.%N)"
	find -H "$1" -maxdepth 0 -printf "%y $record" || return
	[ -f "$1" ] || return 0
	cat "$1" && find -H "$1" -maxdepth 0 -printf "\0%y $record"
}

read_range() {
	dd if="$1" skip="$2" count="$3" bs=256K iflag=skip_bytes,count_bytes status=none
}

# send_range PATH OFFSET LENGTH prints z and compressed data if a sample shrinks, and else r and the data.
send_range() {
	if [ -n "$codec" ] && [ "$(read_range "$1" $(($2 + $3 / 2)) 65536 | pack | wc -c)" -lt 45000 ]; then
		printf z
		packed read_range "$@"
	else
		printf r
		read_range "$@"
	fi
}

# write_range PATH OFFSET prints dd's report, which says how much was written.
write_range() {
	if ! report=$(dd of="$1" seek="$2" bs=256K oflag=seek_bytes conv=notrunc,nocreat 2>&1); then
		printf '%s\n' "$report" >&2
		return 1
	fi
	printf '%s\n' "$report"
}

rename_with_perl() {
	# shellcheck disable=SC2016 # these are Perl's variables
	perl -0 -e 'while ($from = <STDIN>) { $to = <STDIN>; chomp($from, $to); rename($from, $to) or die "$to: $!\n" }'
}

rename_with_mv() {
	xargs -0 -r -n 2 -P 4 mv -fT
}

extract() {
	tar -x -b 64 -p -P --no-same-owner --delay-directory-restore --warning=no-timestamp -f "$1"
}

discard() {
	grep -az "$temporary" "$renames" 2>/dev/null | xargs -0 -r rm -f
	rm -f "$renames" "$folders"
}

# receive RENAMER RENAMES FOLDERS takes an archive of files under temporary names.
# Two of them are the pairs of names to rename, and an archive of folders.
receive() {
	renames=$2 folders=$3
	trap discard EXIT
	trap 'exit 143' HUP INT TERM PIPE
	unpacked extract - && "$1" <"$renames" || exit
	# Removed now, since the folders' times and modes must be the last change.
	exec 5<"$renames" 6<"$folders"
	rm -f "$renames" "$folders"
	trap - EXIT
	extract - <&6 &
	grep -azv "$temporary" <&5 | xargs -0 -r stat --printf 'f %a %s %.9Y %.9Z %i %n\0\0' 2>/dev/null
	wait $!
}

finish_folders() {
	unpacked extract -
}
