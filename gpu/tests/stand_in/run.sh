#!/usr/bin/env bash
# Runs a command, such as the device tests, on the stand-in driver that build.sh has built. Its output
# is shown only if it fails, so that nobody takes it for a run on a GPU.
set -uo pipefail
folder=$(cd "$(dirname "$0")/../../../target/stand-in" && pwd) || exit
log=$(mktemp)
trap 'rm "$log"' EXIT

# A test that kills a rank would not notice if the driver had ended it first.
if STAND_IN_TWO_GPUS=1 UCX_TLS=tcp,cuda_copy LD_LIBRARY_PATH=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} "$@" >"$log" 2>&1 &&
    ! grep -q 'stand-in driver:' "$log"; then
    echo "no complaint on the stand-in driver, which is not a GPU: $*"
else
    cat "$log"
    exit 1
fi
