#!/bin/sh
# shellcheck disable=SC2154 # variables of place.sh
# What a client calls.

# Arguments: gpudev's folder, the sandboxes that this client has given up, the homes that it has dropped, the call and its arguments.
serve() {
	enter "$1"
	# First a line of its own, since login files may have printed.
	printf '\ngpudev-host %s %s\n' "$boot" "$root"
	for name in $2; do order_end "$name" abandoned; done
	for name in $3; do drop_home "${name%.*}"; done
	shift 3
	"$@"
}
order_end() {
	put_once "ended/$1" "$2"
	[ ! -d "sandboxes/$1" ] || put_once "sandboxes/$1/end" "$2"
}

ping() { :; }

survey() {
	tidy
	echo "arch $(uname -m)"
	[ "$1" = no-gpus ] || list_gpus || exit
	read_board
	for claim in $board; do echo "claim $claim"; done
	list_disks
}

disks() {
	tidy
	list_disks
}

list() {
	tidy
	for folder in sandboxes/*."$boot"; do describe "${folder#*/}"; done
}

# Arguments: the id, the boot in which it was asked for or "".
show() {
	tidy
	describe "$1.${2:-$boot}"
}

# Makes a request, or renews it. Arguments: the boot that it is meant for or "", and then the keeper's.
ask() {
	meant=${1:-$boot} id=$2 mode=$3
	tick
	clock=$(($4 - now))
	shift 4
	tidy
	if [ "$meant" != "$boot" ] || [ -e "ended/$id.$boot" ]; then
		:
	elif [ -d "sandboxes/$id.$boot" ]; then
		put "sandboxes/$id.$boot/heard" "$now"
		take_order "sandboxes/$id.$boot" "$mode"
	else
		# This returns once the keeper has closed its output.
		# shellcheck disable=SC2016 # for the keeper
		: "$(GPUDEV_LIBRARY=$GPUDEV_LIBRARY $(command -v setsid) sh -c 'eval "$GPUDEV_LIBRARY"; enter "$1"; shift; keep "$@"' \
			gpudev-keeper "$root" "$id" "$mode" "$clock" "$@" </dev/null 2>/dev/null &)"
		[ -d "sandboxes/$id.$boot" ] || [ -e "ended/$id.$boot" ] || fail "nothing can be written in $root"
	fi
	describe "$id.$meant"
}
take_order() {
	[ "$2" != alone ] || true >"$1/alone" || return
	[ "$2" = wait ] || true >"$1/go"
}

# Arguments: the id, its boot or "", the reason. It prints "gone" once nothing of it is left.
end() {
	name=$1.${2:-$boot}
	order_end "$name" "$3"
	tidy
	# By name, since the folder may have been the user's own.
	find ended -type f -name '????????-????-????-????-????????????.*' -mtime +6 -exec rm -f {} + 2>/dev/null
	case $name in *."$boot") get "sandboxes/$name/keeper" ;; *) false ;; esac || { echo gone; return; }
	keeper=$value tries=50
	! alive "$keeper" || kill -WINCH "${keeper#*.}"
	while alive "$keeper"; do
		[ $((tries -= 1)) -gt 0 ] || return 0
		pause 0.1
	done
	[ -d "sandboxes/$name" ] || echo gone
}

# Arguments: the sandbox, a name for this extension, its milliseconds.
extend() {
	if [ -d "sandboxes/$1" ] && [ ! -e "sandboxes/$1/end" ]; then
		echo "$3" >"sandboxes/$1/time.$2" || exit
		[ -e "sandboxes/$1/end" ] || echo extended
	fi
	describe "$1"
}

# Arguments: the sandbox, the shell that turns its watchdog's switch off.
detach() {
	[ -d "sandboxes/$1" ] && take_order "sandboxes/$1" alone && (cd "sandboxes/$1" && eval "$2") && echo detached
	describe "$1"
}
