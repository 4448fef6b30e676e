#!/usr/bin/env bash
# Installs the MPI library in a temporary folder, and builds and runs C programs with its mpicc.
#
#     run.sh RANKWISE-COMMAND
set -euo pipefail
rankwise=${1:?usage: run.sh RANKWISE-COMMAND}
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

"$rankwise" install-mpi "$folder"
for source in "$(dirname "$0")"/*.c; do
    "$folder/bin/mpicc" -std=c11 -Wall -Wextra -Wpedantic -Werror -pthread "$source" -o "$folder/$(basename "$source" .c)"
done
echo '#include <mpi.h>
int main() { return MPI_Init(nullptr, nullptr) + MPI_Finalize(); }' | "$folder/bin/mpicxx" -x c++ - -o "$folder/from-c++"
"$folder/from-c++"

run() { timeout 120 "$rankwise" run "$@"; }

for program in collectives messages arguments; do
    "$folder/$program"
    run -n 4 --mpi "$folder/$program"
    RANKWISE_TRANSPORT=tcp run -n 3 "$folder/$program"
    RANKWISE_TRANSPORT=tcp RANKWISE_ENCRYPT=1 run -n 3 "$folder/$program"
    [[ -z ${TEST_UCX:-} ]] || RANKWISE_TRANSPORT=ucx run -n 3 "$folder/$program"
done
run -n 2 "$folder/allocations"

# ends WAY STATUS PATTERN [FLAG]
ends() {
    local status=0
    run -n 3 "${@:4}" "$folder/endings" "$1" >"$folder/log" 2>&1 || status=$?
    [[ $status == "$2" ]] && grep -Eq "$3" "$folder/log" && return
    echo "$1: status $2 and \"$3\" were due, not $status and:" && cat "$folder/log" && false
}

ends early 1 'MPI_Barrier: it was called before MPI_Init'
ends types 1 'MPI_Allreduce: .*i32.*rank 2 called .*f32'
ends roots 1 'root 0.*rank 2 called .*root 1'
ends all-roots 1 'rank 0 called .*root 0.*rank 1 called .*root 1'
ends roots-in-twin 1 'called broadcast.*root [01].*called broadcast'
ends neighbours 1 'deadlock.*in a collective'
ends revoked 1 'rank 0 aborted .MPIX_ERR_REVOKED'
ends message 1 'MPI_Recv: rank 0 sent 1 x i32 with tag 0, but rank 1 receives it as f32'
ends cycle 1 'MPI_Ssend: .*deadlock.*rank 0 .*send to rank 1 with tag 4.*rank 2 .*send to rank 0'
ends forgotten 1 'deadlock.*receive from any rank with tag 4.*MPI_Finalize'
ends killed 1 'MPI_Barrier: .*rank 1 .*MPIX_ERR_PROC_FAILED' --survive
ends aborted 42 'rank 1: .*MPI_Abort with error code 42' --preserve-status
ends refused 1 'rank [02]: MPI_Allreduce: .*rank 1'
ends survive 0 '^2 survivors$' --survive
echo "the MPI tests have passed"
