#!/bin/sh
# shellcheck disable=SC2154,SC2086,SC2015 # variables of place.sh; lists of words; any step may fail
# The one process that a sandbox has on its host. It waits in line, holds the GPUs, keeps the deadline, and ends it.

# Its standard output stays open until it has tried once. The arguments come from ask in create.go:
#
#	mode              now, wait, start or alone
#	clock             what the client's clock is ahead of the uptime, in milliseconds
#	timeout           HostsConfig.Timeout, in seconds
#	count, kind       how many GPUs, of which type; cards has the host's UUIDs of that type
#	disk, kept        the disk or the kept home, if any; must_exist forbids making it
#	watchdog          shell that starts the switch for a dead owner
keep() {
	name=$1.$boot mode=$2 clock=$3 timeout=$4 facts=$5 duration=$6 count=$7 kind=$8 cards=$9 disk=${10} kept=${11} must_exist=${12} watchdog=${13}
	folder=sandboxes/$name holds='' place=''
	trap '' HUP PIPE
	trap 'leave killed' TERM
	trap : WINCH
	register || exit
	[ ! -e "ended/$name" ] || leave cancelled
	if [ "$count" -gt 0 ]; then
		place=gpudev-claim.$boot.$self.wait.$count.$kind
		post "$place" || leave "failed no claim can be made in /tmp"
	fi
	until try_to_start; do
		[ "$mode" != now ] || leave "$obstacle"
		case $obstacle in disk-*) leave "$obstacle" ;; esac
		put "$folder/state" "waiting $position"
		exec >/dev/null
		doze
		mind_client
		post $place
	done
	withdraw $place
	if [ ! -e "$folder/go" ]; then
		put "$folder/state" offered
		exec >/dev/null
	fi
	until [ -e "$folder/go" ]; do
		pause 0.1
		mind_client
		post $holds
	done
	open_sandbox
	# shellcheck disable=SC2016 # for the new shell
	exec sh -c 'eval "$GPUDEV_LIBRARY"; enter "$1"; guard "$@"' gpudev-keeper "$root" "$name" "$deadline_from" "$disk" $holds >/dev/null
}

register() {
	new=$scratch/$name
	mkdir -p "$new/run" "$new/links" || return
	tick
	echo "$self" >"$new/keeper" && echo "$host" >"$new/host" && echo "$facts" >"$new/facts" && echo "waiting 0" >"$new/state" &&
		echo "$duration" >"$new/time.first" && echo "$now" >"$new/heard" && echo "$disk" >"$new/disk" && echo "$kept" >"$new/kept" &&
		echo $((timeout > 10 ? timeout : 10)) >"$new/timeout" && echo $((${self%.*} * 4194304 + $$)) >"$new/mark" &&
		take_order "$new" "$mode" && mv "$new" sandboxes/ 2>/dev/null
	set -- $?
	remove "$scratch"
	return "$1"
}

# Ends a request that was called off, or whose client has gone.
mind_client() {
	[ -d "$folder" ] && [ ! -e "$folder/end" ] || leave cancelled
	tick
	[ ! -e "$folder/alone" ] && get "$folder/heard" || return 0
	[ $((now - value)) -lt $((timeout < 30 ? timeout * 1000 : 30000)) ] || leave lapsed
}

# Sets holds, or else obstacle and position.
try_to_start() {
	obstacle=taken position=1 picked=''
	if [ -n "$disk" ]; then
		if [ "$must_exist" = true ] && [ ! -d "disks/$disk" ]; then obstacle="disk-missing" && return 1; fi
		if find_holder "$disk"; then
			[ -e "sandboxes/$holder/end" ] || obstacle="disk-held ${holder%.*}"
			return 1
		fi
	fi
	[ "$count" -gt 0 ] || return 0
	for _ in 1 2 3 4 5 6 7 8; do
		read_board
		pick $cards || return
		# A dead keeper's claims have lapsed, but its sandbox may still be at work.
		tidy
		if ! listing=$(list_gpus 2>&1); then
			obstacle="failed $(printf %s "$listing" | tr '\n' ' ')"
			return 1
		fi
		idle=
		for uuid in $cards; do
			case $listing in *"gpu $uuid idle "*) idle="$idle $uuid" ;; esac
		done
		read_board
		pick $idle || { [ "$mode" = now ] || doze; return 1; }
		hold && return
		pause "0.$(($$ % 3))$(($$ % 7 + 1))"
	done
	return 1
}

open_sandbox() {
	if [ -n "$kept" ]; then
		[ "$must_exist" = true ] || make_home "homes/$kept/home" || leave "failed no home folder can be made in $root"
		[ -d "homes/$kept/home" ] || leave home-missing
	elif [ -z "$disk" ]; then
		make_home "$folder/home" || leave "failed no home folder can be made in $root"
	else
		[ "$must_exist" = true ] || make_disk "$disk" || leave "failed no disk can be made in $root"
		[ -d "disks/$disk" ] || leave disk-missing
		take_disk "$disk" "$name" || { find_holder "$disk"; leave "disk-held ${holder%.*}"; }
	fi
	(cd "$folder" && unset GPUDEV_LIBRARY && eval "$watchdog") >/dev/null || leave "failed its watchdog did not start"
	tick
	deadline_from=$now
	true >"$folder/open" && put "$folder/state" "active $((clock + now)) $picked" || leave "failed nothing can be written in $root"
}

# Arguments: gpudev's folder, the sandbox, when it started, its disk, its claims.
guard() {
	name=$2 folder=sandboxes/$2 deadline_from=$3 disk=$4 round=0
	shift 4
	holds=$*
	trap 'leave killed' TERM
	trap : WINCH
	while [ -d "$folder" ] && [ ! -e "$folder/end" ]; do
		tick
		add_time "$folder"
		# A file server that stumbles is no reason to end it.
		[ "$lifetime" = 0 ] || [ "$now" -lt $((deadline_from + lifetime)) ] || leave expired
		post $holds
		if [ -n "$disk" ] && [ $(((round += 1) % 2)) = 0 ]; then
			touch -c "disks/$disk/held.$name"
			[ -e "disks/$disk/held.$name" ] || [ ! -e "disks/$disk/id" ] || leave disk-lost
		fi
		doze
	done
	leave cancelled
}

# The GPUs and the disk stay claimed for as long as a process is left.
leave() {
	trap '' TERM
	until finish "$name" "$1"; do
		post $holds
		[ -z "$disk" ] || touch -c "disks/$disk/held.$name"
	done
	withdraw_all "$boot.$self"
	exit
}
