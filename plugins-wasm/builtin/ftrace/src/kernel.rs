//! The recording of the kernel's events.

use hiprofiler_sdk::ftrace::{self, Progress, Threads, Tracer};
use hiprofiler_sdk::host::count_loss;
use hiprofiler_sdk::{ErrorKind, Result, info, warn};

use crate::encoder::Encoder;
use crate::records::Records;
use crate::settings::{Selection, Settings};
use crate::threads::{FOLLOWED_EVENTS, ThreadTable};

/// Under a lasting overflow, threads are looked up anew only this often.
const BATCHES_BETWEEN_DOUBTS: u32 = 64;

#[derive(Debug)]
pub struct Kernel {
    pub tracer: Tracer,
    pub threads: ThreadTable<Threads>,
    encoder: Encoder,
    discard_at_stop: bool,
    has_unheeded_loss: bool,
    batches_since_doubt: u32,
}

impl Kernel {
    /// Gets ready to start. `None` when this kernel has none of the events.
    pub fn prepare(settings: &Settings, records: &mut Records) -> Result<Option<Self>> {
        let available = ftrace::list_events()?;
        let selection = settings.select(&available);
        let (selected, mut tracer) = (&selection.events, Tracer::open(settings.options)?);
        warn_of_what_is_missing(&selection, &mut tracer);
        if tracer.buffer_kib() < settings.options.buffer_kib {
            let (given, asked) = (tracer.buffer_kib(), settings.options.buffer_kib);
            warn!(
                "each CPU's buffer has {given} KiB and not {asked}, which would take too much of the machine's memory"
            );
        }

        let (mut encoder, mut left_out, mut is_recording) = (Encoder::default(), Vec::new(), false);
        for event in selected {
            match tracer.enable(event) {
                Ok(kind) => {
                    is_recording = true;
                    left_out.extend(
                        encoder.add(kind, true, records).iter().map(|field| format!("{}.{field}", kind.format.name)),
                    );
                }
                Err(error) => warn!("{event} is not recorded: {error}"),
            }
        }
        for event in FOLLOWED_EVENTS.iter().filter(|event| !selected.contains(*event)) {
            // Without them, more threads are looked up.
            if let Ok(kind) = tracer.enable(event) {
                encoder.add(kind, false, records);
            }
        }
        if !left_out.is_empty() {
            info!("upstream's schema has no place for the fields {}", left_out.join(", "));
        }
        Ok(is_recording.then_some(Self {
            threads: ThreadTable::new(tracer.threads(), tracer.threads().living()?),
            tracer,
            encoder,
            discard_at_stop: settings.discard_at_stop,
            has_unheeded_loss: false,
            batches_since_doubt: BATCHES_BETWEEN_DOUBTS,
        }))
    }

    /// Encodes the next batch, and returns whether no other is waiting.
    pub fn read(&mut self, records: &mut Records) -> Result<bool> {
        let progress = self.tracer.fetch()?;
        self.heed_losses(&progress, records);
        if progress.stopped && self.discard_at_stop {
            let mut discarded = 0;
            self.tracer.deliver(true, |_| discarded += 1);
            if discarded > 0 {
                count_loss("discard_cache_data was set", "events", discarded);
            }
        } else {
            self.encode(records, false);
        }
        Ok(progress.caught_up)
    }

    /// Encodes the events that have been fetched. The hot loop: everything that an event needs is inlined here.
    #[inline(never)]
    pub fn encode(&mut self, records: &mut Records, even_the_latest: bool) {
        let Self { tracer, encoder, threads, .. } = self;
        tracer.deliver(
            even_the_latest,
            #[inline(always)]
            |event| encoder.encode(event, threads, records),
        );
    }

    fn heed_losses(&mut self, progress: &Progress, records: &mut Records) {
        progress.overflowed_cpus.iter().for_each(|&cpu| records.note_overflow(cpu));
        self.has_unheeded_loss |= progress.lost_events > 0;
        self.batches_since_doubt = self.batches_since_doubt.saturating_add(1);
        if self.has_unheeded_loss && self.batches_since_doubt >= BATCHES_BETWEEN_DOUBTS {
            self.threads.doubt_all();
            (self.has_unheeded_loss, self.batches_since_doubt) = (false, 0);
        }
    }
}

fn warn_of_what_is_missing(selection: &Selection, tracer: &mut Tracer) {
    let mut lacking = Vec::new();
    for &event in &selection.absent_events {
        // Only by trying does a plugin learn that an event was kept from it.
        let is_whole_name = event.split('/').map(str::is_empty).eq([false, false]);
        match is_whole_name.then(|| tracer.enable(event)) {
            Some(Err(error)) if error.kind == ErrorKind::Denied => warn!("{error}"),
            _ => lacking.push(event),
        }
    }
    for (what, names) in
        [("lacks the events", &lacking), ("has no event of the categories", &selection.empty_categories)]
    {
        if !names.is_empty() {
            warn!("this kernel {what} {}", names.join(", "));
        }
    }
}
