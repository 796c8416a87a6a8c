#!/bin/sh
# Builds Open Cluster Scheduler for the lab tests, which then run on it with GRIDNAP_SGE_PREFIX=PREFIX.
# SOURCE is a folder that holds the makers' tarball, or its unpacked tree.
set -eu

[ $# = 2 ] || { echo "usage: $0 SOURCE PREFIX" >&2; exit 2; }
SOURCE=$1
PREFIX=$(realpath -m "$2")
[ ! -e "$PREFIX/.built" ] || { echo "Open Cluster Scheduler is built in $PREFIX."; exit 0; }

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
# The build works only in a folder of this name.
tree=$work/clusterscheduler
for found in "$SOURCE"/ocs*.tar.gz "$SOURCE"/clusterscheduler*.tar.gz "$SOURCE"/*/ "$SOURCE"; do
    if [ -f "$found" ]; then
        mkdir "$tree"
        tar -xzf "$found" -C "$tree" --strip-components=1 --no-same-owner
        break
    elif [ -d "$found/source/daemons/qmaster" ]; then
        cp -R "$found/." "$tree"
        chmod -R u+w "$tree"
        break
    fi
done
[ -d "$tree" ] || { echo "$SOURCE holds neither ocs-VERSION.tar.gz nor its unpacked tree." >&2; exit 1; }

"$(dirname "$0")/../install-packages.sh" \
    cmake ninja-build g++ rapidjson-dev libhwloc-dev libtirpc-dev libdb-dev libudev-dev

# 9.1.4 lacks an include that Debian's compiler needs.
sed -i '1i #include <cstddef>' "$tree/source/clients/qquota/ocs_qquota_print.cc"
cmake -G Ninja -S "$tree" -B "$work/build" -DCMAKE_INSTALL_PREFIX="$PREFIX" \
    -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=-O0 -DENABLE_LTO=OFF -DINSTALL_SGE_TEST=OFF \
    -DWITH_OS_3RDPARTY=ON -DWITH_JEMALLOC=OFF -DWITH_QMAKE=OFF -DWITH_JNI=OFF -DWITH_MUNGE=OFF \
    -DWITH_SPOOL_BERKELEYDB=OFF
nice -n 10 ninja -j 2 -C "$work/build" install
touch "$PREFIX/.built"
