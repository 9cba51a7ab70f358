//! A traced thread that has stopped waits for its tracer, so a daemon that is stopped would hold it for ever. Nothing in
//! the daemon can run then, but the kernel can: a timer of ours sends SIGCONT.

use std::sync::Once;

/// Two, since a stop discards a pending SIGCONT, and its timer is then not started again.
const PERIODS_MS: [libc::c_long; 2] = [500, 730];

/// While it lives, the daemon cannot stay stopped for longer than a second. The signals go to the thread that made it.
pub struct Alarm(Vec<libc::timer_t>);

impl Alarm {
    pub fn set() -> Self {
        static HANDLER: Once = Once::new();
        // A timer whose signal is ignored does not repeat.
        extern "C" fn do_nothing(_: i32) {}
        // SAFETY: zeros are a valid `sigaction`, and the handler does nothing.
        HANDLER.call_once(|| unsafe {
            let handler = do_nothing as extern "C" fn(i32) as usize;
            let action = libc::sigaction { sa_sigaction: handler, sa_flags: libc::SA_RESTART, ..std::mem::zeroed() };
            libc::sigaction(libc::SIGCONT, &action, std::ptr::null_mut());
        });
        Self(PERIODS_MS.into_iter().filter_map(start_timer).collect())
    }
}

fn start_timer(period_ms: libc::c_long) -> Option<libc::timer_t> {
    let period = libc::timespec { tv_sec: 0, tv_nsec: period_ms * 1_000_000 };
    // SAFETY: zeros are valid for both types, and every pointer is to a live local.
    unsafe {
        let (mut event, mut timer): (libc::sigevent, libc::timer_t) = std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGCONT);
        event.sigev_notify_thread_id = rustix::thread::gettid().as_raw_nonzero().get();
        (libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) == 0).then(|| {
            libc::timer_settime(
                timer,
                0,
                &libc::itimerspec { it_interval: period, it_value: period },
                std::ptr::null_mut(),
            );
            timer
        })
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        for &timer in &self.0 {
            // SAFETY: `timer_create` gave it, and it is deleted once.
            unsafe { libc::timer_delete(timer) };
        }
    }
}
