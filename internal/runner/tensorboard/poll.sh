#!/bin/sh
# Prints a report of the event files that have changed; report.go has its format. Arguments: the working
# folder, the stamp, the boundary, a word if it is to search, the bytes that it may print, the place
# of a new file, a newline, and then each known file with its place. A place is size:first block:blocks.
since=$2 boundary=$3 searching=$4 budget=$5 beginning=$6 newline=$7
[ -e "$since" ] && cd "$1" 2>/dev/null || exit 0
shift 7
exec 2>/dev/null
export LC_ALL=C
set +eu -f
known='' places='' begun='' unlisted=''

# A large folder with no subfolders, unchanged since the start, is a data set.
# Only the start of a path can hold "//", which tells it from the rest of a name with a newline.
search() {
	find .//. -mindepth 1 -maxdepth 8 -type d \( \
		-name '.*' -o -name gpudev-runs -o -name site-packages -o -name dist-packages -o -name node_modules \
		-o -name __pycache__ -o -name venv -o -name 'miniconda*' -o -name 'anaconda*' -o -name 'miniforge*' \
		-o -name mambaforge -o -name micromamba -o -links 2 -size +32 ! -newer "$since" \
		\) -prune -o -name '*tfevents*' -type f -print
}
is_readable() { [ -f "$1" ] && [ -r "$1" ]; }
is_new() {
	# shellcheck disable=SC3013 # every sh has -nt; busybox's find -newer would miss the first second
	if ! is_readable "$1" || [ "$since" -nt "$1" ]; then return 1; fi
	case $known in *"//$1//"*) return 1 ;; esac
}
begin() {
	[ -n "$begun" ] || printf '%s\n%s%s' "$boundary" "$stamp" "$boundary"
	begun=1
}
# Arguments: a file, and what stat says of it. Takes the file's place from places.
copy() {
	place=${places%% *} places=${places#* } size=${2%% *}
	[ "$size" != "${place%%:*}" ] || return 0
	place=${place#*:}
	first=${place%:*} blocks=${place#*:}
	needed=$((size > first * 4096 ? (size + 4095) / 4096 - first : 1))
	# One block is enough to tell a new file's age.
	blocks=$((budget <= 0 ? 1 : needed < blocks ? needed : blocks))
	budget=$((budget - blocks * 4096))
	begin
	printf '%s %s %s\n%s\000' "$first" "$blocks" "$2" "$1"
	dd if="$1" bs=4096 skip="$first" count="$blocks"
	printf %s "$boundary"
}
report() {
	[ $# != 0 ] || [ -n "$gone" ] || return 0
	rows=$(stat -L -c '%s %Z %Y %y' "$since" "$@") || [ -n "$rows" ] || rows=$(stat -L -f '%z %c %m %Fm' "$since" "$@")
	IFS=$newline
	count=0
	for row in $rows; do count=$((count + 1)); done
	# A file was deleted just now, so the rows do not match the names.
	[ "$count" = $(($# + 1)) ] || return 0
	stamp=
	for row in $rows; do
		if [ -z "$stamp" ]; then
			stamp=$row
		else
			copy "$1" "$row"
			shift
		fi
	done
	[ -n "$begun$gone$unlisted" ] || return 0
	begin
	printf 'gone\n%s\000%s%s' "$gone" "$unlisted" "$boundary"
}

gone='' count=$(($# / 2))
while [ "$count" != 0 ]; do
	if is_readable "$1"; then
		known="$known//$1//" places="$places$2 "
		set -- "$@" "$1"
	else
		gone="$gone$1//"
	fi
	shift 2
	count=$((count - 1))
done
if [ -z "$searching" ]; then
	report "$@"
	exit 0
fi
search | {
	name='' ended=''
	while [ -z "$ended" ]; do
		IFS= read -r line || ended=1 line=.//./
		case $line in
		.//./*)
			if ! is_new "$name"; then
				:
			elif [ "${#known}" -ge 32768 ]; then # maxPaths in listing.go
				unlisted="$unlisted$name//"
			else
				known="$known//$name//" places="$places$beginning "
				set -- "$@" "$name"
			fi
			name=./${line#.//./}
			;;
		*) name=$name$newline$line ;;
		esac
	done
	report "$@"
}
exit 0
