#!/bin/sh
# Narrows the visible GPUs to $2 of them, from number $1. A rehearsal has fewer than were asked for, and counts round.
gpudev_pick() (
	first=$1 count=$2 picked=''
	set -f
	IFS=,
	# shellcheck disable=SC2086 # the list
	set -- $3
	[ $# = 0 ] || [ "$count" -le $# ] || count=$#
	while [ $((count -= 1)) -ge 0 ]; do
		id=$((first + count))
		[ $# = 0 ] || eval "id=\${$((id % $# + 1))}"
		picked=$id${picked:+,}$picked
	done
	echo "$picked"
)
gpudev_narrow() {
	# An empty list hides GPUs that belong to others.
	if [ -n "${CUDA_VISIBLE_DEVICES-unset}" ] || ! command -v nvidia-smi >/dev/null; then
		CUDA_VISIBLE_DEVICES=$(gpudev_pick "$1" "$2" "${CUDA_VISIBLE_DEVICES-}")
		export CUDA_VISIBLE_DEVICES
	fi
	[ -z "${HIP_VISIBLE_DEVICES-}" ] || HIP_VISIBLE_DEVICES=$(gpudev_pick "$1" "$2" "$HIP_VISIBLE_DEVICES")
}
