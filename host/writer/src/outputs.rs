//! The outputs that plugins declare beside their records: side files, the perf.data section, and its copies.
//!
//! Each arrives as records. One that cannot reach its file stays in the trace, so a failure here loses nothing.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use hiprofiler_htrace::{Envelope, Frames, LENGTH_SIZE};
use hiprofiler_manifest::{Place, SideFile};
use hiprofiler_protos::record_name;
use hiprofiler_protos::v1::{PluginSchema, Receipt};
use prost::Message;
use prost_reflect::DynamicMessage;

use crate::draft::Draft;
use crate::file::TraceFile;
use crate::samples::{Pieces, Stream, kept_as_records};
use crate::section::PerfData;
use crate::{Destination, Format, WriteError};

type Resolve = dyn Fn(&Path) -> Result<Destination, String> + Send;

/// Opens the way to a path in the caller's config, or says why not.
pub struct Resolver(pub Box<Resolve>);

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Resolver")
    }
}

#[derive(Debug, Default)]
pub struct Outputs {
    /// Without one, nothing is written outside the trace.
    pub resolver: Option<Resolver>,
    /// The caller's own, by plugin. Those in the stream are the daemon's word, and never name a file.
    pub configs: BTreeMap<String, Vec<u8>>,
    pub is_split: bool,
    pub failures: Vec<String>,
    /// The latest that has passed.
    pub receipt: Option<Receipt>,
    pub has_plugin_records: bool,
    /// The first plugin that declares a section. The pieces of any other stay records.
    section: Option<Section>,
    /// By record name.
    side_files: BTreeMap<String, Side>,
}

#[derive(Debug)]
struct Section {
    plugin: String,
    stream: Stream,
    /// How much longer the present file's records are in perf.data.
    growth: u64,
    /// Whether the present file has any of its pieces.
    has_pieces: bool,
    /// Each copy has a destination until the first file ends.
    copy_to: Option<Destination>,
    copy: Option<(Draft, PerfData, Pieces)>,
    split_copy_to: Option<Destination>,
    split_copy: Option<(Draft, PerfData, Pieces)>,
}

#[derive(Debug)]
enum Side {
    Unused(Place),
    Open { file: Draft, size: u64 },
    InTrace,
}

