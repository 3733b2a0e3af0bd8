#!/bin/sh
# shellcheck disable=SC2154,SC2317 # stage.sh sets the variables; it and the plan call the functions
# Makes the target a template of the folder $1. $2 is plan.awk, $3 to $6 are its
# limits and $7 its first records. The rest is a test for find: what to leave out.
base=$1 planner=$2 large=$3 files=$4 bytes=$5 named=$6 records=$7
shift 7

# Prints plan.awk's input. What find may not enter counts as empty, so that any error is a real one.
survey() {
	if [ "$tools" = bsd ]; then
		flag=-f folder='%p %m %N' file='%z %p:%m %N' symlink='0 0 %N//%N -> %Y'
	else
		flag=-c folder='%a %Y %n' file='%s %a:%Y %n' symlink='0 0 %n//%N'
	fi
	printf '%s given 0 0 %s\n' "$mark" "$records"
	printf '%s base 0 0 %s\n' "$mark" "$base" "$mark" "$PWD"
	# shellcheck disable=SC2016 # for the inner shell
	QUOTING_STYLE=literal find . \( "$@" \) -prune \
		-o -type f -exec stat "$flag" "$mark file $file" {} + \
		-o -type l -exec stat "$flag" "$mark symlink $symlink" {} + \
		-o -type d -exec stat "$flag" "$mark folder $folder" {} + \
		! -perm -555 ! \( -user "$(id -u)" -perm -500 \) ! -exec sh -c '[ -r "$1" ] && [ -x "$1" ]' sh {} \; -prune &&
		cd "$link" &&
		find . -type d -exec printf "$mark linked-folder 0 0 %s\\n" {} + -o -exec printf "$mark linked 0 0 %s\\n" {} + &&
		printf '%s end\n' "$mark"
}
copy_to() {
	to=$copy/$1/
	shift
	cp -a ${reflink:+"$reflink"} "$@" "$to" 2>/dev/null && return
	for file; do
		[ -L "$file" ] || [ -r "$file" ] || continue
		rm -f "$to${file##*/}" && cp -a "$file" "$to" || return
	done
}
symlink_in() {
	to=$1/
	shift
	ln -s "$@" "$to"
}
note_cp() {
	! cp --version 2>&1 | grep -q 'GNU coreutils' || true >"$new/gnu-cp"
}
build() {
	! exists "$target" || { printf '%s exists, and is not a template\n' "$target" && return 1; }
	new=$stage/new/$name
	link=$new/link copy=$new/copy mark=//${stage##*.}
	mkdir "$stage/new" "$new" "$link" "$copy" && cd -P "$base" || return
	tools=bsd reflink=
	if stat -c %s . >/dev/null 2>&1; then
		tools=busybox
		! find . -prune -printf '' 2>/dev/null || tools=gnu
	fi
	if cp --help 2>&1 | grep -q -e --reflink; then
		reflink=--reflink=auto
		true >"$new/reflink" || return
	fi
	# Linking everything and dropping some takes few processes. What fails here is copied, which reports a full disk.
	# shellcheck disable=SC2016 # for the inner shell
	find . -mindepth 1 -maxdepth 1 ! \( "$@" \) -exec sh -c 'cp -al "$@" "$0"; :' "$link" {} + 2>/dev/null
	unlock "$link" || return
	survey "$@" | pieces=$new/pieces rewrite=$new/rewrite awk -v mark="$mark" -v large="$large" \
		-v maxFiles="$files" -v maxBytes="$bytes" -v maxNamed="$named" "$planner" >"$stage/plan" || return
	# shellcheck disable=SC1091 # written just now
	(. "$stage/plan") || return
	if [ -d "$link" ]; then
		(cd "$link" && echo "$tools" && stamps "$tools") >"$new/stamps" || return
	fi
	publish "$stage/new"
}
frozen() { [ -d "$target/copy" ]; }
in_stage frozen build "$@"
