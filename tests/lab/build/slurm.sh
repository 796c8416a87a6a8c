#!/bin/sh
# Builds what the labs need of a current Slurm. They run on it when GRIDNAP_SLURM_PREFIX names PREFIX.
# SOURCE is a folder that holds SchedMD's slurm-VERSION.tar.gz or .tar.bz2, or its unpacked tree.
set -eu

[ $# = 2 ] || { echo "Usage: $0 SOURCE PREFIX" >&2; exit 2; }
SOURCE=$1
PREFIX=$(realpath -m "$2")

release=$(find "$SOURCE/" -mindepth 1 -maxdepth 1 -name 'slurm-[0-9]*' | sort -V | tail -n 1)
[ -n "$release" ] || { echo "$SOURCE holds no slurm-VERSION tarball or folder." >&2; exit 1; }
name=$(basename "$release" | sed 's/\.tar\..*//')
[ "$(cat "$PREFIX/built" 2>/dev/null)" != "$name" ] || { echo "$name is built in $PREFIX."; exit 0; }

"$(dirname "$0")/../install-packages.sh" gcc make libc6-dev bzip2 munge libmunge-dev libmariadb-dev libjson-c-dev slurm-client

BUILD=$(mktemp -d)
trap 'rm -rf "$BUILD"' EXIT
trap 'exit 1' HUP INT TERM
if [ -d "$release" ]; then cp -a "$release/." "$BUILD"; else tar -xf "$release" -C "$BUILD" --strip-components=1; fi
cd "$BUILD"

# Without a unit folder, so that nothing is installed outside PREFIX.
./configure --quiet --prefix="$PREFIX" --without-systemdsystemunitdir CFLAGS=-O0 \
    --disable-optimizations --disable-debug --disable-dependency-tracking --disable-static --enable-silent-rules \
    --disable-slurmrestd --disable-sview --disable-x11 --disable-cgroupv2 --without-readline --with-hdf5=no

PARTS="api slurmctld slurmd slurmdbd sacct sacctmgr salloc sbatch scancel scontrol sdiag sinfo squeue srun"
PLUGINS="accounting_storage auth/munge certgen cred gpu gres hash jobcomp/filetxt mpi/pmi2 node_features
         preempt prep priority proctrack/linuxproc sched select serializer tls topology"
# shellcheck disable=SC2086
for part in $PARTS $(printf 'plugins/%s\n' $PLUGINS); do
    make --silent -j2 -C "src/$part"
    make --silent -C "src/$part" install
done
echo "$name" >"$PREFIX/built"
