//! Reads one capture's records.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, anyhow, bail};
use hiprofiler_access::clock::boot_ns;
use hiprofiler_client::messages;
use hiprofiler_htrace::Frames;
use hiprofiler_import::LiveReader;
use hiprofiler_protos::record_name;
use hiprofiler_protos::v1::log_line::Level;
use hiprofiler_protos::v1::{Gap, PluginSchema, Receipt};
use hiprofiler_stack_format::Stacks;
use prost::Message;

use super::jobs::{Job, Role};
use super::stream::Stream;
use crate::agent::Shared;
use crate::metrics::own;
use crate::periods::Periods;

/// A plugin's memory never shrinks, so the sampler is started anew when the stacks of dead processes have grown it.
const MOST_SAMPLER_BYTES: u64 = 12 << 20;

pub struct Feed {
    name: String,
    role: Role,
    plugin: String,
    /// By the name of their records. Those of the stack model have no reader.
    streams: HashMap<String, (Option<LiveReader>, Stream)>,
    /// What the receipts have said so far: losses by their unit and cause, how many lines of the log, and warnings.
    losses: HashMap<(String, String), u64>,
    logged: usize,
    warned: HashSet<String>,
    pub has_grown: bool,
    /// Since when it has not been recording.
    pub stopped_ns: Option<u64>,
}

impl Feed {
    pub fn new(job: &Job) -> Self {
        let (plugin, streams, losses, logged, warned, has_grown, stopped_ns) = Default::default();
        Self {
            name: job.name.clone(),
            role: job.role.clone(),
            plugin,
            streams,
            losses,
            logged,
            warned,
            has_grown,
            stopped_ns,
        }
    }

    pub fn begin(&mut self, shared: &Shared) {
        (self.losses, self.logged, self.warned, self.has_grown, self.stopped_ns) = Default::default();
        if self.role.is_sampler() {
            let seconds = shared.unsampled_since_ns.take().map_or(0.0, |since| (boot_ns() - since) as f64 / 1e9);
            shared.metrics.borrow_mut().add(&own::UNSAMPLED, &[], seconds);
        }
    }

    /// What is live in a heap is kept only for the agent's last period.
    pub fn end(&mut self, shared: &Shared, has_run: bool, is_last: bool) {
        let end_ns = self.stopped_ns.unwrap_or_else(boot_ns);
        self.streams.values_mut().for_each(|(_, stream)| stream.end_waits(end_ns, &mut shared.periods.borrow_mut()));
        self.streams.retain(|_, _| is_last);
        if has_run && self.role.is_sampler() {
            shared.unsampled_since_ns.set(Some(end_ns));
        }
    }

    /// Adds to the current period what has no event in it: waits that go on, and blocks that are live.
    pub fn settle(&mut self, periods: &mut Periods) {
        self.streams.values_mut().for_each(|(_, stream)| stream.settle(periods));
    }

    /// After an error the capture must be started anew.
    pub fn take(&mut self, records: &[u8], shared: &Shared) -> Result<()> {
        for (record, _) in Frames::new(records).parsed() {
            match record.name {
                record_name::SCHEMA => self.declare(Message::decode(record.data)?)?,
                record_name::RECEIPT => self.follow_receipt(Message::decode(record.data)?, shared),
                record_name::PROCESSES => {
                    let mut origins = shared.origins.borrow_mut();
                    Receipt::decode(record.data)?.processes.into_iter().for_each(|process| origins.meet(process));
                }
                // The ends of waits and the releases of blocks may have been among them.
                record_name::GAP => {
                    let Gap { cause, records, .. } = Message::decode(record.data)?;
                    let counted = self.losses.get(&("records".into(), cause.clone())).copied().unwrap_or(0);
                    shared.metrics.borrow_mut().lose(&self.name, "records", &cause, records.saturating_sub(counted));
                    bail!("records were lost: {cause}");
                }
                name => self.read(name, record.data, shared)?,
            }
        }
        Ok(())
    }

    fn declare(&mut self, schema: PluginSchema) -> Result<()> {
        for stream in schema.streams {
            let mut reader = None;
            if stream.message_type != hiprofiler_stack_format::MESSAGE {
                let pool =
                    (self.role == Role::Plugin).then(|| hiprofiler_schema::decode(&schema.descriptors)).transpose();
                let message =
                    pool.map_err(|fault| anyhow!(fault))?.and_then(|it| it.get_message_by_name(&stream.message_type));
                let Some(found) = message.and_then(LiveReader::new) else { continue };
                reader = Some(found);
            }
            self.streams.insert(stream.record_name, (reader, Stream::new(&self.role, &schema.plugin)));
        }
        if self.streams.is_empty() {
            messages::warning(&format!(
                "{} has no counter, histogram or stack in its schema, so it adds nothing",
                schema.plugin
            ));
        }
        self.plugin = schema.plugin;
        Ok(())
    }

    fn read(&mut self, name: &str, data: &[u8], shared: &Shared) -> Result<()> {
        let Some((reader, stream)) = self.streams.get_mut(name) else { return Ok(()) };
        let mut metrics = shared.metrics.borrow_mut();
        let stacks = match reader {
            None => Stacks::decode(data).ok().map(Some),
            Some(reader) => {
                reader.read(data, boot_ns()).inspect(|it| metrics.take_readings(&self.plugin, it)).map(|it| it.stacks)
            }
        };
        metrics.lose(&self.name, "records", "they do not decode", stacks.is_none().into());
        let Some(Some(stacks)) = stacks else { return Ok(()) };
        let unusable = stream.add(stacks, &mut shared.origins.borrow_mut(), &mut shared.periods.borrow_mut())?;
        metrics.lose(&self.name, "events", "their kind, measure or stack is not known", unusable);
        Ok(())
    }

    fn follow_receipt(&mut self, receipt: Receipt, shared: &Shared) {
        for warning in receipt.warnings.iter().filter(|&warning| self.warned.insert(warning.clone())) {
            messages::warning(&format!("{}: {warning}", self.name));
        }
        for plugin in receipt.plugins {
            self.has_grown |= self.role.is_sampler() && plugin.peak_memory_bytes > MOST_SAMPLER_BYTES;
            for loss in plugin.losses {
                let before = self.losses.insert((loss.unit.clone(), loss.cause.clone()), loss.count).unwrap_or(0);
                shared.metrics.borrow_mut().lose(
                    &self.name,
                    &loss.unit,
                    &loss.cause,
                    loss.count.saturating_sub(before),
                );
            }
            // At its end a plugin sums up for someone who has a trace.
            let news = plugin.log.iter().skip(self.logged).filter(|_| self.stopped_ns.is_none());
            for line in news.filter(|line| line.level() >= Level::Warning && line.text != plugin.failure) {
                messages::warning(&format!("{}: {}", plugin.plugin, line.text));
            }
            self.logged = plugin.log.len();
        }
    }
}
