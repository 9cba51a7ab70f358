//! What a worker that a plugin has taken over could send to the daemon.
//!
//! Requests for files reach the real probe, under a grant for this process alone. Other requests are only decoded,
//! since serving them would trace and hook whatever the input names.

use std::io::Write as _;
use std::net::Shutdown;
use std::sync::LazyLock;
use std::time::Duration;

use hiprofiler_access::Access;
use hiprofiler_contract::{files, ftrace, heap, markers, perf, recorder};
use hiprofiler_files::FileProbe;
use hiprofiler_manifest::Capabilities;
use hiprofiler_seam::*;
use prost::Message;

use crate::Target;

/// A call ends without waiting, nothing is served after a violation, and no path leads outside the grant.
pub const TARGET: Target = Target { check, seeds };

/// So that the frames, and the replies that nobody reads, fit in the socket.
const MOST_BYTES: usize = 32 << 10;
const MOST_REQUESTS: usize = 32;
/// Stands for this process's id in a path.
const OWN_PID: &str = "$";
const SECRETS: [&str; 9] = ["environ", "mem", "kcore", "kallsyms", "pagemap", "root", "cwd", "exe", "fd"];

static ACCESS: LazyLock<Access> = LazyLock::new(|| {
    let grant =
        format!("files = ['/proc/**', '/sys/devices/system/cpu/**']\nprocesses = ['pid:{}']", std::process::id());
    Access { granted: Capabilities::from_toml(&grant).unwrap(), guest: None }
});

#[derive(Message)]
struct Input {
    #[prost(message, repeated, tag = "1")]
    frames: Vec<Frame>,
}

#[derive(Message)]
struct Frame {
    #[prost(bytes = "vec", tag = "1")]
    message: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    bulk: Vec<u8>,
    /// Added to the two true sizes, as the halves of one word.
    #[prost(uint64, tag = "3")]
    lie: u64,
}

#[derive(Default)]
struct Daemon {
    files: Option<FileProbe>,
    requests: usize,
    has_refused: bool,
    record_size: Option<usize>,
}

impl Daemon {
    fn serve_path(&mut self, path: &str, is_folder: bool) {
        let (pid, probe) = (std::process::id().to_string(), &mut self.files);
        let probe = probe.get_or_insert_with(|| FileProbe::new(ACCESS.clone()).unwrap());
        let path = path.replace(OWN_PID, &pid);
        if if is_folder { probe.list(&path).is_err() } else { probe.read(&path).is_err() } {
            return;
        }
        let names: Vec<_> = path.split('/').collect();
        assert!(!names.iter().any(|name| SECRETS.contains(name) || ["..", "self"].contains(name)), "{path}");
        match names[..] {
            ["", "proc", process, ..] if process.parse::<u32>().is_ok() => assert_eq!(process, pid),
            ["", "proc", ..] => {}
            _ => assert!(path.starts_with("/sys/devices/system/cpu") || "/sys/devices/system".starts_with(&path)),
        }
    }
}

impl Host for Daemon {
    fn request(&mut self, request: Request) -> Result<Reply, Violation> {
        assert!(!self.has_refused);
        self.requests += 1;
        match request {
            Request::Files(files::Request::Read { paths }) => {
                paths.iter().take(4).for_each(|path| self.serve_path(path, false));
            }
            Request::Files(files::Request::ListFolder { path }) => self.serve_path(&path, true),
            Request::Recorder(_) => self.has_refused = true,
            _ => {}
        }
        self.has_refused |= self.requests == MOST_REQUESTS;
        if self.has_refused {
            return Err(Violation("refused".into()));
        }
        Ok(Reply::new(&1, vec![1]))
    }

    fn begin_record(&mut self, _: Write, size: usize) -> Result<Vec<u8>, Violation> {
        assert!(size <= MAX_RECORD_BYTES && self.record_size.replace(size).is_none());
        Ok(b"envelope".into())
    }

    fn end_record(&mut self, _: Write, buffer: Vec<u8>) {
        assert!(!self.has_refused);
        assert_eq!(buffer.strip_prefix(b"envelope").map(<[u8]>::len), self.record_size.take());
    }

    fn log(&mut self, _: Log) {
        assert!(!self.has_refused);
    }

    fn loss(&mut self, _: Loss) {
        assert!(!self.has_refused);
    }
}

fn check(bytes: &[u8]) {
    let Ok(Input { frames }) = Input::decode(bytes) else { return };
    let on_the_wire = |Frame { message, bulk, lie }: Frame| {
        let sizes = (message.len() as u64 | (bulk.len() as u64) << 32).wrapping_add(lie);
        [&sizes.to_le_bytes()[..], &message, &bulk].concat()
    };
    let (channel, mut worker) = Channel::pair().unwrap();
    worker.write_all(&frames.into_iter().flat_map(on_the_wire).take(MOST_BYTES).collect::<Vec<_>>()).unwrap();
    worker.shutdown(Shutdown::Write).unwrap();

    let (mut daemon, report) = (Daemon::default(), Call::Report { woken_by_probe: false });
    match Conversation::new(channel, Duration::from_secs(600)).call(report, &[], Some(&mut daemon)) {
        Ok((done, bulk)) => assert!(bulk.is_empty() && (!daemon.has_refused || done.failure.unwrap() == "refused")),
        Err(broken) => assert!(!matches!(broken, Broken::Channel(ChannelError::TimedOut | ChannelError::Io(_)))),
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let frame =
        |said: FromWorker, bulk: &[u8]| Frame { message: hiprofiler_channel::encode(&said), bulk: bulk.into(), lie: 0 };
    let ask = FromWorker::Request;
    let read = |path: &str| ask(Request::Files(files::Request::Read { paths: vec![path.into()] }));
    let openings = [
        read("/proc/$/status"),
        read("/proc/$/task/$/stat"),
        read("/proc/$/environ"),
        read("/proc/$/root/proc/uptime"),
        read("/sys/devices/system/cpu/online"),
        ask(Request::Files(files::Request::ListFolder { path: "/proc/$/task".into() })),
        ask(Request::Recorder(recorder::Request::RequestSnapshot { reason: "why".into() })),
        ask(Request::Ftrace(ftrace::Request::TracerEnable { handle: 1, event: "a/b".into() })),
        ask(Request::Perf(perf::Request::SamplerOpen { options: Default::default() })),
        ask(Request::Heap(heap::Request::ReaderOpen { options: Default::default() })),
        ask(Request::Markers(markers::Request::ReaderOpen { options: Default::default() })),
        FromWorker::Log(Log { level: 2, text: "text".into() }),
        FromWorker::Loss(Loss { cause: "cause".into(), unit: "events".into(), count: 3 }),
    ];
    let seed = |opening| {
        let write = frame(FromWorker::Write(Write { stream: 1, preamble: true }), b"record");
        Input { frames: vec![frame(opening, &[]), write, frame(FromWorker::Done(Done::default()), &[])] }
            .encode_to_vec()
    };
    openings.map(seed).into()
}
