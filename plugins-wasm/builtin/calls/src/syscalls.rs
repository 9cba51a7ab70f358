//! System calls, and the stretches in which a thread is busy between two waits for work.

use std::collections::BTreeMap;

use hiprofiler_sdk::perf::{Descriptor, Entry, Happening, Moment, Probe, Sampler, Shape};
use hiprofiler_sdk::probing::{Hit, Value};
use hiprofiler_sdk::{ProbeError, host};

use crate::count_loss;
use crate::files::{File, Files};
use crate::log::{Call, Kind, Log, Name, Span};

/// An event loop waits for work in these.
const POLLS: &str = "epoll_wait epoll_pwait epoll_pwait2 poll ppoll select pselect6 io_uring_enter io_getevents";
/// A thread that has no such loop waits for work when one of these sleeps.
const WAITS: &str = "accept accept4 read readv recvfrom recvmsg recvmmsg futex futex_waitv nanosleep clock_nanosleep \
    pause rt_sigsuspend rt_sigtimedwait wait4 waitid msgrcv mq_timedreceive";
/// These have a descriptor first.
const OF_FILES: &str = "read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 fsync fdatasync \
    sync_file_range syncfs fallocate ftruncate flock fcntl ioctl fstat fstatfs getdents64 lseek readahead fadvise64 \
    sendfile splice copy_file_range accept accept4 connect sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg shutdown";
/// These return one.
const OPENING: &str = "open openat openat2 creat";
/// Those that take none, one and two. The other registers hold whatever they held before.
const BY_ARGUMENTS: [&str; 3] = [
    "fork vfork pause sync sched_yield restart_syscall rt_sigreturn getpid getppid gettid getuid geteuid getgid getegid \
    getpgrp setsid munlockall inotify_init vhangup",
    "close fsync fdatasync syncfs brk exit exit_group unlink rmdir chdir fchdir chroot dup pipe umask uname sysinfo times \
    time alarm epoll_create epoll_create1 eventfd inotify_init1 set_tid_address setuid setgid setfsuid setfsgid getpgid \
    getsid unshare mlockall personality shmdt io_destroy timer_delete timer_getoverrun sched_getscheduler swapoff acct \
    sched_get_priority_max sched_get_priority_min userfaultfd mq_unlink adjtimex iopl pkey_free memfd_secret",
    "munmap stat fstat lstat statfs fstatfs access creat mkdir rename link symlink chmod fchmod truncate ftruncate flock \
    kill tkill listen shutdown dup2 pipe2 nanosleep getcwd mlock munlock clone3 arch_prctl set_robust_list sigaltstack \
    rt_sigsuspend rt_sigpending clock_gettime clock_getres clock_settime clock_adjtime gettimeofday settimeofday \
    getrusage getrlimit setrlimit getpriority getitimer getgroups setgroups setpgid setreuid setregid setns umount2 \
    eventfd2 memfd_create timerfd_create timerfd_gettime timer_gettime pidfd_open io_setup io_uring_setup capget capset \
    utime utimes swapon msgget inotify_rm_watch sched_getparam sched_setparam sethostname pivot_root removexattr",
];
const MOST_SAMPLES: usize = 64;
const LOWEST_ERROR: i64 = -4095;

pub fn probes() -> [Probe; 2] {
    ["enter", "exit"].map(|end| Probe { arguments: true, ..Probe::new(format!("tracepoint:raw_syscalls:sys_{end}")) })
}

#[derive(Debug, Clone, Copy)]
struct Sort {
    name: Name,
    text: &'static str,
    is_poll: bool,
    may_wait: bool,
    has_file: bool,
    arguments: usize,
}

struct Open {
    pid: u32,
    number: i64,
    sort: Sort,
    start_ns: u64,
    arguments: [u64; 3],
    file: Option<File>,
    has_slept: bool,
}

#[derive(Default)]
struct Thread {
    open: Option<Open>,
    /// When it last got work.
    busy_since_ns: Option<u64>,
    has_polled: bool,
    /// The times of some of its samples since then, with the last.
    samples: Vec<u64>,
}

pub struct Syscalls {
    first_probe: u32,
    is_x86: bool,
    has_narrow_kernel: bool,
    /// By whether the process has 32 bits, and the number.
    sorts: BTreeMap<(bool, i64), Sort>,
    /// By pid, whether all its code is in the first 4 GiB. A 64-bit program's vDSO never is.
    is_narrow: BTreeMap<u32, bool>,
    threads: BTreeMap<u32, Thread>,
    files: Files,
}

impl Syscalls {
    pub fn new(first_probe: u32) -> Self {
        let (sorts, is_narrow, threads, files) = Default::default();
        let machine = host::get_context().architecture;
        let (is_x86, has_narrow_kernel) = (machine == "x86_64", machine.starts_with("arm"));
        Self { first_probe, is_x86, has_narrow_kernel, sorts, is_narrow, threads, files }
    }

