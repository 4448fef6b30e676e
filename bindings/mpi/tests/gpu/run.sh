#!/usr/bin/env bash
# Builds and runs an MPI program on GPU memory. The driver's library must be where the loader finds it.
#
#     run.sh RANKWISE-COMMAND
set -euo pipefail
rankwise=${1:?usage: run.sh RANKWISE-COMMAND}
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

"$rankwise" install-mpi "$folder"
LIBRARY_PATH=${LD_LIBRARY_PATH:-} "$folder/bin/mpicc" -std=c11 -Wall -Wextra -Werror "$(dirname "$0")/buffers.c" \
    -l:libcuda.so.1 -o "$folder/buffers"
for transport in auto tcp; do
    RANKWISE_TRANSPORT=$transport timeout 120 "$rankwise" run -n 3 "$folder/buffers"
done
