#!/usr/bin/env bash
# Installs the library in a temporary folder, and builds and runs C programs against that.
#
#     run.sh RANKWISE-COMMAND [CARGO-PROFILE]
set -euo pipefail
rankwise=${1:?usage: run.sh RANKWISE-COMMAND [CARGO-PROFILE]}
here=$(dirname "$0")
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

"$here/../install.sh" "$folder" "${2:-release}"
read -ra flags < <(PKG_CONFIG_PATH=$folder/lib/pkgconfig pkg-config --cflags --libs rankwise)
flags+=(-Wall -Wextra -Wconversion -Wpedantic -Werror)

cc -std=c99 "$here/../examples/integrate.c" "${flags[@]}" -o "$folder/integrate"
"$rankwise" run -n 4 "$folder/integrate" | grep 'pi is 3.141592654; rank . of 4'

cc -std=c11 "$here/calls.c" "${flags[@]}" -o "$folder/calls"
for transport in shm tcp; do
    RANKWISE_TRANSPORT=$transport "$rankwise" run -n 3 "$folder/calls"
done

cc -std=c11 "$here/exits.c" "${flags[@]}" -o "$folder/exits"
for way in exit free; do
    status=0
    timeout 60 "$rankwise" run -n 2 "$folder/exits" "$way" 2>"$folder/log" || status=$?
    [[ $status == 1 ]]
    grep 'rank 0 .*status 3' "$folder/log"
done

cc -std=c11 "$here/growth.c" "${flags[@]}" -o "$folder/growth"
"$rankwise" run -n 3 --respawn 1 "$folder/growth" | grep 'a newcomer is rank 2 of 3'

echo '#include <rankwise.h>
int main() { return (int)rankwise_size(nullptr); }' | c++ -x c++ - "${flags[@]}" -o "$folder/from-c++"
"$folder/from-c++"
echo "the C tests have passed"
