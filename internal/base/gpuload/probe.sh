#!/bin/sh
# shellcheck disable=SC2154 # the caller sets vendor, and defines wanted
# Functions that read the load and memory of the visible GPUs. A row is "index UUID percent MiB-used MiB-in-all".
# gpudev_search and gpudev_libraries, if set, stand for PATH and LD_LIBRARY_PATH. system is for tests.
find_tool() {
	[ "$vendor" = nvidia ] || { [ -d "${system-}/sys/class/kfd/kfd/topology/nodes" ]; return; }
	smi=$(PATH=${gpudev_search-$PATH}:/usr/bin:/usr/local/nvidia/bin:/usr/lib/wsl/lib && command -v nvidia-smi)
}
# Sets number to $1, or to "-" for "[N/A]" and the like.
number_of() {
	case $1 in '' | *[!0-9]* | 0?* | ????????????????*) number=- ;; *) number=$1 ;; esac
}
# A driver in trouble makes the tool hang. Its status is no guide: it fails for one lost card, and may still list the rest.
ask_nvidia() {
	LD_LIBRARY_PATH=${gpudev_libraries-${LD_LIBRARY_PATH-}} $(command -v setsid) "$smi" \
		--query-gpu=index,uuid,utilization.gpu,memory.used,memory.total --format=csv,noheader,nounits </dev/null &
	tool=$! waited=0
	while sleep 1; kill -0 "$tool"; do
		if [ $((waited += 1)) -ge 20 ] || ! wanted; then
			kill -KILL "-$tool" || kill -KILL "$tool"
			break
		fi
	done
	wait "$tool"
}
nvidia_rows() {
	ask_nvidia | while IFS=, read -r index uuid load used total; do
		number_of "$index"
		[ "$number" != - ] || continue
		case ${uuid# } in GPU-*[!0-9A-Za-z-]*) row="$index -" ;; GPU-*) row="$index ${uuid# }" ;; *) row="$index -" ;; esac
		for field in "$load" "$used" "$total"; do
			number_of "${field# }"
			row="$row $number"
		done
		echo "$row"
	done
}
# ROCm counts the driver's nodes that are GPUs and that it may open. A container sees the others too.
amd_rows() {
	node=0 index=0 nodes=${system-}/sys/class/kfd/kfd/topology/nodes
	while [ -d "$nodes/$node" ]; do
		minor=0 unique=0
		[ ! -r "$nodes/$node/properties" ] || while read -r key field; do
			case $key in drm_render_minor) minor=$field ;; unique_id) unique=$field ;; esac
		done <"$nodes/$node/properties"
		node=$((node + 1))
		[ -r "${system-}/dev/dri/renderD$minor" ] || continue
		row="$index $(printf GPU-%016x "$unique")" index=$((index + 1))
		for name in gpu_busy_percent mem_info_vram_used mem_info_vram_total; do
			field=
			read -r field <"${system-}/sys/class/drm/renderD$minor/device/$name"
			number_of "$field"
			[ "$number" = - ] || [ "$name" = gpu_busy_percent ] || number=$((number / 1048576))
			row="$row $number"
		done
		echo "$row"
	done
}
# Keeps the rows that the list $1 names, by index or by the start of a UUID, and numbers them by their places in it.
narrow() {
	[ "$1" != all ] || return 0
	rows=$(
		place=0 list=$1,
		while name=${list%%,*} list=${list#*,} && name=${name# } && [ -n "${name##-*}" ]; do
			echo "$rows" | while read -r index uuid rest; do
				case $name in GPU-?*) [ "$uuid" != "${uuid#"$name"}" ] ;; *) [ "$name" = "$index" ] ;; esac && echo "$place $uuid $rest" && break
			done
			place=$((place + 1))
		done
	)
}
# Prints " GPU:percent:used:total" for each. A slice of a card has no load of its own, and is left out.
read_gpus() {
	if [ "$vendor" = nvidia ]; then
		rows=$(nvidia_rows)
		narrow "${CUDA_VISIBLE_DEVICES-all}"
	else
		rows=$(amd_rows)
		narrow "${ROCR_VISIBLE_DEVICES-all}"
		narrow "${HIP_VISIBLE_DEVICES:-${CUDA_VISIBLE_DEVICES-all}}"
	fi
	echo "$rows" | while read -r index _ load used total; do
		[ -z "$index" ] || [ "$load$used" = -- ] || printf ' %s' "$index:$load:$used:$total"
	done
}
# Fails if there is nothing to read.
has_gpus() {
	[ "$vendor" != nvidia ] || [ -n "${CUDA_VISIBLE_DEVICES-all}" ] || return
	find_tool
}
