#!/bin/sh
# shellcheck disable=SC1090,SC1091,SC2154 # files of the sandbox; variables of the request
# Logs in, and then waits for one request. Arguments: the home folder, the prelude.
# The files are read here rather than by `bash -l`, which would let them print,
# eat the request, and run ~/.bash_logout.
exec >&3 2>&4 3>&- 4>&- 5>&-
gpudev_home=$1 gpudev_prelude=$2 gpudev_first=${HOME:-$1} gpudev_modes=${GPUDEV_MODES-} gpudev_last=
set --
unset GPUDEV_START GPUDEV_MODES
# Below 2, a bash that the command starts takes itself for sshd's, and reads ~/.bashrc aloud.
export SHLVL=2
{
	gpudev_watch /etc/profile.d /etc/environment "$gpudev_first/.zshenv"
	gpudev_watch "$gpudev_home/.bash_profile" "$gpudev_home/.bash_login" "$gpudev_home/.profile" "$gpudev_home/.bashrc" "$gpudev_home/.zshrc"
	gpudev_watch "$gpudev_home/bin" "$gpudev_home/.local/bin"
	gpudev_trace
	[ ! -r /etc/profile ] || command . /etc/profile
	gpudev_system_path=$PATH
	# Where the disk replaces the home folder, the image's own files still set up CUDA.
	for gpudev_dir in "$gpudev_first" "$gpudev_home"; do
		[ "$gpudev_dir" != "$gpudev_last" ] || continue
		gpudev_last=$gpudev_dir
		export HOME="$gpudev_dir"
		command cd "$HOME" || :
		if [ -n "${BASH_VERSION-}" ] && [ -r "$HOME/.bash_profile" ]; then
			command . "$HOME/.bash_profile"
		elif [ -n "${BASH_VERSION-}" ] && [ -r "$HOME/.bash_login" ]; then
			command . "$HOME/.bash_login"
		elif [ -r "$HOME/.profile" ]; then
			command . "$HOME/.profile"
		fi
		case ${gpudev_seen-} in
		'' | *"|$gpudev_dir/.bashrc|"*) ;;
		*) [ ! -r "$gpudev_dir/.bashrc" ] || command . "$gpudev_dir/.bashrc" ;;
		esac
	done
	set +aeuvx
	# shellcheck disable=SC3047,SC3041 # bash only
	[ -z "${gpudev_seen-}" ] || { gpudev_conda; trap - DEBUG; set +T; gpudev_tame; }
	set --
} </dev/null >/dev/null 2>&1
gpudev_refuse() {
	gpudev_mark "$1"
	exit 126
}
# What the home's files put first in the PATH $1, such as a virtual environment, stays ahead of the provider's Python.
gpudev_keep_first() {
	case $1 in
	*"$gpudev_system_path"*) PATH=${1%%"$gpudev_system_path"*}$PATH ;;
	*) PATH=${VIRTUAL_ENV:+$VIRTUAL_ENV/bin:}$PATH ;;
	esac
}
# shellcheck disable=SC2034 # for a run's keeper
gpudev_note_gpus() {
	gpudev_cuda=${CUDA_VISIBLE_DEVICES-all} gpudev_hip=${HIP_VISIBLE_DEVICES-} gpudev_rocr=${ROCR_VISIBLE_DEVICES-all}
}
gpudev_enter() {
	export HOME="$gpudev_home"
	{
		command cd "$HOME" || :
		gpudev_path=$PATH
		eval "$gpudev_prelude"
		[ "$PATH" = "$gpudev_path" ] || gpudev_keep_first "$gpudev_path"
	} </dev/null >/dev/null 2>&1
	# For a run's own steps, which must not depend on a PATH or a list of GPUs in Env.
	gpudev_path=$PATH
	gpudev_note_gpus
	command cd "$1" 2>/dev/null && return
	[ -e "$1" ] || gpudev_refuse no-dir
	gpudev_refuse bad-dir
}
# Unset first: bash would work out a value for RANDOM and its like as arithmetic.
gpudev_export() {
	command unset -v "$1" 2>/dev/null || gpudev_refuse "read-only $1"
	export "$1=$2" 2>/dev/null
}
# It returns, since `exit` would run the script's EXIT trap with stderr still hidden.
gpudev_end() {
	set -- "$?"
	[ "$1" -le 128 ] || command kill -USR1 "$PPID"
	return "$1"
}
[ -z "$gpudev_modes" ] || gpudev_mark ready
LC_ALL=C IFS= command read -r gpudev_line 2>/dev/null || exit
[ -z "$gpudev_modes" ] || command -p stty "$gpudev_modes" 2>/dev/null || stty "$gpudev_modes"
eval "$gpudev_line"
unset gpudev_line gpudev_texts gpudev_text
