//! OpenTelemetry's profiles, as of its protocol 1.10.

use std::hash::Hash;

use hiprofiler_analysis::profile::{Frame, Interner};
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
pub use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceResponse as Response;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::profiles::v1development as proto;
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use sha2::{Digest, Sha256};

use crate::labelled::{Kind, Labelled, Row, in_messages};

/// One `ExportProfilesServiceRequest`, whose bytes are also a `ProfilesData`.
pub fn whole(all: &Labelled<'_>) -> Vec<u8> {
    encode(all, &all.rows())
}

/// The same in as many requests as servers need it to be. None if there is no sample.
pub fn requests(all: &Labelled<'_>) -> Vec<Vec<u8>> {
    let rows = all.rows();
    if rows.is_empty() { Vec::new() } else { in_messages(&rows, &|rows| encode(all, rows)) }
}

fn encode(all: &Labelled<'_>, rows: &[Row]) -> Vec<u8> {
    let mut tables = Tables::default();
    let scope = InstrumentationScope {
        name: "hiprofiler".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..Default::default()
    };
    let resource = |rows: &[Row]| {
        let attribute =
            |(key, text): (&str, &str)| KeyValue { key: key.into(), value: value(key, text), key_strindex: 0 };
        let attributes = all.labels_of(rows[0].pid).map(attribute).collect();
        let profiles = rows.chunk_by(|a, b| a.profile == b.profile).map(|rows| tables.profile(all, rows)).collect();
        proto::ResourceProfiles {
            resource: Some(Resource { attributes, ..Default::default() }),
            scope_profiles: vec![proto::ScopeProfiles { scope: Some(scope.clone()), profiles, ..Default::default() }],
            ..Default::default()
        }
    };
    let resource_profiles = rows.chunk_by(|a, b| a.pid == b.pid).map(resource).collect();
    ExportProfilesServiceRequest { resource_profiles, dictionary: Some(tables.into_dictionary()) }.encode_to_vec()
}

fn value(key: &str, text: &str) -> Option<AnyValue> {
    let number = text.parse().ok().filter(|_| matches!(key, "process.pid" | "thread.id"));
    Some(AnyValue {
        value: Some(number.map_or_else(|| any_value::Value::StringValue(text.into()), any_value::Value::IntValue)),
    })
}

/// The protocol keeps index 0 of every table for the empty value.
struct Table<T>(Interner<T>);

impl<T: Default + Eq + Hash> Default for Table<T> {
    fn default() -> Self {
        let mut table = Self(Interner::default());
        table.index(T::default());
        table
    }
}

impl<T: Eq + Hash> Table<T> {
    fn index(&mut self, value: T) -> i32 {
        self.0.number(value).cast_signed()
    }

    fn each<U>(&self, convert: impl FnMut(&T) -> U) -> Vec<U> {
        self.0.values().iter().map(convert).collect()
    }
}

#[derive(Default)]
struct Tables<'a> {
    strings: Table<String>,
    /// The key's index, and the value.
    attributes: Table<(i32, String)>,
    mappings: Table<proto::Mapping>,
    functions: Table<proto::Function>,
    frames: Table<Frame<'a>>,
    /// For each of `frames` but the first.
    locations: Vec<proto::Location>,
    stacks: Table<proto::Stack>,
}

