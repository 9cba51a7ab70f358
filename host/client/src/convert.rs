//! Writes a trace again, in either of the two formats.

use std::collections::HashSet;
use std::io::{self, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hiprofiler_htrace::{Clocks, Envelope, Header, SectionKind};
use hiprofiler_protos::record_name;
use hiprofiler_protos::v1::file_piece::{Begin, End, Piece};
use hiprofiler_protos::v1::{ClockSnapshot, Gap, Receipt};
use hiprofiler_reader::convert::ToCompact;
use hiprofiler_reader::{Damage, Record, Visitor};
use hiprofiler_text::for_terminal;
use hiprofiler_writer::{Format, Naming, TraceWriter};
use prost::Message;
use sha2::{Digest, Sha256};

use crate::{messages, output};

const PIECE_BYTES: usize = 1 << 20;
/// What each part of a split capture repeats is among this many records at the start of the first.
const HEAD_RECORDS: usize = 1024;

/// The parts of a split capture become one file.
pub fn convert(from: &Path, to: &Path, format: Format) -> Result<()> {
    let destination = output::destination(&to.canonicalize().unwrap_or_else(|_| to.into()))?.in_format(format);
    let writer = TraceWriter::create(destination, Naming::SingleAtEnd)?;
    let (records, clocks, end_ns, goes_on, heads, parts, damage) = Default::default();
    let to_compact = (format == Format::Hiprof).then(ToCompact::default);
    let mut conversion = Conversion { writer, to_compact, records, clocks, end_ns, goes_on, heads, parts, damage };
    hiprofiler_reader::read(from, &mut conversion, &|_| {})?;
    conversion.finish()
}

struct Conversion {
    writer: TraceWriter,
    to_compact: Option<ToCompact>,
    records: Vec<u8>,
    /// Of the first part, and of the present one.
    clocks: [Clocks; 2],
    /// The boot time at which the present part ended, if it says.
    end_ns: Option<u64>,
    /// Whether the last receipt is not the final one.
    goes_on: bool,
    heads: HashSet<[u8; 32]>,
    /// How many have begun, and how many records the present one has had.
    parts: (usize, usize),
    damage: usize,
}

impl Conversion {
    fn flush(&mut self) -> Result<()> {
        Ok(self.writer.write(&Piece::Records(std::mem::take(&mut self.records).into()))?)
    }

    fn finish(mut self) -> Result<()> {
        if self.parts.0 == 0 {
            self.section(&Header::default())?;
        }
        self.flush()?;
        let duration_ns = self.end_ns.map_or(0, |end_ns| end_ns.saturating_sub(self.clocks[0].boot));
        self.writer.write(&Piece::End(End { duration_ns }))?;
        let failures = self.writer.take_failures();
        ensure!(failures.is_empty(), "{}", for_terminal(&failures.join(". ")));
        self.writer.take_shortfall().map_or(Ok(()), |shortfall| Err(shortfall.into()))
    }
}

impl Visitor for Conversion {
    fn section(&mut self, header: &Header) -> Result<()> {
        if header.kind == SectionKind::Records {
            if self.parts.0 == 0 {
                let Clocks { boot, real, real_coarse, monotonic, monotonic_coarse, monotonic_raw } = header.clocks;
                let clocks =
                    Some(ClockSnapshot { boot, real, real_coarse, monotonic, monotonic_coarse, monotonic_raw });
                self.writer.write(&Piece::Begin(Begin { clocks, ..Begin::default() }))?;
                self.clocks[0] = header.clocks;
            }
            (self.clocks[1], self.parts) = (header.clocks, (self.parts.0 + 1, 0));
            self.ended(header.duration_ns);
        }
        Ok(())
    }

    fn ended(&mut self, duration_ns: u64) {
        self.end_ns = (duration_ns != 0).then(|| self.clocks[1].boot.saturating_add(duration_ns));
    }

    fn parts_ended(&mut self) {
        self.end_ns = self.end_ns.filter(|_| !self.goes_on);
    }

    fn record(&mut self, Record { envelope, frame, .. }: Record<'_>) -> Result<()> {
        if envelope.name == record_name::RECEIPT {
            self.goes_on = Receipt::decode(envelope.data).is_ok_and(|receipt| !receipt.is_final);
        }
        self.parts.1 += 1;
        // A schema has a new stamp in each part.
        let identity =
            || Sha256::digest(if envelope.name == record_name::SCHEMA { envelope.data } else { frame }).into();
        if self.parts.1 <= HEAD_RECORDS && !self.heads.insert(identity()) && self.parts.0 > 1 {
            return Ok(());
        }
        let write = &mut |record: Envelope<'_>| self.records.extend(record.to_frame());
        if !self.to_compact.as_mut().is_some_and(|it| it.convert(&envelope, write)) {
            self.records.extend_from_slice(frame);
        }
        if self.records.len() >= PIECE_BYTES { self.flush() } else { Ok(()) }
    }

    fn payload(&mut self, header: &Header, payload: &mut dyn Read) -> Result<()> {
        let mut spool = || -> io::Result<_> {
            let mut file = tempfile::tempfile()?;
            let payload_size = io::copy(payload, &mut file)?;
            file.rewind().map(|()| (Header { payload_size, ..header.clone() }, file))
        };
        let (header, file) = spool().context("cannot hold a section of the trace: free some space in TMPDIR")?;
        self.writer.add_section(header, file);
        Ok(())
    }

    fn warning(&mut self, text: String) {
        messages::warning(&text);
    }

    fn damage(&mut self, damage: Damage<'_>) {
        self.damage += 1;
        if self.damage <= hiprofiler_reader::limits::DAMAGE_REPORTS {
            messages::warning(&damage.to_string());
        }
        let cause = "the file that this was converted from is damaged or cut short".into();
        let gap = Gap { plugin: record_name::WHOLE_FILE.into(), cause, bytes: damage.skipped, ..Gap::default() };
        self.records
            .extend(Envelope { name: record_name::GAP, data: &gap.encode_to_vec(), ..Envelope::default() }.to_frame());
    }
}
