#!/usr/bin/env bash
# Jobs under Open MPI's mpirun.
source "$(dirname "$0")/common.sh"
install_peer openmpi mpirun openmpi=5
isolate
mpirun=("$peers/openmpi/bin/mpirun" --allow-run-as-root --oversubscribe --bind-to none -n 3)

expect "given an address" 3 1 "${mpirun[@]}" -x MASTER_ADDR=127.0.0.1 -x MASTER_PORT=29500 "${job[@]}"

output=$(limited "${mpirun[@]}" "${job[@]}" 2>&1) && fail "it ran without an address"
grep -q "needs MASTER_ADDR" <<<"$output" || fail "without an address: $output"
echo "ok: asks for an address"
