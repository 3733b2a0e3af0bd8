#!/bin/sh
# Runs in the run folder. Arguments: the interfaces' folder, the prices of a gigabyte in and out and of an hour,
# the end line, and "once" to print one reading. Prices are in millionths of a dollar, and sums in millionths of those.
get() {
	v=
	{ read -r v <"$1"; } 2>/dev/null
	v=${v:-0}
}
# Adds the cost of the counter $1 since it read $2 kilobytes, at the price $3. A counter starts again with its container.
add() {
	get "$card/statistics/$1"
	v=$((v / 1000))
	step=$((step + (v < $2 ? v : v - $2) * $3)) cards=$cards:$v
}
dir=$PWD paid=0 work=0
{ read -r _ _ _ _ _ sum recent cards <traffic; } 2>/dev/null
counted=$sum
sum=${sum:-0} recent=${recent:-0}
while :; do
	# People clear /tmp.
	[ -d "$dir" ] || mkdir -p "$dir"
	cd "$dir" || :
	# Each interface has its own "/name:in:out", since one may come or go.
	before=$cards/ cards='' step=0
	for card in "$1"/*; do
		name=/${card##*/}
		[ "$name" != /lo ] || continue
		old=$before$name:0:0
		old=${old#*"$name:"}
		old=${old%%/*} cards=$cards$name
		add rx_bytes "${old%:*}" "$2"
		add tx_bytes "${old#*:}" "$3"
	done
	sum=$((sum + step)) recent=$((recent - recent / 10 + step))
	# The first reading holds all the past, which is no pace.
	[ -n "$counted" ] || counted=1 recent=0
	get billed
	[ $((v * 1000000)) -le "$sum" ] || sum=$((v * 1000000))
	cost=$(((sum + 999999) / 1000000)) pace=$((recent / 1000000))
	if [ -n "$6" ]; then
		echo "$cost $pace"
		exit
	fi
	get paid-until
	[ "$v" -le "$paid" ] || paid=$v
	get work-until
	[ "$v" -le "$work" ] || work=$v
	now=$(date +%s) used=$((cost * 3600 / $4)) ahead=$((pace * 3600 / $4))
	printf '%-159s\n' "$cost $pace $((work > 0 ? work - now - used : 999999999)) $used $ahead $sum $recent $cards" 1<>traffic
	# The traffic goes on while the machine is being ended.
	if [ "$paid" -gt 0 ] && [ $((now + used + ahead)) -ge "$paid" ]; then
		(eval "$5")
		sleep 4
	fi
	sleep 1
done
