# What the checks share. Each takes the program to check, which is the release build by default.
# shellcheck shell=bash

program=$(realpath "${1:-$(dirname "$0")/../../target/release/hiprofiler}")
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/../../scripts/common.sh"

[ "$(id -u)" = 0 ] || fail "this needs root"
[ -x "$program" ] || fail "there is no $program: run cargo build --release"
install_conda_packages kubernetes kubernetes-server kubernetes-client etcd kubernetes-helm
PATH=$PATH:$cache/kubernetes/bin
export repository=$PWD
work=$(mktemp -d)
cd "$work" || exit

clean_up() {
    local pid
    # The last first, since an API server does not end without its etcd.
    for pid in $(jobs -p | tac); do
        kill "$pid" 2>/dev/null || true
        wait "$pid" || true
    done
    [ -z "${cgroup:-}" ] || rmdir "$cgroup"
    rm -rf "$work"
}
trap clean_up EXIT

wait_until() {
    for _ in $(seq 600); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.2
    done
    tail -n 20 ./*.log >&2
    fail "gave up waiting for: $*"
}

# Prints what a query gives over the Parquet files under a folder.
ask() {
    python3 -c 'import duckdb, sys; print(*duckdb.sql(sys.argv[2].replace("FILES", f"\"{sys.argv[1]}/**/*.parquet\"")).fetchall()[0])' "$@"
}
