#!/bin/sh
# Builds OAR 3 for the lab: oar3.sh SOURCE PREFIX. SOURCE holds the makers' tarball, or its unpacked tree.
# PREFIX/usr is what a lab host puts in place of Debian's OAR, when GRIDNAP_OAR_PREFIX names PREFIX.
set -eu

[ $# = 2 ] || { echo "Usage: $0 SOURCE PREFIX" >&2; exit 2; }
prefix=$(realpath -m "$2")
[ ! -e "$prefix/built" ] || { echo "OAR 3 is built in $prefix."; exit 0; }
source=$(find "$1/" -mindepth 1 -maxdepth 1 \( -name 'oar-3*.tar.gz' -o -name 'oar-3*' -type d \) | sort -V | tail -n 1)
[ -n "$source" ] || { echo "$1 holds no oar-3*.tar.gz, and no folder oar-3*." >&2; exit 1; }

# Debian's OAR brings the user oar and its home.
"$(dirname "$0")/../install-packages.sh" oar-node oar-user oar-server postgresql libpq-dev python3-venv python3-dev gcc make perl

umask 022
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
trap 'exit 1' HUP INT TERM
if [ -d "$source" ]; then cp -R "$source/." "$build"; else tar -xzf "$source" -C "$build" --strip-components=1; fi
cd "$build"
chmod -R u+w .

# Debian's Python, which every user can run, with the versions that the makers have locked.
/usr/bin/python3 -m venv --clear "$prefix/venv"
"$prefix/venv/bin/python" -c '
import tomllib
for package in tomllib.load(open("poetry.lock", "rb"))["package"]:
    print(package["name"], package["version"], sep="==")' >locked.txt
CFLAGS=-O0 "$prefix/venv/bin/pip" install -q -c locked.txt . psycopg2 python-jose
# OAR starts a Python for every step, and each would spend half its time in the garbage collector.
echo 'import atexit, gc; gc.set_threshold(1_000_000); atexit.register(gc.freeze)' \
    >"$(echo "$prefix"/venv/lib/*/site-packages)/quick-start.pth"

rm -rf "${prefix:?}/usr"
staged="PREFIX=/usr DESTDIR=$prefix"
# shellcheck disable=SC2086
{
    make -s $staged server-install user-install
    make -s $staged -f Makefiles/node.mk build_templates install_examples  # the rest is for cgroups
}
for program in "$prefix"/venv/bin/.oar* "$prefix"/venv/bin/oar-* "$prefix"/venv/bin/ka*; do
    cp "$program" "$prefix/usr/lib/oar"
done
cp -R etc/oar/admission_rules.d "$prefix/usr/share/oar"

# The makers' `make setup` sets these rights too, but would also change this machine's user oar and /etc/oar.
cd "$prefix/usr"
chgrp oar bin/* sbin/* lib/oar/oardodo/oardodo
chmod 6755 bin/oarsub bin/oarstat bin/oarnodes bin/oardel bin/oarhold bin/oarresume bin/oarsh
chmod 6750 sbin/almighty sbin/oarnodesetting sbin/oarproperty lib/oar/oardodo/oardodo
touch "$prefix/built"
echo "OAR 3 is built in $prefix."
