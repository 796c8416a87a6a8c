#!/bin/sh
# Installs conda-forge's MySQL 8 server, which Debian does not have: mysql.sh PREFIX. It needs micromamba.
# The tests of the ledger then use it in place of MariaDB when GRIDNAP_MYSQL_PREFIX names that folder.
set -eu

[ $# = 1 ] || { echo "Usage: $0 PREFIX" >&2; exit 2; }
prefix=$(realpath -m "$1")
[ ! -x "$prefix/bin/mysqld" ] || { echo "MySQL is installed in $prefix."; exit 0; }
command -v micromamba >/dev/null || { echo "Install micromamba, which fetches MySQL from conda-forge." >&2; exit 1; }

micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge 'mysql-server=8.4'
"$prefix/bin/mysqld" --version
