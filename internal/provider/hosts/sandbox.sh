#!/bin/sh
# shellcheck disable=SC2154 # variables of place.sh
# A sandbox is the folder sandboxes/ID.BOOT, and after its end one line in ended/ID.BOOT.
#
#	keeper, host      the process that keeps it, and where
#	facts             what the client wants to have listed
#	state             "waiting POSITION", "offered", or "active STARTED GPUS", by the client's clock
#	time.*            milliseconds, which add up to its lifetime
#	heard, go, alone  the client's last call; it has chosen this host; it need not call again
#	open              commands may start
#	mark, links/      for processes.sh
#	end               why it is to end
#	disk, timeout     for disks.sh
#	kept              the name of its kept home, for homes.sh
#	home, run         its own home folder; jobs and the watchdog's files

# Sets lifetime.
add_time() {
	lifetime=0
	for part in "$1"/time.*; do
		! get "$part" || lifetime=$((lifetime + value))
	done
}

# Prints "sandbox ID.BOOT FACTS LIFETIME STATE", where the state may also be "waiting POSITION chosen" or "ended WHY".
describe() {
	if get "sandboxes/$1/facts"; then
		facts=$value
		add_time "sandboxes/$1"
		if get "sandboxes/$1/state"; then
			case $value in waiting*) [ ! -e "sandboxes/$1/go" ] || value="$value chosen" ;; esac
			echo "sandbox $1 $facts $lifetime $value"
			return
		fi
	fi
	for record in "ended/$1" homes/*/"ended.$1"; do
		get "$record" || continue
		echo "sandbox $1 - 0 ended $value"
		break
	done
}

# Ends the sandbox $1 for the reason $2, unless it has one. Any number may do so at once.
finish() {
	put_once "sandboxes/$1/end" "$2"
	rm -f "sandboxes/$1/open"
	case $1 in *."$boot") stop_processes "$root/sandboxes/$1" || return ;; esac
	! get "sandboxes/$1/disk" || mv "disks/$value/held.$1" "disks/$value/free" 2>/dev/null
	! get "sandboxes/$1/keeper" || withdraw_all "${1#*.}.$value"
	get "sandboxes/$1/kept"
	its_home=$value
	get "sandboxes/$1/end" || value=$2
	# A request that has lapsed may be made again.
	if [ "$value" != lapsed ] && [ -d "sandboxes/$1" ]; then
		put "ended/$1" "$value"
		[ -z "$its_home" ] || [ ! -d "homes/$its_home" ] || put "homes/$its_home/ended.$1" "$value"
	fi
	mv "sandboxes/$1" "$scratch.$1" 2>/dev/null || remove "sandboxes/$1"
	discard "$scratch.$1"
	[ -z "$its_home" ] || [ ! -e "homes/$its_home/dropped" ] || clear_home "$its_home"
}
withdraw_all() {
	for claim in "/tmp/gpudev-claim.$1".*; do withdraw "${claim#/tmp/}"; done
}
# A large home takes long to remove, and nobody need wait for that.
discard() {
	# shellcheck disable=SC2016 # for the inner shell
	GPUDEV_LIBRARY=$GPUDEV_LIBRARY sh -c 'eval "$GPUDEV_LIBRARY"; remove "$1"' gpudev-remove "$1" </dev/null >/dev/null 2>&1 &
}

# Clears away what this host's dead processes have left.
tidy() {
	for entry in sandboxes/*; do
		get "$entry/keeper" || continue
		case $entry in
		*."$boot") alive "$value" || finish "${entry#*/}" killed ;;
		*) ! get "$entry/host" || [ "$value" != "$host" ] || finish "${entry#*/}" restarted ;;
		esac
	done
	for entry in "work/$host".*; do
		[ -e "$entry" ] || continue
		split_claim "${entry#*.*.}."
		case $entry in "work/$host.$boot".*) ! alive "$start.$pid" || continue ;; esac
		# Renamed, so that calls which come at once do not all remove it.
		! mv "$entry" "$scratch.$start.$pid" 2>/dev/null || discard "$scratch.$start.$pid"
	done
}
