#!/bin/sh
# shellcheck disable=SC2154 # it follows probe.sh, in the keeper
# Appends readings of the job's GPUs to run/gpu until the command has ended.
# They are always ten seconds apart, but a long run writes the mean of several, so that the file grows ever more slowly.
wanted() { here && [ ! -e run/ended ] && ! exited; }
rest() {
	rested=0
	while [ $((rested += 1)) -le "$1" ]; do
		wanted || return
		sleep 1
	done
}
# Adds the loads in $gpus to the sums, and sets means to $gpus with those. Any load rounds up, as 0 means idle.
average() {
	means=
	for gpu in $gpus; do
		place=${gpu%%:*} load=${gpu#*:}
		memory=${load#*:} load=${load%%:*}
		if [ "$load" != - ]; then
			eval "sum=\$((\${sum_$place:-0} + load)) count=\$((\${count_$place:-0} + 1))"
			load=$(((sum + count - 1) / count))
			[ "$taken" -lt "$each" ] || sum=0 count=0
			eval "sum_$place=$sum count_$place=$count"
		fi
		means="$means $place:$load:$memory"
	done
}
sample() {
	has_gpus || return 0
	each=1 taken=0 lines=0
	while gpus=$(read_gpus); wanted; do
		taken=$((taken + 1))
		average
		if [ "$taken" -ge "$each" ]; then
			[ -z "$means" ] || echo "$(date +%s) $((each * 10))$means" >>run/gpu
			taken=0 lines=$((lines + 1))
			[ $((lines % 2160)) != 0 ] || [ "$each" = 16 ] || each=$((each * 2))
		fi
		# A short run gets a few too.
		rest $((lines < 3 ? 2 : 9)) || break
	done
}
