#!/usr/bin/env bash
# Has `rankwise verify` judge each program here, and compares its verdict and its reason with those that are due.
#
#     run.sh RANKWISE-COMMAND
set -euo pipefail
rankwise=${1:?usage: run.sh RANKWISE-COMMAND}
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

"$rankwise" install-mpi "$folder"
count=0 wrong=0
for source in "$(dirname "$0")"/*.c; do
    "$folder/bin/mpicc" -g -Wall -Werror -Wno-unused-value -Wno-parentheses "$source" -o "$folder/case"
    while read -r name ranks finding; do
        timeout 120 "$rankwise" verify -n "$ranks" --mpi --json -- "$folder/case" "$name" >"$folder/out" 2>/dev/null || true
        due=${finding:+"\"verdict\":\"refuted\""}
        report=$(tail -1 "$folder/out")
        count=$((count + 1))
        [[ $report == *"${due:-"\"verdict\":\"proved\""}"* && ${report%%\"replay\"*} =~ $finding ]] && continue
        wrong=$((wrong + 1))
        echo "$name: ${finding:-a proof} was due, not $report"
    done < <("$folder/case")
done
echo "$((count - wrong)) of $count verdicts are right"
((count > 0 && wrong == 0))
