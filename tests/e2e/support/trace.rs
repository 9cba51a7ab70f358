//! A trace, as `hiprofiler dump` shows it.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::process::Command;

use hiprofiler_htrace::{Envelope, Frames, HEADER_SIZE, Header, SectionKind};
use hiprofiler_protos::record_name;
use hiprofiler_protos::v1::{Gap, PluginReceipt, Receipt};
use hiprofiler_reader::{Damage, Record, Visitor};
use prost::Message;
use serde_json::Value;

use super::{CommandExt, Finished};

pub struct Trace {
    pub path: PathBuf,
    pub header: Header,
    pub perf_data: Option<Vec<u8>>,
    /// What the recording command printed, and any command that it launched.
    pub stdout: String,
    pub stderr: String,
    /// As an `.htrace` file has them, whichever it is.
    bytes: Vec<u8>,
    dumped: OnceCell<Vec<Value>>,
}

impl Trace {
    /// Asserts that the file is one whole section of records, and at most a perf.data section, each with the right length, count and digest.
    #[track_caller]
    pub fn open(path: &Path) -> Self {
        let mut trace = Self::so_far(path);
        if let Some(unpacked) = Unpacked::of(path) {
            assert!(unpacked.damage.is_empty() && unpacked.header.clocks.boot != 0, "{:?}", unpacked.damage);
            return trace;
        }
        let trailing = trace.bytes.split_off(HEADER_SIZE + trace.header.payload_size as usize);
        trace.perf_data = (!trailing.is_empty()).then(|| {
            let header = Header::parse(&trailing).unwrap();
            assert_eq!(header.kind, SectionKind::PerfData);
            check_payload(&header, &trailing[HEADER_SIZE..]);
            trailing[HEADER_SIZE..].to_vec()
        });
        let (header, payload) = (&trace.header, &trace.bytes[HEADER_SIZE..]);
        let mut frames = Frames::new(payload);
        assert_eq!(header.segments as usize, 2 * frames.by_ref().count());
        assert!(frames.rest().is_empty() && header.clocks.boot != 0);
        check_payload(header, payload);
        trace
    }

    /// The whole records of a file that is being written, or whose writer was killed.
    pub fn so_far(path: &Path) -> Self {
        let bytes = read(path);
        let header = Header::parse(&bytes).unwrap();
        let (stdout, stderr) = (String::new(), String::new());
        Self { path: path.into(), header, perf_data: None, stdout, stderr, bytes, dumped: OnceCell::new() }
    }

    pub fn with_output(self, finished: Finished) -> Self {
        Self { stdout: finished.stdout, stderr: finished.stderr, ..self }
    }

    /// Works on a file that is being written, or is not there yet.
    pub fn count_records(path: &Path, name: &str) -> usize {
        let bytes = read(path);
        let records = Frames::new(bytes.get(HEADER_SIZE..).unwrap_or_default()).filter_map(Envelope::parse);
        records.filter(|record| record.name == name).count()
    }

    /// Every record, undecoded. For traces too large to dump.
    pub fn envelopes(&self) -> impl Iterator<Item = Envelope<'_>> {
        Frames::new(&self.bytes[HEADER_SIZE..]).map(|body| Envelope::parse(body).unwrap())
    }

    /// The decoded `data` of each record with this name.
    pub fn records(&self, name: &str) -> Vec<&Value> {
        let dumped = self.dumped.get_or_init(|| {
            let dump = Command::new(env!("CARGO_BIN_EXE_hiprofiler")).arg("dump").arg(&self.path).run().ok();
            dump.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
        });
        dumped.iter().filter(|record| record["name"] == name).map(|record| &record["data"]).collect()
    }

    pub fn gaps(&self) -> Vec<Gap> {
        self.envelopes()
            .filter(|record| record.name == record_name::GAP)
            .map(|gap| Gap::decode(gap.data).unwrap())
            .collect()
    }

    /// The last receipt.
    pub fn receipt(&self) -> Receipt {
        let last = self.envelopes().filter(|record| record.name == record_name::RECEIPT).last();
        Receipt::decode(last.expect("the trace has no receipt").data).unwrap()
    }

    /// One plugin's part of the last receipt.
    #[track_caller]
    pub fn plugin(&self, name: &str) -> PluginReceipt {
        self.receipt().plugins.into_iter().find(|plugin| plugin.plugin == name).expect("the plugin has no receipt")
    }
}

#[track_caller]
fn check_payload(header: &Header, payload: &[u8]) {
    assert_eq!(header.payload_size, payload.len() as u64);
    let digest: String = header.digest.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(digest, hiprofiler_manifest::digest(payload));
}

fn read(path: &Path) -> Vec<u8> {
    let unpacked = Unpacked::of(path).map(|it| [&it.header.to_bytes()[..], &it.records].concat());
    unpacked.unwrap_or_else(|| std::fs::read(path).unwrap_or_default())
}

#[derive(Default)]
struct Unpacked {
    header: Header,
    records: Vec<u8>,
    damage: Vec<String>,
}

impl Unpacked {
    fn of(path: &Path) -> Option<Self> {
        let (mut unpacked, is_ours) = (Self::default(), path.extension()? == "hiprof");
        is_ours.then(|| hiprofiler_reader::read(path, &mut unpacked, &|_| {}).ok())?.map(|()| unpacked)
    }
}

impl Visitor for Unpacked {
    fn section(&mut self, header: &Header) -> anyhow::Result<()> {
        self.header = header.clone();
        Ok(())
    }

    fn ended(&mut self, duration_ns: u64) {
        self.header.duration_ns = duration_ns;
    }

    fn record(&mut self, record: Record<'_>) -> anyhow::Result<()> {
        self.records.extend(record.frame);
        Ok(())
    }

    fn damage(&mut self, damage: Damage<'_>) {
        self.damage.push(damage.to_string());
    }
}
