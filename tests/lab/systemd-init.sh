#!/bin/bash
# Becomes systemd, as PID 1 of new mount, PID, UTS and IPC namespaces on a lab's master:
# systemd-init.sh LAB_FOLDER DESCRIPTOR_OF_CGROUP_PROCS. Whatever of the real machine it could change is shut first.
set -eu
lab=$1 procs=$2
if [ $$ != 1 ] || [ ! -e "$lab/master/ready" ]; then echo "This runs only within a lab." >&2; exit 1; fi

echo 0 >&"$procs"
exec {procs}>&-

mount --bind "$lab" "$lab"
! mountpoint -q /var/lib/oar || mount --mkdir --bind /var/lib/oar /run/oar-home  # the overlay would hide it
for folder in /opt /var/lib; do
    layers=$lab/systemd$folder
    mkdir -p "$layers/upper" "$layers/work"
    mount -t overlay overlay -o "lowerdir=$folder,upperdir=$layers/upper,workdir=$layers/work" $folder
done
[ ! -d /run/oar-home ] || mount --move /run/oar-home /var/lib/oar
mount --mkdir --bind "$lab/state" /var/lib/gridnap
mount --mkdir --bind "$lab/systemd/venv" /opt/gridnap

# It knows the test's units alone: none that mounts, loads modules, cleans up or shuts down.
for folder in /etc/systemd /usr{,/local}/lib/systemd/system{,.conf.d,-generators,-environment-generators,-shutdown}; do
    [ ! -d "$folder" ] || mount -t tmpfs -o mode=755 tmpfs "$folder"
done
cp -r "$lab/systemd/units" /etc/systemd/system
printf '[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=\nForwardToWall=no\n' >/etc/systemd/journald.conf
hostname >/etc/hostname
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id

# No console, kernel log, watchdog or disk.
mount --mkdir -t tmpfs -o mode=755 tmpfs /run/dev
cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} /run/dev/
mount --mkdir -t devpts -o newinstance,ptmxmode=666 devpts /run/dev/pts
ln -s pts/ptmx /run/dev/ptmx
mount --move /run/dev /dev

umount /usr/bin/systemctl  # the stand-in of host-init.sh; from here on, the real one reaches only this systemd
for folder in /tmp /var/tmp /var/log; do mount -t tmpfs tmpfs $folder; done
for path in /proc/sys /proc/sysrq-trigger; do
    [ ! -e $path ] || mount --bind -o ro $path $path
done
mount -o remount,bind,ro /sys
mount -o remount,bind,ro /

# With cgroup2 mounted, it sees only the test's own cgroup, and leaves the controllers of version 1 alone.
dropped=-sys_boot,-sys_module,-sys_time,-sys_rawio,-syslog,-wake_alarm,-audit_control,-audit_read
exec unshare --cgroup sh -ec 'mount -t cgroup2 cgroup2 /sys/fs/cgroup; exec "$@"' - \
    setpriv --bounding-set $dropped env -i container=other /lib/systemd/systemd --unit=multi-user.target
