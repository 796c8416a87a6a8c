#!/bin/sh
# Installs the Debian packages that the lab tests need, or those that are named, without starting their services.
set -eu

PACKAGES="gridengine-master gridengine-exec gridengine-client openssh-server openssh-client
          iproute2 nftables util-linux procps openipmi mariadb-server ethtool snmpd snmp ipmitool curl
          oar-server oar-server-mysql oar-user oar-user-mysql oar-node slurmctld slurmd slurm-client munge
          chromium fonts-dejavu-core prometheus nginx-light openssl sudo python3 systemd git"

[ $# = 0 ] || PACKAGES="$*"

missing=
for package in $PACKAGES; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
[ -n "$missing" ] || { echo "The lab packages are installed."; exit 0; }
[ "$(id -u)" = 0 ] || { echo "Run this as root to install:$missing" >&2; exit 1; }

# Debian asks this hook before it starts a service; 101 means "do not".
POLICY=/usr/sbin/policy-rc.d
restore_policy() {
    rm -f "$POLICY"
    [ ! -e "$POLICY.before-gridnap" ] || mv "$POLICY.before-gridnap" "$POLICY"
}
[ ! -e "$POLICY" ] || mv "$POLICY" "$POLICY.before-gridnap"
trap restore_policy EXIT
trap 'exit 1' HUP INT TERM
printf '#!/bin/sh\nexit 101\n' >"$POLICY"
chmod +x "$POLICY"

export DEBIAN_FRONTEND=noninteractive
# The tests make their own cells, so the package's default cell is not wanted.
echo 'gridengine-master shared/gridengineconfig boolean false' | debconf-set-selections
apt-get update -q
# shellcheck disable=SC2086
apt-get install -o DPkg::Lock::Timeout=600 -y -q --no-install-recommends $missing
