//! System calls: their numbers in each kind of program, and what a stop does to a thread that is in one.

use libc::{MSG_WAITALL, MSG_WAITFORONE};

use crate::abi::Abi;

/// The kernel's own codes for a call that is to be made again.
pub const RESTART: [i64; 3] = [-512, -513, RESTART_UNLESS_HANDLED];
pub const RESTART_UNLESS_HANDLED: i64 = -514;
pub const RESTART_BLOCK: i64 = -516;
pub const NO_CALL: i64 = -1;

const UNNOTICED: u8 = 1;
/// It waits for the first of something, so it has done nothing while it sleeps.
const WAIT: u8 = 2;
/// It may sleep with a part of its work done, and then return that part.
const TRANSFER: u8 = 4;
/// No allocator makes it while it holds a lock.
const IDLE: u8 = 8;
/// The kernel resumes it with `restart_syscall`.
const RESUMED: u8 = 16;

macro_rules! calls {
    ($($traits:expr => { $($name:ident $x86_64:tt $aarch64:tt $arm:tt)* })*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[expect(non_camel_case_types, reason = "they are the kernel's names")]
        pub enum Call {
            $($($name,)*)*
            /// A thread may also sleep outside any call, as in a page fault.
            None,
            Other,
        }
        const CALLS: &[(Call, u8, [&[u16]; 3])] = &[$($((Call::$name, $traits, [&$x86_64, &$aarch64, &$arm]),)*)*];
    };
}

// For x86_64, aarch64 and 32-bit Arm. That has two forms of some, and the first is the one that we use.
calls! {
    UNNOTICED | IDLE | RESUMED => {
        nanosleep [35] [101] [162]
        clock_nanosleep [230] [115] [407, 265]
        poll [7] [] [168]
    }
    UNNOTICED | IDLE => {
        restart_syscall [219] [128] [0]
        ppoll [271] [73] [336, 414]
        select [23] [] [142]
        pselect6 [270] [72] [335, 413]
        pause [34] [] [29]
        rt_sigsuspend [130] [133] [179]
        wait4 [61] [260] [114]
    }
    UNNOTICED | RESUMED => {
        futex [202] [98] [240, 422]
    }
    UNNOTICED => {
        futex_waitv [449] [449] [449]
        waitid [247] [95] [280]
        flock [73] [32] [143]
        fcntl [72] [25] [55, 221]
        msgrcv [70] [188] [302]
        msgsnd [69] [189] [301]
        mq_timedreceive [243] [183] [277, 419]
        mq_timedsend [242] [182] [276, 418]
        fork [57] [] [2]
        vfork [58] [] [190]
        clone [56] [220] [120]
        clone3 [435] [435] [435]
        execve [59] [221] [11]
        execveat [322] [281] [387]
        exit [60] [93] [1]
        exit_group [231] [94] [248]
        brk [12] [214] [45]
        mmap [9] [222] [192]
        munmap [11] [215] [91]
        mremap [25] [216] [163]
        mprotect [10] [226] [125]
        madvise [28] [233] [220]
    }
    WAIT | IDLE => {
        epoll_wait [232] [] [252]
        epoll_pwait [281] [22] [346]
        read [0] [63] [3]
        accept [43] [202] [285]
        accept4 [288] [242] [366]
    }
    WAIT => {
        epoll_pwait2 [441] [441] [441]
        rt_sigtimedwait [128] [137] [177, 421]
        semop [65] [193] [298]
        semtimedop [220] [192] [312, 420]
        readv [19] [65] [145]
        open [2] [] [5]
        openat [257] [56] [322]
    }
    TRANSFER => {
        io_getevents [208] [4] [245]
        io_uring_enter [426] [426] [426]
        recvfrom [45] [207] [292, 291]
        recvmsg [47] [212] [297]
        recvmmsg [299] [243] [365, 417]
        connect [42] [203] [283]
        write [1] [64] [4]
        writev [20] [66] [146]
        sendto [44] [206] [290, 289]
        sendmsg [46] [211] [296]
        sendmmsg [307] [269] [374]
        splice [275] [76] [340]
    }
    0 => {
        memfd_create [319] [279] [385]
        close [3] [57] [6]
        rt_sigprocmask [14] [135] [175]
        process_vm_readv [310] [270] [376]
        gettid [186] [178] [224]
        getpid [39] [172] [20]
        prctl [157] [167] [172]
        clock_gettime [228] [113] [403]
    }
}

/// With its arguments.
pub type Request = (Call, [u64; 6]);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// The call goes on, and ends when it would have.
    Unnoticed,
    /// The call is made again, with the whole of its timeout.
    BeginsAgain,
    /// It might fail, or return with a part of its work done. So it is with any call that is not known to be safe.
    Unknown,
}

impl Call {
    pub fn of(abi: Abi, number: i64) -> Self {
        let is_it = |numbers: &&[u16]| numbers.iter().any(|&it| i64::from(it) == number);
        let found = CALLS.iter().find(|(.., numbers)| numbers.get(abi as usize).is_some_and(is_it));
        found.map_or(if number == NO_CALL { Self::None } else { Self::Other }, |&(call, ..)| call)
    }

    /// Only for those that every hooked program has.
    pub fn number(self, abi: Abi) -> u64 {
        CALLS[self as usize].2[abi as usize][0].into()
    }

    fn has(self, traits: u8) -> bool {
        CALLS.get(self as usize).is_some_and(|call| call.1 & traits != 0)
    }

    pub fn effect_of_a_stop(self, arguments: &[u64]) -> Effect {
        let argument = |index: usize| arguments.get(index).map_or(u32::MAX, |&word| word as u32);
        let has_flag = |index, flag: i32| argument(index) & flag as u32 != 0;
        let has_done_nothing = match self {
            _ if self == Self::None || self.has(UNNOTICED) => return Effect::Unnoticed,
            Self::recvfrom => !has_flag(3, MSG_WAITALL),
            Self::recvmsg => !has_flag(2, MSG_WAITALL),
            Self::recvmmsg => !has_flag(3, MSG_WAITALL) && (argument(2) <= 1 || has_flag(3, MSG_WAITFORONE)),
            Self::io_getevents => argument(1) <= 1,
            // One that has submitted something returns how much, without waiting.
            Self::io_uring_enter => argument(1) == 0 && argument(2) <= 1,
            _ => self.has(WAIT),
        };
        if has_done_nothing { Effect::BeginsAgain } else { Effect::Unknown }
    }

    /// Whether it has done nothing when it fails with EINTR.
    pub fn is_repeatable(self) -> bool {
        self.has(WAIT | TRANSFER)
    }

    pub fn is_idle(self) -> bool {
        self.has(IDLE)
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn is_resumed_by_another(self) -> bool {
        self.has(RESUMED)
    }
}
