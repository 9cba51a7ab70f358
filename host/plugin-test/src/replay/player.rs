//! Serves a plugin from one recorded call, and compares what it does with what the recorded plugin did.

use std::collections::VecDeque;
use std::io;

use hiprofiler_protos::v1;
use hiprofiler_sandbox::{Failure, Host, Violation, Worker};
use hiprofiler_seam::{Call, Log, Loss, Reply, Request, Write};

use super::difference;
use super::take::{Exchange, Take};
use crate::transcript::{Record, Scribe};

const MAX_LOSS_CAUSES: usize = 64;

pub struct Player<'a> {
    pub scribe: Scribe<'a>,
    pub calls: u64,
    /// Which call this is, as messages say it.
    place: String,
    exchanges: VecDeque<Exchange>,
    records: VecDeque<Record>,
    pub losses: Vec<v1::Loss>,
    pub first_difference: Option<String>,
    pub output_error: Option<io::Error>,
}

impl<'a> Player<'a> {
    pub fn new(scribe: Scribe<'a>) -> Self {
        let (place, exchanges, records, losses) = Default::default();
        Self { scribe, calls: 0, place, exchanges, records, losses, first_difference: None, output_error: None }
    }

    pub fn play(&mut self, worker: &mut Worker, take: Take) -> Result<(), Failure> {
        let callback = match take.call {
            Call::Start => "start",
            Call::Report { .. } => "report",
            Call::Checkpoint => "checkpoint",
            Call::Stop => "stop",
            Call::Attach => "attach",
            Call::Unwind => "unwind",
            Call::Detach => "detach",
            _ => "initialisation",
        };
        self.place = format!("in call {} ({callback})", self.calls);
        self.calls += 1;
        (self.exchanges, self.records) = (take.exchanges, take.records);
        worker.call(take.call, &take.bulk, self)?;

        if let Some(unasked) = self.exchanges.pop_front() {
            return Err(self.divergence(&difference::of_requests(Some(&unasked.request), None)).into());
        }
        self.compare(None);
        match take.failure {
            Some(failure) => {
                Err(self.divergence(&format!("it returned, where the recorded plugin failed: {failure}")).into())
            }
            None if !take.returned => {
                Err(self.divergence("it returned, where the host stopped the recorded plugin").into())
            }
            None => Ok(()),
        }
    }

    fn divergence(&self, how: &str) -> String {
        format!("it diverged from the cassette {}: {how}", self.place)
    }

    fn compare(&mut self, now: Option<&Record>) {
        let recorded = self.records.pop_front();
        if self.first_difference.is_none() && recorded.as_ref() != now {
            let how = difference::of_records(recorded.as_ref(), now, &self.scribe);
            self.first_difference = Some(format!("{}: {how}", self.place));
        }
    }

    fn note(&mut self, written: io::Result<()>) {
        self.output_error = self.output_error.take().or(written.err());
    }
}

impl Host for Player<'_> {
    fn request(&mut self, request: Request) -> Result<Reply, Violation> {
        match self.exchanges.pop_front() {
            Some(recorded) if recorded.request == request => recorded.answer,
            recorded => {
                let recorded = recorded.map(|exchange| exchange.request);
                Err(Violation(self.divergence(&difference::of_requests(recorded.as_ref(), Some(&request)))))
            }
        }
    }

    fn begin_record(&mut self, _write: Write, _size: usize) -> Result<Vec<u8>, Violation> {
        if self.output_error.is_some() { Err(Violation("its records cannot be shown".into())) } else { Ok(Vec::new()) }
    }

    fn end_record(&mut self, write: Write, buffer: Vec<u8>) {
        let record = Record { write, data: buffer.into() };
        self.compare(Some(&record));
        let written = self.scribe.record(&record);
        self.note(written);
    }

    fn log(&mut self, line: Log) {
        let written = self.scribe.log(line.level, &line.text);
        self.note(written);
    }

    fn loss(&mut self, Loss { cause, unit, count }: Loss) {
        let is_full = self.losses.len() >= MAX_LOSS_CAUSES;
        let (cause, unit) = if is_full { ("other causes".into(), "items".into()) } else { (cause, unit) };
        match self.losses.iter_mut().find(|known| known.cause == cause && known.unit == unit) {
            Some(known) => known.count = known.count.saturating_add(count),
            None => self.losses.push(v1::Loss { cause, unit, count }),
        }
    }
}
