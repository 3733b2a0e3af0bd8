#!/bin/sh
# A stand-in for nvidia-smi. Beside it, "cards" has a line "load|MiB used|MiB in all" for each GPU,
# or "lost" for one that has fallen off the bus. "fault" may hold "driver" or "hang". "id" makes the UUIDs its own.
cd "${0%/*}" || exit
read -r own <id
trouble=
[ ! -e fault ] || read -r trouble <fault
case $trouble in
driver)
	echo "Failed to initialize NVML: Driver/library version mismatch"
	exit 18
	;;
hang)
	trap '' HUP INT TERM
	sleep 600 &
	echo "$$ $!" >>hung
	wait
	;;
esac
index=0 status=0
while IFS='|' read -r load used total; do
	if [ "$load" = lost ]; then
		echo "Unable to determine the device handle for GPU0000:0$index:00.0: Unknown Error"
		status=15
	else
		case $* in
		"--query-gpu=index,uuid,name --format=csv,noheader") echo "$index, GPU-${index}abc-$own, Tesla T4" ;;
		"--query-gpu=index,uuid,utilization.gpu,memory.used,memory.total --format=csv,noheader,nounits") echo "$index, GPU-${index}abc-$own, $load, $used, $total" ;;
		*) exit 2 ;;
		esac
	fi
	index=$((index + 1))
done <cards
exit "$status"
