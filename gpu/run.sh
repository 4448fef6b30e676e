#!/usr/bin/env bash
# Runs the folder that bundle.sh builds. Name parts to run only those: tests, kernel, peers (needs
# PyTorch), python (needs PyTorch and pytest), sanitizer (needs compute-sanitizer), ucx (needs UCX
# 1.19 with CUDA) and, only if it is named, two-gpus.
set -uo pipefail
cd "$(dirname "$0")"
device=(./device --ignored --test-threads 1)

run() {
    case $1 in
    tests) "${device[@]}" --skip two_gpus --skip ucx:: ;;
    ucx) "${device[@]}" ucx:: ;;
    two-gpus) "${device[@]}" two_gpus ;;
    kernel) ./kernel ;;
    peers) python3 versus_torch.py ./rankwise ;;
    # Without a GPU pytest would skip these, and succeed.
    python)
        ./rankwise bench barrier -n 1 --device cuda >/dev/null &&
            PYTHONPATH=$PWD/python${PYTHONPATH:+:$PYTHONPATH} python3 -m pytest -rs -k cuda \
                python-tests/test_cuda_arrays.py python-tests/test_torch.py
        ;;
    # A path is found by trying it, so a call that the driver refuses is no error. The sanitizer's
    # slowness would set off the short timeout of the stuck stream's test.
    sanitizer)
        compute-sanitizer --target-processes all --report-api-errors no --error-exitcode 1 \
            "${device[@]}" --skip two_gpus --skip ucx:: --skip beyond_32_bits --skip is_stuck
        ;;
    *) echo "no part is named $1; use tests, kernel, peers, python, sanitizer, ucx or two-gpus" && false ;;
    esac
}

failed=()
for part in ${*:-tests kernel peers python sanitizer ucx}; do
    echo "== $part"
    run "$part" || failed+=("$part")
done
[ ${#failed[@]} = 0 ] || { echo "== failed: ${failed[*]}" && false; }
