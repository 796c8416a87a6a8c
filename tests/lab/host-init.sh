#!/bin/bash
# PID 1 of a lab host: host-init.sh LAB_FOLDER NAME HOSTNAME. It runs in new mount, UTS and PID namespaces.
set -eu
lab=$1 name=$2
hostname "$3"
# A lab shares this machine's kernel. reboot, shutdown, poweroff and halt are links to systemctl.
[ ! -e /usr/bin/systemctl ] || mount --bind /bin/false /usr/bin/systemctl
mount -t overlay overlay -o "lowerdir=/etc,upperdir=$lab/$name/etc,workdir=$lab/$name/work" /etc
mount -t tmpfs tmpfs /run
mkdir /run/sshd
mount -t tmpfs tmpfs /sys/class
mount -t tmpfs -o ro tmpfs /sys/fs/cgroup  # the real ones are out of reach
mkdir -p /sys/class/dmi/id
cp "$lab/$name/uuid" /sys/class/dmi/id/product_uuid
cp "$lab/hosts" /etc/hosts
sed -i 's/^hosts:.*/hosts: files/' /etc/nsswitch.conf
# Logins must not run the real root's start-up files: a power cut would leave their work half done.
sed -i "s#^root:.*#root:x:0:0::$lab/home:/bin/sh#" /etc/passwd
sed -i 's/^root:[^:]*/root:*/' /etc/shadow  # sshd refuses a locked account
id=62001
for user in alice bob carol; do
    sed -i "/^$user:/d" /etc/passwd /etc/group /etc/shadow
    echo "$user:*:20000::::::" >>/etc/shadow
    echo "$user:x:$id:$id::$lab/home:/bin/sh" >>/etc/passwd
    echo "$user:x:$id:" >>/etc/group
    id=$((id + 1))
done
/usr/sbin/sshd -f "$lab/sshd_config"
# shellcheck source=/dev/null
. "$lab/boot"
touch "$lab/$name/ready"
while :; do sleep 3600 & wait || :; done  # PID 1 must reap orphans
