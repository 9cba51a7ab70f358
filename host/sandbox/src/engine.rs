//! wasmtime's settings, and the timer that interrupts a guest.

use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use sha2::{Digest, Sha256};
use wasmtime::{Config, Engine};

/// CPU time between two ticks of the epoch.
pub const EPOCH_TICK_MS: u32 = 20;
/// Far below the worker's own stack, whose overflow would abort it with no backtrace.
const WASM_STACK_BYTES: usize = 512 << 10;

static ENGINE: OnceLock<Engine> = OnceLock::new();

pub fn engine() -> &'static Engine {
    ENGINE.get_or_init(|| {
        let mut config = Config::new();
        config.epoch_interruption(true).max_wasm_stack(WASM_STACK_BYTES);
        // One file must give the same bytes on every architecture.
        config.cranelift_nan_canonicalization(true).relaxed_simd_deterministic(true);
        // A worker instantiates once, and may not create the memfd that this would need.
        config.memory_init_cow(false);
        Engine::new(&config).expect("these settings are valid on every architecture")
    })
}

/// Differs whenever machine code from one engine would not load in another: by version, settings or processor.
pub fn engine_hash() -> String {
    struct Sha256Hasher(Sha256);
    impl Hasher for Sha256Hasher {
        fn write(&mut self, bytes: &[u8]) {
            self.0.update(bytes);
        }
        fn finish(&self) -> u64 {
            self.0.clone().finalize()[..8].iter().fold(0, |hash, &byte| hash << 8 | u64::from(byte))
        }
    }
    let mut hasher = Sha256Hasher(Sha256::new());
    engine().precompile_compatibility_hash().hash(&mut hasher);
    hex::encode(hasher.finish().to_be_bytes())
}

/// Ticks the epoch as this process uses CPU. Waiting for the daemon, or for a busy machine, thus costs a plugin
/// nothing, and an idle worker never wakes.
pub fn start_epoch_timer() -> std::io::Result<()> {
    extern "C" fn tick(_signal: libc::c_int) {
        if let Some(engine) = ENGINE.get() {
            engine.increment_epoch();
        }
    }
    let period = libc::timeval { tv_sec: 0, tv_usec: (EPOCH_TICK_MS * 1000).cast_signed() as _ };
    let timer = libc::itimerval { it_interval: period, it_value: period };
    // SAFETY: a zeroed `sigaction` is valid, and the pointers live through the calls. The handler does an atomic
    // load and an atomic add, and wasmtime documents `increment_epoch` as signal-safe.
    let failed = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = tick as extern "C" fn(libc::c_int) as usize;
        action.sa_flags = libc::SA_RESTART | libc::SA_ONSTACK;
        let mut signals: libc::sigset_t = std::mem::zeroed();
        libc::sigaddset(&mut signals, libc::SIGPROF);
        libc::sigaction(libc::SIGPROF, &action, std::ptr::null_mut()) != 0
            || libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, std::ptr::null_mut()) != 0
            || libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut()) != 0
    };
    if failed { Err(std::io::Error::last_os_error()) } else { Ok(()) }
}