    /// Returns whether it was a hit of these probes.
    pub fn follow(&mut self, entry: &Entry, hit: Option<Hit<'_>>, log: &mut Log) -> bool {
        let &Entry { pid, tid, time_ns, .. } = entry;
        // After the common fields come the call's number, and its arguments or its result.
        let words = |hit: Hit<'_>| {
            std::array::from_fn(|at| match self.has_narrow_kernel {
                true => {
                    hit.raw.as_chunks().0.get(2 + at).map_or(0, |it| i64::from(i32::from_le_bytes(*it)).cast_unsigned())
                }
                false => hit.raw.as_chunks().0.get(1 + at).map_or(0, |it| u64::from_le_bytes(*it)),
            })
        };
        match (&entry.what, hit) {
            (_, Some(hit)) if hit.probed.probe == self.first_probe => self.enter(entry, words(hit), log),
            (_, Some(hit)) if hit.probed.probe == self.first_probe + 1 => self.exit(entry, words(hit), log),
            (_, Some(_)) => return false,
            (Happening::Sampled(_), None) => self.threads.entry(tid).or_default().note_sample(time_ns),
            (Happening::SwitchedOut(false), _) => {
                self.threads
                    .get_mut(&tid)
                    .into_iter()
                    .flat_map(|it| &mut it.open)
                    .for_each(|open| open.has_slept = true);
            }
            (Happening::Mapped(mapping), _) => *self.is_narrow.entry(pid).or_insert(true) &= mapping.end >> 32 == 0,
            (Happening::Forked(parent), _) if parent.pid != pid => {
                self.is_narrow.insert(pid, self.is_narrow.get(&parent.pid) == Some(&true));
            }
            (Happening::Executed(_), _) => {
                self.is_narrow.remove(&pid);
                self.files.note_closed(pid, 0..=u32::MAX, time_ns);
            }
            (Happening::Exited(_), _) => {
                self.threads.remove(&tid);
                self.is_narrow.extract_if(pid..=pid, |_, is_narrow| pid == tid && !*is_narrow).for_each(drop);
            }
            _ => {}
        }
        hit.is_some()
    }

    fn sort(&mut self, pid: u32, number: i64, log: &mut Log) -> Sort {
        let is_narrow = self.is_narrow.get(&pid) == Some(&true);
        *self.sorts.entry((is_narrow, number.clamp(-1, 4096))).or_insert_with_key(|&(_, number)| {
            let name_of = match (self.is_x86, is_narrow) {
                (true, false) => syscall_numbers::x86_64::sys_call_name,
                (true, true) => syscall_numbers::x86::sys_call_name,
                (false, false) => syscall_numbers::aarch64::sys_call_name,
                (false, true) => syscall_numbers::arm::sys_call_name,
            };
            let text = name_of(number as _).unwrap_or_default();
            let name =
                log.name(Kind::Syscall, &if text.is_empty() { format!("syscall {number}") } else { text.into() });
            Sort {
                name,
                text,
                is_poll: is_among(POLLS, text),
                may_wait: is_among(WAITS, text),
                has_file: is_among(OF_FILES, text),
                arguments: BY_ARGUMENTS.iter().position(|list| is_among(list, text)).unwrap_or(BY_ARGUMENTS.len()),
            }
        })
    }

    fn enter(&mut self, &Entry { pid, tid, time_ns, .. }: &Entry, [number, arguments @ ..]: [u64; 4], log: &mut Log) {
        let (sort, [first, second, _]) = (self.sort(pid, number.cast_signed(), log), arguments.map(|it| it as u32));
        match sort.text {
            "close" => self.files.note_closed(pid, first..=first, time_ns),
            "close_range" => self.files.note_closed(pid, first..=second, time_ns),
            "dup2" | "dup3" => self.files.note_closed(pid, second..=second, time_ns),
            "exit" | "exit_group" => {
                _ = log.count(Span { name: sort.name, pid, tid, start_ns: time_ns, end_ns: time_ns })
            }
            _ => {}
        }
        let file = sort.has_file.then_some(File { descriptor: Descriptor { pid, number: first }, path: None });
        let open =
            Open { pid, number: number.cast_signed(), sort, start_ns: time_ns, arguments, file, has_slept: false };
        self.threads.entry(tid).or_default().open = Some(open);
    }

    fn exit(&mut self, &Entry { pid, tid, time_ns, .. }: &Entry, [number, result, ..]: [u64; 4], log: &mut Log) {
        let (Some(thread), result) = (self.threads.get_mut(&tid), result.cast_signed()) else { return };
        // A return from a signal handler has the number -1.
        let Some(open) = thread.open.take().filter(|open| [open.number, -1].contains(&number.cast_signed())) else {
            return;
        };
        let (&Open { sort, start_ns, .. }, has_failed) = (&open, (LOWEST_ERROR..0).contains(&result));
        let span = Span { name: sort.name, pid, tid, start_ns, end_ns: time_ns };
        let (is_kept, tally) = log.count(span);
        tally.failures += u64::from(has_failed);
        thread.has_polled |= sort.is_poll;
        let is_wait = sort.is_poll || (sort.may_wait && open.has_slept && !thread.has_polled);
        if is_kept {
            let arguments = format!("{}result={}", open.arguments_as_text(), shown(result.cast_unsigned()));
            // Thousands of idle threads may each wait a thousand times a second, always in the same place.
            let samples = if sort.is_poll && !log.is_longest(span) { Vec::new() } else { thread.samples_in(span) };
            let opened = (is_among(OPENING, sort.text) && !has_failed)
                .then_some(File { descriptor: Descriptor { pid, number: result as u32 }, path: None });
            match open.file.or(opened) {
                Some(file) => self.files.add(Call { span, arguments, samples }, file),
                None => log.keep(Call { span, arguments, samples }),
            }
        }
        if is_wait {
            if let Some(since_ns) = thread.busy_since_ns.replace(time_ns) {
                let text = log.threads.get(pid, tid).thread.name.clone();
                let span = Span { name: log.name(Kind::Busy, &text), pid, tid, start_ns: since_ns, end_ns: start_ns };
                if log.count(span).0 {
                    log.keep(Call { span, arguments: String::new(), samples: thread.samples_in(span) });
                }
            }
            thread.samples.clear();
        }
    }

    /// After each batch. `seen_ns` is the time of its last entry.
    pub fn settle(&mut self, sampler: &Sampler, seen_ns: Option<u64>, log: &mut Log) -> Result<(), ProbeError> {
        let slow_before_ns = seen_ns.map_or(u64::MAX, |seen_ns| seen_ns.saturating_sub(log.slow_ns()));
        let under_way = self.threads.values_mut().filter_map(|thread| thread.open.as_mut());
        let files = under_way.filter(|open| open.start_ns <= slow_before_ns).filter_map(|open| open.file.as_mut());
        self.files.settle(files, sampler, seen_ns, log)
    }

    /// In a process that hangs, these are the answer. Each gets a name of its own, since its time is only a part.
    pub fn keep_unfinished(&mut self, log: &mut Log) {
        let end_ns = host::now().boot;
        for (&tid, thread) in &mut self.threads {
            let Some(open) = thread.open.take().filter(|open| !open.sort.text.starts_with("exit")) else { continue };
            let name = log.name(Kind::Syscall, &format!("{}, until the end", open.sort.text));
            let span = Span { name, pid: open.pid, tid, start_ns: open.start_ns, end_ns };
            if log.count(span).0 {
                let call = Call {
                    span,
                    arguments: open.arguments_as_text().trim_end().into(),
                    samples: thread.samples_in(span),
                };
                match open.file {
                    Some(file) => self.files.add(call, file),
                    None => log.keep(call),
                }
            }
        }
    }

    pub fn give_up_waiting(&mut self, log: &mut Log) {
        self.files.give_up_waiting(log);
    }

    pub fn forget(&mut self, cause: &str) {
        self.files.forget_paths();
        self.threads.values_mut().for_each(|thread| thread.busy_since_ns = None);
        count_loss(cause, self.threads.values_mut().filter_map(|thread| thread.open.take()).count());
    }
}

