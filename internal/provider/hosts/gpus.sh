#!/bin/sh
# Finds the GPUs, and which of them are in use.

smi() {
	set -- nvidia-smi "$1" --format=csv,noheader,nounits
	! command -v timeout >/dev/null || set -- timeout 60 "$@"
	said=$("$@" 2>&1) && return
	echo "nvidia-smi failed with status $?: $said" >&2
	return 1
}

# Prints "gpu UUID busy|idle MiB PRODUCT" for each.
list_gpus() {
	command -v nvidia-smi >/dev/null || return 0
	smi --query-compute-apps=gpu_uuid,process_name || return
	# Some parts of a desktop count as compute processes.
	computing=$(printf '%s\n' "$said" | grep -Eiv '[ /](Xorg|Xwayland|gnome-[a-z-]*|kwin_[a-z0-9]*|nautilus|snapd-desktop-integration|firefox|nxnode.bin|sunshine)( |$)|--type=gpu-process')
	smi --query-gpu=uuid,memory.used,memory.total,name || return
	printf '%s\n' "$said" | while IFS=', ' read -r uuid used total product; do
		case $uuid in *[!A-Za-z0-9-]*) continue ;; GPU-*) ;; *) continue ;; esac
		case $used$total in '' | *[!0-9]*) used=0 total=0 ;; esac
		use=idle
		case $computing in *"$uuid,"*) use=busy ;; esac
		# A process in a container is not listed, but its memory shows. A desktop holds some too.
		if [ $use = idle ] && [ "$used" -gt 2048 ]; then
			[ $((2 * used)) -le "$total" ] && has_display "$uuid" || use=busy
		fi
		echo "gpu $uuid $use $total $product"
	done
}

has_display() {
	smi --query-gpu=uuid,display_active 2>/dev/null || return
	case $said in *"$1, Enabled"*) return 0 ;; esac
	return 1
}
