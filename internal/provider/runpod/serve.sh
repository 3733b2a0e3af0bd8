#!/bin/sh
# The pod's main process. RunPod's own images start sshd; for any other, this does.
if grep -qs PUBLIC_KEY /start.sh; then exec /start.sh; fi
PATH=$PATH:/usr/sbin
if ! command -v sshd >/dev/null || ! command -v curl >/dev/null; then
	export DEBIAN_FRONTEND=noninteractive
	{ apt-get update && apt-get install -y --no-install-recommends openssh-server curl ca-certificates; } ||
		dnf install -y openssh-server curl ||
		apk add openssh curl
fi
mkdir -p /root/.ssh /run/sshd
chmod 700 /root/.ssh
printf '\n%s\n' "$PUBLIC_KEY" >>/root/.ssh/authorized_keys
ssh-keygen -A
"$(command -v sshd)" -e -o PermitRootLogin=prohibit-password -o PasswordAuthentication=no
# An exit would restart the container, and with it the watchdog's timeout.
while :; do sleep 3600; done
