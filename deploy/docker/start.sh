#!/bin/sh
# Runs a command with the kernels that were compiled when the image was built.
set -eu

# numba files its cache under the processor's model, and an image rarely runs where it was built.
# Polars' fast build needs AVX2 on x86-64, and without it dies of an illegal instruction.
if grep -qw avx2 /proc/cpuinfo; then
    family=x86-64-v3 polars=32
elif [ "$(uname -m)" = x86_64 ]; then
    family=generic polars=compat
else
    family=generic polars=32
fi
export POLARS_PREFER_PKG="${POLARS_PREFER_PKG:-$polars}"
export NUMBA_CPU_NAME="${NUMBA_CPU_NAME:-$family}" NUMBA_CPU_FEATURES=""

# numba reads only a cache that it can also write.
export NUMBA_CACHE_DIR=/tmp/kernels
mkdir -p "$NUMBA_CACHE_DIR"
cp -R /opt/stream-topk/kernels/. "$NUMBA_CACHE_DIR"

exec "$@"
