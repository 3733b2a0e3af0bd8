#!/bin/sh
# Runs in the run folder. $1 is the time allowed for the owner's first contact.
get() { v=; { read -r v <"$1"; } 2>/dev/null; v=${v:-0}; }
due() { [ "$1" -gt 0 ] && [ "$now" -ge "$1" ]; }
spared() {
	for j in jobs/*/; do
		[ -d "$j" ] && [ ! -e "${j}waited" ] && return
	done
	return 1
}
# People clear /tmp, so the deadline and the way to end are kept here too.
dir=$PWD
end=$(cat end.sh)
last=0
heard=$(date +%s)
lease=0
boot=0
seen=0
while :; do
	cd "$dir" 2>/dev/null || :
	# now is the clock, unless that has been set back: then it goes by the uptime.
	# Both are cut to whole seconds, so one second's difference means nothing.
	wall=$(date +%s)
	# Read once a round, or a renewal between two reads is only half seen.
	before=$lease
	get lease
	lease=$v
	# A new lease begins with the owner's time. If the clock agrees with that, it has been put right.
	case $lease in "$before") ;; "${wall%??}"??.*) boot=0 ;; esac
	get /proc/uptime
	v=${v%%.*}
	now=$((boot + v - 1))
	[ "$wall" -gt "$now" ] && now=$wall boot=$((wall - v))
	if [ "$lease" != "$before" ] || spared; then heard=$now; fi
	get deadline
	[ "$v" -gt "$last" ] && last=$v
	due "$last" && break
	get release-at
	# This one was written by the clock as it is now.
	[ "$v" = "$seen" ] || seen=$v back=$((now - wall))
	[ "$v" -gt 0 ] && due $((v + back)) && break
	get orphan
	if [ "$v" -gt 0 ]; then
		[ "$lease" = 0 ] && [ "$1" -gt "$v" ] && v=$1
		[ $((now - heard)) -gt "$v" ] && break
	fi
	sleep 1
done
# A flush that hangs must not keep the machine.
sync &
for _ in 1 2 3 4 5; do
	kill -0 $! 2>/dev/null || break
	sleep 1
done
while :; do
	(eval "$end")
	sleep 5
done
