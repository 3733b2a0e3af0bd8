#!/bin/sh
# Arguments: run folder, seconds to wait for collection, checkpoint folder,
# shell line, Python entry, and the program that calls it.
gpudev_dir=$1
gpudev_wait=$2
gpudev_line=$4
export GPUDEV_RESULT="$gpudev_dir/run/result" GPUDEV_METRICS="$gpudev_dir/run/metrics"
# This shell outlives a signal, to wait for the command and report its status.
trap : HUP INT QUIT TERM
mkdir -p -- "$gpudev_dir/run" && echo $$ >"$gpudev_dir/run/pid"
mkdir -p -- "./$3" && if [ -n "$5" ]; then
	"$(command -v python3 || echo python)" -c "$6" "$5"
else
	(
		set --
		eval "$gpudev_line"
	)
fi
gpudev_status=$?
gpudev_now=$(date +%s)
echo "$gpudev_now" >"$gpudev_dir/run/ended"
[ -z "$gpudev_wait" ] || echo $((gpudev_now + gpudev_wait)) >"$gpudev_dir/release-at"
exit "$gpudev_status"
