//! A section's stream of records, on its way into perf.data.

use std::io;

use hiprofiler_perf_data::{Composer, Dialect, PerfDataPiece, PieceError, feature};
use hiprofiler_protos::v1::PluginSchema;
use prost::Message;

use crate::WriteError;
use crate::file::TraceFile;

#[derive(Debug, Clone)]
pub struct Stream {
    pub record_name: String,
    /// Otherwise its records are perf.data's own pieces.
    is_stacks: bool,
}

impl Stream {
    pub fn new(schema: &PluginSchema, record_name: &str) -> Self {
        let mut streams = schema.streams.iter().filter(|stream| stream.record_name == record_name);
        Self {
            record_name: record_name.into(),
            is_stacks: streams.any(|it| it.message_type == hiprofiler_stack_format::MESSAGE),
        }
    }

    /// How much longer a record is in perf.data.
    pub fn growth_of(&self, record: &[u8]) -> u64 {
        if self.is_stacks { hiprofiler_stack_format::flat_bytes_of(record) } else { 0 }
    }
}

/// Makes the pieces of one perf.data file, from one trace file or several.
#[derive(Debug)]
pub struct Pieces {
    stream: Stream,
    composer: Composer,
}

enum Fault {
    Piece(PieceError),
    Write(WriteError),
}

impl From<PieceError> for Fault {
    fn from(error: PieceError) -> Self {
        Self::Piece(error)
    }
}

impl Pieces {
    pub fn new(stream: &Stream) -> Self {
        Self { stream: stream.clone(), composer: Composer::new(Dialect::Hiperf) }
    }

    /// Call it before `for_each`. Returns whether perf.data has a place for all that the file's records say.
    pub fn survey(&mut self, file: &TraceFile) -> Result<bool, WriteError> {
        if self.stream.is_stacks {
            let composer = &mut self.composer;
            for_each_record(file, &self.stream, |record| Ok(composer.survey(record)?))?;
        }
        Ok(self.composer.is_lossless())
    }

    pub fn for_each(
        &mut self,
        file: &TraceFile,
        mut take: impl FnMut(PerfDataPiece) -> Result<(), WriteError>,
    ) -> Result<(), WriteError> {
        let mut take = |piece| take(piece).map_err(Fault::Write);
        for_each_record(file, &self.stream, |record| match self.stream.is_stacks {
            true => self.composer.add(record, &mut take),
            false => take(PerfDataPiece::decode(record).map_err(|_| PieceError::Malformed)?),
        })
    }
}

/// The last piece of a section whose trace keeps the records.
pub fn kept_as_records() -> PerfDataPiece {
    PerfDataPiece { features: vec![feature::number(feature::KEPT_AS_RECORDS, 1)], ..PerfDataPiece::default() }
}

fn for_each_record(
    file: &TraceFile,
    stream: &Stream,
    mut take: impl FnMut(&[u8]) -> Result<(), Fault>,
) -> Result<(), WriteError> {
    file.for_each_record(|record, _| match (record.name == stream.record_name).then(|| take(record.data)) {
        None | Some(Ok(())) => Ok(()),
        Some(Err(Fault::Write(error))) => Err(error),
        Some(Err(Fault::Piece(error))) => Err(file.disk.error(io::Error::other(error))),
    })
}