impl Outputs {
    /// Takes what belongs elsewhere out of these records, and returns the rest.
    pub fn route<'a>(&mut self, records: &'a [u8], trace: &Destination) -> Cow<'a, [u8]> {
        let (mut kept, mut offset) = (None::<Vec<u8>>, 0);
        for body in Frames::new(records) {
            let frame = offset..offset + LENGTH_SIZE + body.len();
            offset = frame.end;
            if Envelope::parse(body).is_some_and(|record| self.take(&record, trace)) {
                kept.get_or_insert_with(|| records[..frame.start].to_vec());
            } else if let Some(kept) = &mut kept {
                kept.extend_from_slice(&records[frame]);
            }
        }
        kept.map_or(Cow::Borrowed(records), Cow::Owned)
    }

    /// Replaces a finished file with one that has the pieces as its last section, and says whether it did. The old
    /// one is untouched until the new one is whole, so a kill or a full disk leaves the pieces readable.
    pub fn finish(&mut self, file: &TraceFile, trace: &Destination, name: &Path) -> bool {
        let Some(section) = self.section.as_mut().filter(|section| section.has_pieces) else { return false };
        section.has_pieces = false;
        let mut report = |result: Result<(), WriteError>| self.failures.extend(result.err().map(|it| it.to_string()));
        if let Some(destination) = section.copy_to.take() {
            report(
                Draft::create(&destination)
                    .map(|copy| section.copy = Some((copy, PerfData::bare(), Pieces::new(&section.stream)))),
            );
        }
        if let Some(destination) = section.split_copy_to.take() {
            let config = format!("{}{}", section.plugin, record_name::CONFIG_SUFFIX);
            report(file.copy(&destination, |name| name == config).map(|copy| {
                let offset = copy.size();
                section.split_copy =
                    Some((copy.disk, PerfData::section(offset, &section.plugin), Pieces::new(&section.stream)));
            }));
        }
        for slot in [&mut section.copy, &mut section.split_copy] {
            let Some((disk, data, pieces)) = slot else { continue };
            let added = pieces
                .survey(file)
                .and_then(|_| add_pieces(file, pieces, disk, data, false))
                .and_then(|()| disk.publish());
            report(added.inspect_err(|_| *slot = None));
        }
        if trace.format == Format::Hiprof {
            return false;
        }
        let mut pieces = Pieces::new(&section.stream);
        let replaced = pieces.survey(file).and_then(|is_lossless| {
            let mut copy = file.copy(trace, |name| !is_lossless || name != section.stream.record_name)?;
            let mut data = PerfData::section(copy.size(), &section.plugin);
            add_pieces(file, &mut pieces, &copy.disk, &mut data, !is_lossless)?;
            copy.disk.publish_as(name)
        });
        let kept = "The samples stay among the trace's records, where hiprofiler reads them and SmartPerf does not";
        replaced.map_err(|error| self.failures.push(format!("{error}. {kept}"))).is_ok()
    }

    /// Whether the present file has records that make a section.
    pub fn has_pieces(&self) -> bool {
        self.section.as_ref().is_some_and(|section| section.has_pieces)
    }

    /// At most what [`finish`](Self::finish) writes for a file of this size.
    pub fn owed_bytes(&self, file_size: u64, format: Format) -> u64 {
        self.section.as_ref().map_or(0, |section| {
            let bare = section.copy_to.is_some() || section.copy.is_some();
            let split = section.split_copy_to.is_some() || section.split_copy.is_some();
            (file_size + section.growth) * (u64::from(format == Format::Htrace) + u64::from(bare) + u64::from(split))
        })
    }

    /// Puts back the side files that were removed while they were being written.
    pub fn restore_side_files(&mut self) {
        for side in self.side_files.values_mut() {
            let Side::Open { file, .. } = side else { continue };
            if file.is_displaced() && file.path().symlink_metadata().is_ok() {
                self.failures.push(format!("another program has replaced {}", file.path().display()));
                *side = Side::InTrace;
            } else if file.is_displaced() {
                self.failures.extend(file.withdraw().and_then(|()| file.publish()).err().map(|it| it.to_string()));
            }
        }
    }

    /// Notes that the next file begins with the records of one that has been finished.
    pub fn resume(&mut self) {
        // Its pieces will be read again.
        if let Some(section) = &mut self.section {
            section.has_pieces = true;
            section
                .copy
                .iter_mut()
                .for_each(|(_, data, pieces)| (*data, *pieces) = (PerfData::bare(), Pieces::new(&section.stream)));
        }
    }

    /// The files that have been written beside the trace.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let copies = self.section.iter().flat_map(|section| section.copy.iter().chain(&section.split_copy));
        let sides = self.side_files.values().filter_map(|side| match side {
            Side::Open { file, .. } => Some(file),
            _ => None,
        });
        copies.map(|(file, ..)| file).chain(sides).filter(|file| file.is_published()).map(|file| file.path().into())
    }

    /// Returns whether the record has gone elsewhere.
    fn take(&mut self, record: &Envelope<'_>, trace: &Destination) -> bool {
        self.has_plugin_records |= record.stamp.is_some() && !record.name.starts_with("hiprofiler.");
        if record.name == record_name::SCHEMA {
            self.learn(&PluginSchema::decode(record.data).unwrap_or_default(), trace);
        } else if record.name == record_name::RECEIPT {
            self.receipt = Receipt::decode(record.data).ok();
        } else if let Some(section) = self.section.as_mut().filter(|section| section.stream.record_name == record.name)
        {
            let earlier = if std::mem::replace(&mut section.has_pieces, true) { section.growth } else { 0 };
            section.growth = earlier + section.stream.growth_of(record.data);
        } else if let Some((name, side)) = self.side_files.remove_entry(record.name) {
            let side = self.append(side, record.data, trace).unwrap_or_else(|fault| {
                self.failures.push(format!(
                    "{fault}. The trace has what is missing, in the records named {name}, which `hiprofiler dump` \
                     shows in hexadecimal"
                ));
                Side::InTrace
            });
            let is_taken = matches!(side, Side::Open { .. });
            self.side_files.insert(name, side);
            return is_taken;
        }
        false
    }

    fn append(&self, side: Side, bytes: &[u8], trace: &Destination) -> Result<Side, String> {
        let (mut file, size) = match side {
            Side::InTrace => return Ok(side),
            Side::Open { file, size } => (file, size),
            Side::Unused(place) => (Draft::create(&self.resolve(place, trace)?).map_err(|it| it.to_string())?, 0),
        };
        let written = file.ensure_room(bytes.len() as u64).and_then(|()| file.write_at(bytes, size));
        written.and_then(|()| file.publish()).map_err(|error| error.to_string())?;
        Ok(Side::Open { file, size: size + bytes.len() as u64 })
    }

    fn learn(&mut self, schema: &PluginSchema, trace: &Destination) {
        for declared in &schema.side_files {
            if !self.side_files.contains_key(&declared.record_name) {
                let place = self.place(schema, &declared.field, &declared.default_name);
                self.side_files.insert(declared.record_name.clone(), place.map_or(Side::InTrace, Side::Unused));
            }
        }
        let Some(declared) = schema.section.as_ref().filter(|_| self.section.is_none()) else { return };
        let split_copy_field = if self.is_split { declared.split_copy_field.as_str() } else { "" };
        let [copy_to, split_copy_to] = [&declared.copy_field, split_copy_field].map(|field| {
            let place = self.place(schema, field, "")?;
            self.resolve(place, trace).map_err(|fault| self.failures.push(fault)).ok()
        });
        self.section = Some(Section {
            plugin: schema.plugin.clone(),
            stream: Stream::new(schema, &declared.record_name),
            growth: 0,
            has_pieces: false,
            copy_to,
            copy: None,
            split_copy_to,
            split_copy: None,
        });
    }

    fn place(&mut self, schema: &PluginSchema, field: &str, default: &str) -> Option<Place> {
        let config = self.configs.get(&schema.plugin).filter(|_| self.resolver.is_some())?;
        let message = hiprofiler_schema::decode(&schema.descriptors).ok()?.get_message_by_name(&schema.config_type);
        let config = DynamicMessage::decode(message?, config.as_slice()).ok()?;
        let place = SideFile { field: field.into(), default: default.into() }.place(&schema.plugin, &config);
        place.map_err(|fault| self.failures.push(format!("{}: {fault}", schema.plugin))).ok()?
    }

    fn resolve(&self, place: Place, trace: &Destination) -> Result<Destination, String> {
        let destination = match (place, &self.resolver) {
            (Place::Path(path), Some(Resolver(resolve))) => resolve(&path)?,
            (Place::Path(path), None) => return Err(format!("{} may not be written", path.display())),
            (Place::BesideTrace(suffix), _) => trace.with_suffix(&suffix),
        };
        if destination.is_same_as(trace) {
            return Err(format!("cannot write {}: it is the trace. Name another file", destination.path().display()));
        }
        destination.check_replaceable().and_then(|()| destination.check_unused()).map_err(|error| error.to_string())?;
        Ok(destination)
    }
}

fn add_pieces(
    from: &TraceFile,
    pieces: &mut Pieces,
    to: &Draft,
    data: &mut PerfData,
    keeps_records: bool,
) -> Result<(), WriteError> {
    pieces.for_each(from, |piece| data.add(to, piece))?;
    if keeps_records {
        data.add(to, kept_as_records())?;
    }
    data.complete(to)
}
