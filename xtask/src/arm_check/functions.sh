# What the checks' scripts have in common. A script that fails takes its background processes with it.
export RUST_BACKTRACE=1
trap 'status=$?; [ $status = 0 ] || { jobs -p >/tmp/jobs; kill -9 $(cat /tmp/jobs) 2>/dev/null; }; exit $status' EXIT

# await PID COMMAND...: waits until the command succeeds, for as long as the process lives.
await() {
    watched=$1; shift
    until "$@" 2>/dev/null; do
        grep -qs '^State:.[^Z]' "/proc/$watched/status" || { "$@" || { echo "never true: $*"; return 1; }; }
        sleep 0.1
    done
}

# record NAME ARGUMENTS...: a whole capture, into the shared folder.
record() {
    trace=$1; shift
    hiprofiler record -o "/share/$trace.htrace" "$@"
}

# begin NAME ARGUMENTS...: starts a capture, and returns once it is armed. `finish` waits for it, and `stop` ends it.
begin() {
    trace=$1; shift
    rm -f capture.log
    hiprofiler record -o "/share/$trace.htrace" "$@" 2>capture.log &
    capture=$!
    await $capture grep -q 'Recording as session' capture.log || { cat capture.log; return 1; }
}
finish() { wait $capture || { cat capture.log; return 1; }; }
stop() { kill -TERM $capture; finish; }

# hazard PROGRAM NAME [ARGUMENT]: starts a workload that runs until `ends_well` tells it to end.
hazard() {
    rm -f stop hazard.log
    "$1" "$2" /tmp/stop $3 >hazard.log 2>&1 &
    target=$!
    await $target grep -q ready hazard.log
}
ends_well() {
    touch stop
    wait $target && [ "$(cat hazard.log)" = "$(printf 'ready\ndone')" ] || { echo "the target ended with $?"; cat hazard.log; return 1; }
}

# held PROGRAM ARGUMENTS...: starts churn, and stops it in its first sleep.
held() {
    "$@" 5 &
    target=$!
    await $target grep -qE '^(35|230|101|115|162|265|407) ' /proc/$target/syscall
    kill -STOP $target
}
