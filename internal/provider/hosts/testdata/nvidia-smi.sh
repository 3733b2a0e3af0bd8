#!/bin/sh
# A stand-in for nvidia-smi's CSV queries. Beside it, "cards" has a line
# "UUID|MiB used|MiB in all|display|product" for each GPU, and "apps" the compute processes.
# "mig" has the answer on MIG modes. Without it, the driver is too old to know them.
cd "${0%/*}" || exit
if [ -e broken ]; then
	echo "Failed to initialize NVML: Driver/library version mismatch"
	exit 18
fi
[ "$2" = --format=csv,noheader,nounits ] || exit 2
case $1 in
--query-compute-apps=gpu_uuid,process_name) [ ! -e apps ] || cat apps ;;
--query-gpu=uuid,memory.used,memory.total,name)
	while IFS='|' read -r uuid used total _ product; do echo "$uuid, $used, $total, $product"; done <cards
	;;
--query-gpu=uuid,display_active)
	while IFS='|' read -r uuid _ _ display _; do echo "$uuid, $display"; done <cards
	;;
--query-gpu=uuid,mig.mode.current)
	[ ! -e mig ] || exec cat mig
	echo 'Field "mig.mode.current" is not a valid field to query.'
	exit 2
	;;
*) exit 2 ;;
esac
