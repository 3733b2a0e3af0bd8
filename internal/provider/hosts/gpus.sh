#!/bin/sh
# Finds the GPUs, and which of them are in use.

smi() {
	set -- nvidia-smi "$1" --format=csv,noheader,nounits
	! command -v timeout >/dev/null || set -- timeout 60 "$@"
	said=$("$@" 2>&1) && return
	echo "nvidia-smi failed with status $?: $said" >&2
	return 1
}

# Prints "gpu UUID busy|idle MiB PRODUCT" for each, or "mig UUID" for one that is split into slices.
list_gpus() {
	command -v nvidia-smi >/dev/null || return 0
	smi --query-compute-apps=gpu_uuid,process_name || return
	# Some parts of a desktop count as compute processes.
	computing=$(printf '%s\n' "$said" | grep -Eiv '[ /](Xorg|Xwayland|gnome-[a-z-]*|kwin_[a-z0-9]*|nautilus|snapd-desktop-integration|firefox|nxnode.bin|sunshine)( |$)|--type=gpu-process')
	# An old driver knows no MIG.
	if ! smi --query-gpu=uuid,mig.mode.current 2>/dev/null; then
		case $said in *"not a valid field"*) ;; *) smi --query-gpu=uuid,mig.mode.current || return ;; esac
	fi
	mig_modes=$said
	smi --query-gpu=uuid,memory.used,memory.total,name || return
	printf '%s\n' "$said" | while IFS=, read -r uuid used total product; do
		case $uuid in *[!A-Za-z0-9-]*) continue ;; GPU-*) ;; *) continue ;; esac
		case $mig_modes in *"$uuid, Enabled"*) echo "mig $uuid" && continue ;; esac
		use=idle used=${used# } total=${total# }
		# A card that shares the host's memory reports none. Any other word is a fault.
		case $used in "[N/A]" | "[Not Supported]") ;; '' | *[!0-9]*) use=busy ;; esac
		case $used$total in '' | *[!0-9]*) used=0 total=0 ;; esac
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