impl<'a> Tables<'a> {
    fn profile(&mut self, all: &Labelled<'a>, rows: &[Row]) -> proto::Profile {
        let profile = &all.profiles[rows[0].profile];
        let Kind { name, unit, period: period_name, .. } = Kind::of(profile);
        // These two are as OpenTelemetry's own profiler sends them, which is how back ends know them.
        let is_sampled_cpu =
            name == "cpu" && rows.iter().all(|it| it.sum.count.checked_mul(profile.period) == Some(it.sum.weight));
        let has_period = name != "off_cpu";
        let mut sample = |&Row { sum, .. }: &Row| {
            let location_indices = profile.frames_of(sum.stack).map(|frame| self.location(all, frame)).collect();
            let thread = profile.thread_of(sum.thread);
            let about = [("thread.name", thread.name.to_owned()), ("thread.id", thread.tid.to_string())];
            let about = about.into_iter().filter(|_| !thread.name.is_empty());
            proto::Sample {
                stack_index: self.stacks.index(proto::Stack { location_indices }),
                attribute_indices: about.map(|(key, text)| self.attribute(key, text)).collect(),
                values: vec![(if is_sampled_cpu { sum.count } else { sum.weight }).cast_signed()],
                ..Default::default()
            }
        };
        let samples = rows.iter().map(&mut sample).collect();
        let mut of_type = |name: &str, unit: &str| proto::ValueType {
            type_strindex: self.strings.index(name.into()),
            unit_strindex: self.strings.index(unit.into()),
        };
        let mut encoded = proto::Profile {
            sample_type: Some(if is_sampled_cpu { of_type("samples", "count") } else { of_type(&name, unit) }),
            samples,
            time_unix_nano: all.recording.start_ns.unwrap_or(0).cast_unsigned(),
            duration_nano: all.recording.duration_ns.cast_unsigned(),
            period_type: has_period.then(|| of_type(&period_name, unit)),
            period: if has_period { profile.period.max(1).cast_signed() } else { 0 },
            ..Default::default()
        };
        let labels = format!("{:?}", all.labels.get(&rows[0].pid));
        encoded.profile_id =
            Sha256::new_with_prefix(labels).chain_update(encoded.encode_to_vec()).finalize()[..16].into();
        encoded
    }

    fn attribute(&mut self, key: &str, text: String) -> i32 {
        self.attributes.index((self.strings.index(key.into()), text))
    }

    fn location(&mut self, all: &Labelled<'a>, frame: &Frame<'a>) -> i32 {
        let index = self.frames.index(*frame);
        if index as usize > self.locations.len() {
            let build_id = Some(all.build_id(frame)).filter(|id| !id.is_empty());
            let build_id = build_id.map(|id| self.attribute("process.executable.build_id.gnu", hex::encode(id)));
            let mapping = proto::Mapping {
                memory_limit: if frame.library.is_empty() { 0 } else { u64::MAX },
                filename_strindex: self.strings.index(frame.library.into()),
                attribute_indices: Vec::from_iter(build_id),
                ..Default::default()
            };
            let [name_strindex, filename_strindex] =
                [frame.function, frame.file].map(|it| self.strings.index(it.into()));
            let function_index =
                self.functions.index(proto::Function { name_strindex, filename_strindex, ..Default::default() });
            let is_kernel = frame.library.starts_with("[kernel");
            let kind = frame.place.map(|_| "native").or(is_kernel.then_some("kernel"));
            let location = proto::Location {
                mapping_index: self.mappings.index(mapping),
                address: frame.address,
                lines: vec![proto::Line { function_index, line: frame.line.into(), column: 0 }],
                attribute_indices: Vec::from_iter(kind.map(|kind| self.attribute("profile.frame.type", kind.into()))),
            };
            self.locations.push(location);
        }
        index
    }

    fn into_dictionary(self) -> proto::ProfilesDictionary {
        let string_table = self.strings.each(String::clone);
        let attribute = |&(key_strindex, ref text): &(i32, String)| proto::KeyValueAndUnit {
            key_strindex,
            value: value(&string_table[key_strindex as usize], text).filter(|_| key_strindex != 0),
            unit_strindex: 0,
        };
        proto::ProfilesDictionary {
            mapping_table: self.mappings.each(Clone::clone),
            location_table: std::iter::once(proto::Location::default()).chain(self.locations).collect(),
            function_table: self.functions.each(Clone::clone),
            link_table: vec![proto::Link::default()],
            attribute_table: self.attributes.each(attribute),
            stack_table: self.stacks.each(Clone::clone),
            string_table,
        }
    }
}
