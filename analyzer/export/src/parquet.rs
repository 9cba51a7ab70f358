//! Parquet, with a row for each distinct stack. docs/agent.md describes the columns.

use std::sync::Arc;

use anyhow::{Context, Result};
use hiprofiler_analysis::profile::Frame;
use parquet::basic::{Compression, ZstdLevel};
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;

use crate::labelled::{Kind, Labelled, Row, label};

const GROUP_ROWS: usize = 20_000;
/// Those that have a column, in the order of the schema.
const OWN_COLUMNS: [&str; 7] =
    [label::HOST, label::SERVICE, label::PROCESS, label::UNIT, label::CONTAINER, label::POD, label::NAMESPACE];
const SCHEMA: &str = "message profile {
    required int64 time (TIMESTAMP(MICROS,true));
    required int64 duration_ns;
    optional binary host (STRING);
    optional binary service (STRING);
    optional binary process (STRING);
    optional binary unit (STRING);
    optional binary container (STRING);
    optional binary pod (STRING);
    optional binary namespace (STRING);
    optional binary thread (STRING);
    required group labels (MAP) { repeated group key_value { required binary key (STRING); required binary value (STRING); } }
    required binary type (STRING);
    required binary value_unit (STRING);
    required int64 value;
    required int64 count;
    required group functions (LIST) { repeated group list { required binary element (STRING); } }
    required group files (LIST) { repeated group list { required binary element (STRING); } }
    required group lines (LIST) { repeated group list { required int64 element; } }
    required group binaries (LIST) { repeated group list { required binary element (STRING); } }
}";

/// One whole file.
pub fn parquet(all: &Labelled<'_>) -> Result<Vec<u8>> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(3)?))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true);
    let schema = Arc::new(parse_message_type(SCHEMA)?);
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties.build()))?;
    let kinds = Vec::from_iter(all.profiles.iter().map(Kind::of));
    let frames = |row: &Row| all.profiles[row.profile].frames_of(row.sum.stack);
    let thread = |row: &Row| all.profiles[row.profile].thread_of(row.sum.thread).name;
    let others = |row: &Row| all.labels_of(row.pid).filter(|(name, _)| !OWN_COLUMNS.contains(name));
    for rows in all.rows().chunks(GROUP_ROWS) {
        let mut group = Group { writer: file.next_row_group()?, rows };
        group.numbers(|_| [all.recording.start_ns.unwrap_or(0) / 1000])?;
        group.numbers(|_| [all.recording.duration_ns])?;
        OWN_COLUMNS.iter().try_for_each(|name| group.texts(|row| all.label(row.pid, name)))?;
        group.texts(|row| Some(thread(row)).filter(|name| !name.is_empty()))?;
        group.texts(|row| others(row).map(|(name, _)| name))?;
        group.texts(|row| others(row).map(|(_, value)| value))?;
        group.texts(|row| [&*kinds[row.profile].name])?;
        group.texts(|row| [kinds[row.profile].unit])?;
        group.numbers(|row| [row.sum.weight.cast_signed()])?;
        group.numbers(|row| [row.sum.count.cast_signed()])?;
        group.texts(|row| frames(row).map(|frame: &Frame<'_>| frame.function))?;
        group.texts(|row| frames(row).map(|frame| frame.file))?;
        group.numbers(|row| frames(row).map(|frame| frame.line.into()))?;
        group.texts(|row| frames(row).map(|frame| frame.library))?;
        group.writer.close()?;
    }
    Ok(file.into_inner()?)
}

struct Group<'a> {
    writer: SerializedRowGroupWriter<'a, Vec<u8>>,
    rows: &'a [Row],
}

impl<'a> Group<'a> {
    fn numbers<I: IntoIterator<Item = i64>>(&mut self, of: impl Fn(&'a Row) -> I) -> Result<()> {
        self.column::<Int64Type, _>(of)
    }

    fn texts<'t, I: IntoIterator<Item = &'t str>>(&mut self, of: impl Fn(&'a Row) -> I) -> Result<()> {
        self.column::<ByteArrayType, _>(|row| of(row).into_iter().map(ByteArray::from))
    }

    /// Writes the next column. None is nested more than once, so a row's values say all that its levels must.
    fn column<T: DataType, I: IntoIterator<Item = T::T>>(&mut self, of: impl Fn(&'a Row) -> I) -> Result<()> {
        let mut column = self.writer.next_column()?.context("the schema has too few columns")?;
        // A few rows at a time, since each value is a copy.
        for rows in self.rows.chunks(256) {
            let (mut values, mut defined, mut repeated) = (Vec::new(), Vec::new(), Vec::new());
            for row in rows {
                let before = values.len();
                values.extend(of(row));
                let count = values.len() - before;
                defined.extend(std::iter::repeat_n(i16::from(count > 0), count.max(1)));
                repeated.extend((0..count.max(1)).map(|at| i16::from(at > 0)));
            }
            column.typed::<T>().write_batch(&values, Some(&defined), Some(&repeated))?;
        }
        Ok(column.close()?)
    }
}
