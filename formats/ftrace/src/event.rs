//! An event's `format` file.

use crate::{Field, FormatError, bytes_at};

/// The layout of one kind of event, as this kernel has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EventFormat {
    /// Its name, without its group.
    pub name: String,
    /// The [`Common::id`] of its records.
    pub id: u16,
    /// Its own fields, without the common ones.
    pub fields: Vec<Field>,
    /// The arguments of the `printf` by which the kernel shows it.
    pub print_format: String,
}

impl EventFormat {
    /// Reads a format file. `long_size` is [`PageLayout::long_size`](crate::PageLayout::long_size).
    pub fn parse(text: &str, long_size: u8) -> Result<Self, FormatError> {
        let (head, print_format) = text.split_once("\nprint fmt:").unwrap_or((text, ""));
        let values = |key: &'static str| head.lines().filter_map(move |line| line.strip_prefix(key)).map(str::trim);
        let lines = head.lines().filter(|line| line.trim_start().starts_with("field:"));
        let mut fields = lines.map(|line| Field::parse(line, long_size)).collect::<Result<Vec<_>, _>>()?;
        fields.drain(..fields.iter().take_while(|field| field.name.starts_with("common_")).count());
        Ok(Self {
            name: values("name:").next().ok_or(FormatError::Missing("name"))?.to_owned(),
            id: values("ID:").find_map(|id| id.parse().ok()).ok_or(FormatError::Missing("ID"))?,
            fields,
            print_format: print_format.trim().to_owned(),
        })
    }

    /// The field of that name.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}

/// The fields with which every record begins: the kernel's `struct trace_entry`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Common {
    /// Which event this is.
    pub id: u16,
    /// Whether interrupts were off, whether it ran in one, and so on.
    pub flags: u8,
    /// How many times preemption had been disabled.
    pub preempt_count: u8,
    /// The thread that was running, which the kernel calls `common_pid`. The idle thread is 0.
    pub tid: i32,
}

impl Common {
    /// Their size in bytes.
    pub const SIZE: usize = 8;

    /// Reads the start of a record.
    #[inline]
    pub fn read(record: &[u8]) -> Option<Self> {
        let word = u64::from_le_bytes(bytes_at(record, 0)?);
        Some(Self {
            id: word as u16,
            flags: (word >> 16) as u8,
            preempt_count: (word >> 24) as u8,
            tid: (word >> 32) as i32,
        })
    }

    /// The inverse of [`read`](Self::read).
    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        let low = u64::from(self.id) | u64::from(self.flags) << 16 | u64::from(self.preempt_count) << 24;
        (low | (self.tid as u64) << 32).to_le_bytes()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const EXEC: &str = "name: sched_process_exec\nID: 368\nformat:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;

\tfield:__data_loc char[] filename;\toffset:8;\tsize:4;\tsigned:0;
\tfield:pid_t pid;\toffset:12;\tsize:4;\tsigned:1;

print fmt: \"filename=%s\nfield:%d\", __get_str(filename), REC->pid\n";

    #[test]
    fn a_format_has_its_own_fields_only() {
        let format = EventFormat::parse(EXEC, 8).unwrap();
        assert_eq!((format.name.as_str(), format.id), ("sched_process_exec", 368));
        assert_eq!(format.fields.iter().map(|field| &field.name).collect::<Vec<_>>(), ["filename", "pid"]);
    }

    #[test]
    fn a_fault_is_named() {
        assert_eq!(EventFormat::parse(&EXEC.replace("368", "70000"), 8), Err(FormatError::Missing("ID")));
        let error = EventFormat::parse(&EXEC.replace("offset:12", "offset:-1"), 8).unwrap_err();
        assert!(error.to_string().contains("pid_t pid"), "{error}");
    }

    proptest! {
        #[test]
        fn no_damage_to_a_format_or_a_record_panics(at in 0..EXEC.len(), with in "[ -~é\t\n]{0,4}", record: Vec<u8>) {
            let damaged = [&EXEC[..at], &with, &EXEC[at + 1..]].concat();
            for field in EventFormat::parse(&damaged, 8).iter().flat_map(|format| &format.fields) {
                prop_assert!(field.value(&record).is_none() || field.location.bytes(&record).is_some());
            }
        }
    }
}
