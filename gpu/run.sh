#!/usr/bin/env bash
# Runs the folder that bundle.sh builds. Name parts to run only those: tests, sanitizer (needs
# compute-sanitizer), kernel, peers (needs PyTorch).
set -uo pipefail
cd "$(dirname "$0")"
status=0
for part in ${*:-tests sanitizer kernel peers}; do
    echo "== $part"
    case $part in
    tests) ./device --ignored --test-threads 1 ;;
    # A path is found by trying it, so a call that the driver refuses is no error.
    sanitizer)
        compute-sanitizer --target-processes all --report-api-errors no --error-exitcode 1 \
            ./device --ignored --test-threads 1 --skip beyond_32_bits
        ;;
    kernel) ./kernel ;;
    peers) python3 versus_torch.py ./rankwise ;;
    *) echo "no part is named $part; use tests, sanitizer, kernel or peers" && false ;;
    esac || status=1
done
exit $status
