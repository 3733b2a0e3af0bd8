#!/bin/sh
# shellcheck disable=SC2016,SC2034,SC2154,SC2317 # for the inner shell and eval; login.sh sets gpudev_home, gpudev_path and the lists of GPUs
# The wrapper around a run's command. Arguments: the run folder, the checkpoint folder, a shell
# line, an entry's launcher, keeper.sh, stop.sh, the keeper's five arguments, and the Python files.
# gpudev_staging and gpudev_sample_all are those of Config.
gpudev_dir=$1
gpudev_line=$3
gpudev_python=$gpudev_dir/run/python
# PATH may be the user's, and lack them.
gpudev_tools=/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin
export PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}$gpudev_python/library"
export GPUDEV_RESULT="$gpudev_dir/run/result" GPUDEV_METRICS="$gpudev_dir/run/metrics"
# This shell outlives a signal, to wait for the command and report its status.
trap : HUP INT QUIT TERM
gpudev_interpreter() {
	command -v python3 || command -v python || { PATH=$gpudev_path && command -v python3; } || command -v python || echo python3
}
# Prints what stage.sh takes. A pipe keeps its URLs and secrets off the disk, and out of the list of processes.
gpudev_hand_over() {
	[ -n "$gpudev_staging" ] || return 0
	command printf '%s\n' "$(gpudev_interpreter)"
	for gpudev_name in LD_LIBRARY_PATH SSL_CERT_FILE SSL_CERT_DIR http_proxy https_proxy no_proxy HTTPS_PROXY NO_PROXY; do
		eval "gpudev_value=\${$gpudev_name-}"
		[ -z "$gpudev_value" ] || command printf '%s=%s\n' "$gpudev_name" "$gpudev_value"
	done
	command printf '\n%s\n' "$gpudev_staging"
}
# With no variable, session or parent of the job's, the keeper is not one of its processes.
gpudev_hand_over 2>/dev/null | (
	gpudev_search=${PATH-}:${gpudev_path-} PATH=$gpudev_tools IFS=
	"$gpudev_sample_all" || gpudev_note_gpus
	# shellcheck disable=SC2046 # macOS has no setsid
	command env -i PATH="$PATH" gpudev_keeper="$5" gpudev_stop="$6" gpudev_search="$gpudev_search" gpudev_libraries="${LD_LIBRARY_PATH-}" \
		CUDA_VISIBLE_DEVICES="$gpudev_cuda" HIP_VISIBLE_DEVICES="$gpudev_hip" ROCR_VISIBLE_DEVICES="$gpudev_rocr" $(command -v setsid) \
		sh -c 'eval "$gpudev_keeper"' gpudev-keeper "$gpudev_dir" "$gpudev_home" "$7" "$8" "$9" "${10}" "${11}"
) >/dev/null 2>&1
unset gpudev_staging
# A stop leaves "killed" and then looks for "pid", so one of the two sees the other.
{ echo "$$" >"$gpudev_dir/run/pid"; } 2>/dev/null
[ ! -e "$gpudev_dir/jobs/run/killed" ] || exit 143
gpudev_mkdir() (
	PATH=$gpudev_tools:$gpudev_path
	exec mkdir -p -- "$@"
)
gpudev_install() {
	shift 11
	gpudev_mkdir "$gpudev_python/library/_gpudev/_entry" "$gpudev_python/entry" || return
	while [ "$#" -gt 0 ]; do
		command printf %b "$2" >"$gpudev_python/$1" || return
		shift 2
	done
}
gpudev_begin() {
	[ -z "$2" ] || gpudev_mkdir "./$2" || exit
	if [ -n "$4" ]; then
		gpudev_install "$@" || exit
		exec "$(gpudev_interpreter)" "$gpudev_python/$4"
	fi
	# On a full disk a command does without the module, and may be the one that makes room.
	gpudev_install "$@" 2>/dev/null
}
gpudev_body='exec >&4 2>&3 3>&- 4>&-; gpudev_begin "$@" || :; set --; eval "$gpudev_line"'
# A shell's remark on a child that was killed does not belong in the user's log. This one's goes nowhere.
exec 3>&2 4>&1 2>/dev/null
case " $3" in
*[!A-Za-z_]trap[[:space:]]*)
	# This catches nothing, but cuts bash's remark to one word
	(command trap : KILL; eval "$gpudev_body")
	;;
*)
	# Within $( ) bash makes no remark, but seems to trap every signal. XCPU tells stop.sh that it has no trap of its own.
	trap : XCPU
	gpudev_status=$(eval "$gpudev_body")
	;;
esac
gpudev_status=$?
true >"$gpudev_dir/run/ended"
# A stop ends the shells above the trainer with TERM, and leaves the trainer's status in a name.
set +f
set -- "$gpudev_dir"/run/status.*
[ "$gpudev_status" != 143 ] || [ ! -e "$1" ] || gpudev_status=${1##*.}
exit "$gpudev_status"
