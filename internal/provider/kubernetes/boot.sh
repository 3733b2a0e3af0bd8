#!/bin/sh
# The pod's main process. $1 is the run folder, and $2 is sshd's port. Its other files are in /gpudev.
run=$1
port=$2
# People clear /tmp, so what logins depend on is kept apart from the run folder.
own=/run/gpudev

say() { printf '%s\n' "$1" | tee /dev/termination-log; }
fail() {
	say "$1"
	exit 78
}
due() { at=$(cat "$run/$1" 2>/dev/null) && [ "$at" -gt 0 ] && [ "$(date +%s)" -ge "$at" ]; }
end() {
	if due deadline; then say deadline; elif due release-at; then say released; else say orphan; fi
	exit 0
}
# Every other process dies with this one. TERM is not passed on, as a command
# that answered it by exiting with 0 would be taken to have finished its work.
trap end USR1
trap 'exit 143' TERM

# $own outlives the container. A second start has lost the work, and would only idle.
if [ -e "$own/image.env" ]; then
	say restarted
	exit 0
fi

lifetime=$GPUDEV_LIFETIME
unset GPUDEV_LIFETIME
# sshd gives commands none of the image's ENV, and /etc/profile resets PATH.
environment=$(
	unset HOME HOSTNAME LOGNAME OLDPWD PWD SHELL SHLVL TERM USER _
	export GPUDEV_IMAGE_ENV=1
	export -p
)
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin:/usr/bin:/bin

(umask 077 && mkdir -p "$run") || fail "the image needs mkdir and a writable /tmp"
printf '%s\n' "$environment" >"$own/image.env"
# The kubelet writes the secret as the pod starts, before what may be a long pull.
started=$(stat -L -c %Y /gpudev/boot.sh 2>/dev/null) || started=$(date +%s)
echo $((started + lifetime)) >"$run/deadline"
sh /gpudev/watchdog.sh || fail "the watchdog did not start; the image needs the usual POSIX tools"

install_sshd() {
	if command -v apt-get; then
		apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends openssh-server
	elif command -v apk; then
		apk add --no-cache openssh-server
	else
		for manager in dnf microdnf tdnf yum zypper; do
			if command -v "$manager"; then
				"$manager" install -y openssh-server tar
				return
			fi
		done
		echo "it has no known package manager"
	fi
}
if ! command -v sshd >/dev/null; then
	[ "$(id -u)" = 0 ] || fail "the image has no sshd, and only root can install one; add openssh-server to the image"
	echo "the image has no sshd; installing it"
	# Traps run during wait, but not during a command in the foreground.
	install_sshd 2>&1 | tee "$own/install.log" &
	wait $!
	command -v sshd >/dev/null ||
		fail "the image has no sshd, and installing it failed ($(tail -n 3 "$own/install.log" | cut -c 1-300)); add openssh-server to the image"
fi
sshd=$(command -v sshd)

if [ "$(id -u)" = 0 ]; then
	# The first entry for an id is the one that programs find.
	accounts=$(grep -v '^dev:' /etc/passwd)
	printf '%s\n' "dev:*:0:0::/home/dev:$(command -v bash || echo /bin/sh)" "$accounts" >/etc/passwd
	grep -q '^sshd:' /etc/passwd || echo 'sshd:*:74:74::/var/empty:/bin/false' >>/etc/passwd
	[ ! -e /etc/shadow ] || sed -i '/^dev:/d' /etc/shadow
	mkdir -p /run/sshd /var/empty /usr/share/empty.sshd /etc/profile.d
	# From here it comes before the user's own ~/.profile, and reaches interactive logins.
	echo "[ ! -r $own/image.env ] || . $own/image.env" >/etc/profile.d/00-gpudev.sh
fi

(umask 077 && cat /gpudev/host_key >"$own/host_key")
cat >"$own/sshd_config" <<END
ListenAddress 127.0.0.1:$port
HostKey $own/host_key
AuthorizedKeysFile /gpudev/authorized_keys
AllowUsers dev
AuthenticationMethods publickey
PermitRootLogin yes
StrictModes no
PidFile none
PrintMotd no
MaxStartups 100
MaxAuthTries 20
Subsystem sftp internal-sftp
END
problem=$("$sshd" -t -f "$own/sshd_config" 2>&1) || fail "the image's sshd does not run: $problem"

# Losing sshd to a stray kill must not cost the jobs their pod.
while :; do
	"$sshd" -D -e -f "$own/sshd_config" &
	wait $!
	sleep 1
done
