#!/bin/sh
# Runs the GPU tests under NVIDIA's compute-sanitizer. Further arguments are options for pytest.
set -eu
cd "$(dirname "$0")/.."

case ${1-} in
memcheck)
    # Looking up driver functions at start-up gives API errors that are not faults.
    options="--report-api-errors no"
    ;;
racecheck)
    # Without the limit it can lose track of launches. No other kernel uses shared memory.
    options="--force-synchronization-limit 1
        --kernel-name regex=routing|fill|differentiate|add_strips|add_groups|predict"
    ;;
*)
    echo "Usage: $0 memcheck|racecheck [PYTEST OPTIONS]" >&2
    exit 2
    ;;
esac
export TALLYBOOST_SANITIZING="$1"
shift

# With host backtraces, a dropped matrix stays alive and its test fails.
check() {
    compute-sanitizer --tool "$TALLYBOOST_SANITIZING" $options --show-backtrace device \
        --target-processes all --error-exitcode 1 pytest -m gpu "$@"
}

# These measure the GPU's free memory, so nothing may run beside them.
alone="returns_its or leak"
check "$@" -k "$alone"

# Dask workers can hang in the sanitizer's cuInit if their parent has already used the GPU,
# so each file that starts a cluster gets a process of its own.
files=$(pytest -m gpu tests/cluster --collect-only --verbosity=-1)
for file in $(echo "$files" | sed -n 's/::.*//p' | sort -u); do
    check "$@" "$file"
done

check "$@" -k "not ($alone)" --ignore tests/cluster -n 10 --dist worksteal
