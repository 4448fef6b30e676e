#!/usr/bin/env bash
# Runs C programs in the simulator and under hunts, and replays their recordings.
#
#     run.sh RANKWISE-COMMAND
set -euo pipefail
rankwise=$(realpath "$(command -v "${1:?usage: run.sh RANKWISE-COMMAND}")")
here=$(dirname "$(realpath "$0")")
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cd "$folder"

"$rankwise" install-mpi .
for source in "$here"/programs.c "$here"/../{collectives,messages}.c; do
    bin/mpicc -g -Wall -Werror -pthread "$source" -o "$(basename "$source" .c)"
done

# gives STATUS PATTERN WORD...
gives() {
    local status=0
    timeout 120 "$rankwise" "${@:3}" >log 2>&1 || status=$?
    [[ $status == "$1" && $(<log) =~ $2 ]] && return
    echo "rankwise ${*:3}: status $1 and \"$2\" were due, not $status and:" && cat log && false
}

gives 0 '"outcome":"ok"' sim -n 4 --mpi --json -- ./collectives
gives 0 '"outcome":"ok"' sim -n 4 --mpi --json --fault stream --topology hosts:2 -- ./messages

gives 0 '"repeatable":true' sim -n 16 --mpi --json --fault reorder --seed 3 -- ./programs work 20
mv log alone
for _ in 1 2 3; do timeout 5 sh -c 'while :; do :; done' & done
gives 0 '' sim -n 16 --mpi --json --fault reorder --seed 3 -- ./programs work 20
cmp alone log
kill $(jobs -p) 2>/dev/null || true

gives 0 '^rank 2 at 1 s.rank 1 at 2 s.rank 0 at 3 s' sim -n 3 --mpi -- ./programs count-down
gives 0 '"time_us":50' sim -n 2 --mpi --json -- ./programs watch-the-clock
gives 0 '"repeatable":false' sim -n 2 --mpi --json -- ./programs file flag
gives 1 'would poll.*rank 1 at .*programs.c' sim -n 2 --mpi --timeout 3s -- ./programs poll
gives 1 'rank 1 died.*the first: rank 1 crashed' sim -n 3 --mpi --fault crash:1@30us -- ./programs work 100
gives 2 'add --mpi' sim -n 2 -- true
(ulimit -n 200 && gives 2 'about 364 descriptors' sim -n 100 --mpi -- ./programs work 1)

gives 0 '"with_errors":[1-9].*"clean"' hunt -n 4 --mpi --json --seeds 40 -- ./programs work 5
for search in hunt verify; do
    gives 1 'rank 0 waits for rank 2 in a receive .*programs.c:.*--replay' $search -n 3 --mpi -- ./programs race
    replay=$(sed -n 's/^replay it with: [^ ]* //p' log)
    eval "gives 1 'rank 2 came first.*rank 0 waits for rank 2' $replay"
done
gives 1 'is debugged' sim -n 3 --mpi --debug 1 --debugger 'sh -c "echo $RANK is debugged; exit 1"' -- ./programs work 1

for signal in INT KILL; do
    set -m
    # This script may have been started with the signal ignored.
    TMPDIR=$folder env --default-signal=INT "$rankwise" sim -n 3 --mpi -- sh -c './programs linger; true' >pids &
    set +m
    until [[ $(wc -l <pids) == 3 ]]; do sleep 0.05; done
    kill -$signal $! && wait $! 2>/dev/null || true
    # One that nobody has reaped has no command line.
    while read -r pid; do timeout 20 sh -c "while grep -qs . /proc/$pid/cmdline; do sleep 0.05; done"; done <pids
    rm pids
done

# hangs ROUNDS: a real job deadlocks as rank 1 is late, and is killed.
hangs() {
    RANKWISE_DETECT_DEADLOCKS=0 "$rankwise" run -n 3 --mpi --record calls ./programs race 1 "$1" >real &
    until grep -qs 'rank 2 came first' real; do sleep 0.05; done
    sleep 2
    kill -KILL $! && wait $! 2>/dev/null || true
    rm real
    gives 1 'deadlock since .*: 0 → 2 → 1 → 0.*rank 0 waits for rank 2 in a receive' replay calls --plot hang.svg
}
hangs 5
gives 1 'rank 2 came first.*0 → 2 → 1 → 0.*programs.c' replay calls --mpi -- ./programs race 1 5
gives 0 'other calls than in the recording' replay calls --mpi -- ./programs race 1 4
RANKWISE_RECORD_BYTES=16KiB hangs 500
(($(cat calls/* | wc -c) <= 3 * 16384))
gives 2 'overwritten' replay calls --mpi -- ./programs race 1 500

for bytes in 9KiB 13KiB 16KiB 8MiB; do
    RANKWISE_RECORD_BYTES=$bytes gives 0 '' run -n 4 --mpi --record calls ./programs work 300
    gives 0 '"outcome":"ok"' replay calls --json
done
gives 0 '"repeatable":true' replay calls --json --mpi -- ./programs work 300
gives 0 '' run -n 4 --mpi --record calls ./collectives
gives 0 '"outcome":"ok"' replay calls --json --topology dragonfly:1:2
echo "the simulated MPI programs have passed"