impl Open {
    /// Each with a space after it.
    fn arguments_as_text(&self) -> String {
        let argument = |(at, &word): (usize, &u64)| match at {
            0 if self.sort.has_file => format!("fd={} ", word as i32),
            _ => format!("arg{at}={} ", shown(word)),
        };
        self.arguments[..self.sort.arguments].iter().enumerate().map(argument).collect()
    }
}

fn shown(word: u64) -> String {
    Value::of(word, Shape::Unknown).map(|it| it.to_string()).unwrap_or_default()
}

impl Thread {
    fn note_sample(&mut self, time_ns: u64) {
        if self.samples.len() == MOST_SAMPLES {
            self.samples = self.samples.iter().copied().skip(1).step_by(2).collect();
        }
        self.samples.push(time_ns);
    }

    /// The one that holds in its middle, and then its last, which the probe keeps for longer.
    fn samples_in(&self, Span { tid, start_ns, end_ns, .. }: Span) -> Vec<Moment> {
        let inside = || self.samples.iter().copied().filter(|time_ns| (start_ns..=end_ns).contains(time_ns));
        let middle = inside().rfind(|&time_ns| time_ns <= start_ns.midpoint(end_ns)).or(inside().next());
        middle.into_iter().chain(inside().next_back()).map(|time_ns| Moment { tid, time_ns }).collect()
    }
}

fn is_among(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|listed| listed == name)
}
