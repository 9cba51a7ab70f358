//! Reads the events of `TracePluginResult` and of `GenericEvents` into columns.

use hiprofiler_kernel_events::{Encoder, Field, Head, KernelEvents, Kind, MOST_CPUS, MOST_FIELDS, Type};
use hiprofiler_wire::Buffer;
use hiprofiler_wire::read::{Wire, each_field, first_fields};
use rustc_hash::FxHashMap;

/// Kernels have about 2,500, and a generic event has a kind for each way in which its fields are typed.
const MOST_KINDS: usize = 16_384;

/// How many events of a record were not read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Skipped {
    /// They do not fit their schema, or have too many kinds or fields.
    pub invalid: u64,
    /// The schema lacks their kind.
    pub unknown: u64,
    /// Of events that were read, since the schema lacks only those.
    pub fields: u64,
}

/// A kind, and for each of its fields whether it is an `int32`, whose writer may not have extended the sign.
pub type Described = (Kind, Vec<bool>);

#[derive(Debug)]
struct Plan {
    id: u32,
    /// For each of a row's values: its type, whether it is an `int32`, and its field's number. A thread has those of its
    /// priority and its name too.
    values: Vec<(Type, bool, [usize; 3])>,
    /// By field number.
    is_known: Vec<bool>,
}

/// Reads the records of one plugin.
#[derive(Debug, Default)]
pub struct Reader {
    encoder: Encoder,
    values: Vec<u64>,
    /// By the number of the event's field in `FtraceEvent`, and the kernel's id. `None` for one that the schema lacks.
    plans: FxHashMap<(u32, u32), Option<Plan>>,
    generic_kinds: FxHashMap<Kind, u32>,
}

impl Reader {
    /// Reads one `FtraceCpuDetailMsg`. `describe` gives the kind that a field of `FtraceEvent` holds. `None` if the message
    /// is malformed, and then the events before the fault have been given all the same.
    pub fn cpu_detail(
        &mut self,
        detail: &[u8],
        describe: &dyn Fn(u32) -> Option<Described>,
        skipped: &mut Skipped,
        take: &mut dyn FnMut(KernelEvents),
    ) -> Option<()> {
        let (mut cpu, mut overflowed) = (0, false);
        _ = each_field(detail, |number, value| {
            cpu = if number == 1 { value.number() as u32 } else { cpu };
            overflowed |= number == 3 && value.number() != 0;
            Some(())
        });
        if cpu >= MOST_CPUS {
            return None;
        }
        let mut take = |record: KernelEvents| {
            take(KernelEvents {
                overflowed_cpus: Vec::from_iter(std::mem::take(&mut overflowed).then_some(cpu)),
                ..record
            });
        };
        let mut fields = Vec::new();
        let outcome = each_field(detail, |number, value| {
            match (number == 2)
                .then(|| self.event(value.bytes(), cpu, describe, (&mut fields, &mut skipped.fields), &mut take))
            {
                Some(None) => skipped.invalid += 1,
                Some(Some(false)) => skipped.unknown += 1,
                _ => {}
            }
            Some(())
        });
        // Even with no rows, it may tell of a loss.
        take(self.encoder.take().unwrap_or_default());
        outcome
    }

    /// Returns whether its kind is known.
    fn event<'a>(
        &mut self,
        event: &'a [u8],
        cpu: u32,
        describe: &dyn Fn(u32) -> Option<Described>,
        (fields, unknown_fields): (&mut Vec<Wire<'a>>, &mut u64),
        take: &mut dyn FnMut(KernelEvents),
    ) -> Option<bool> {
        let ([mut time, mut tgid, mut comm, mut common], mut body) = ([Wire::Number(0); 4], None);
        each_field(
            event,
            #[inline(always)]
            |number, value| {
                match (number, value) {
                    (1, _) => time = value,
                    (2, _) => tgid = value,
                    (3, _) => comm = value,
                    (50, _) => common = value,
                    (51.., Wire::Bytes(bytes)) => body = Some((number, bytes)),
                    _ => *unknown_fields += 1,
                }
                Some(())
            },
        )?;
        let ((number, body), [id, flags, preempt_count, tid]) = (body?, first_fields(common.bytes())?);
        let (encoder, key) = (&mut self.encoder, (number, id.number() as u32));
        if self.plans.len() >= MOST_KINDS && !self.plans.contains_key(&key) {
            return None;
        }
        let plan = self.plans.entry(key).or_insert_with(|| Some(Plan::new(describe(number)?, key.1, encoder)));
        let Some(plan) = plan else { return Some(false) };
        fields.clear();
        fields.resize(plan.is_known.len(), Wire::Number(0));
        each_field(body, |number, value| {
            match plan.is_known.get(number as usize) {
                Some(true) => fields[number as usize] = value,
                _ => *unknown_fields += 1,
            }
            Some(())
        })?;
        let mut lists = Vec::new();
        for &(_, _, [list, ..]) in plan.values.iter().filter(|value| value.0 == Type::UnsignedList) {
            lists.push(packed(body, list as u32)?);
        }

        if !encoder.has_room_for(time.number()) {
            encoder.take().into_iter().for_each(take);
        }
        let head =
            Head { kind: plan.id, cpu, flags: flags.number() as u32, preempt_count: preempt_count.number() as u32 };
        let (running, mut lists) = (thread(encoder, [tid, tgid, comm]), lists.iter());
        self.values.clear();
        self.values.extend(plan.values.iter().map(|&(kind, is_narrow, numbers)| match kind {
            Type::Signed if is_narrow => fields[numbers[0]].int32().cast_unsigned(),
            Type::Signed | Type::Unsigned => fields[numbers[0]].number(),
            Type::UnsignedList => lists.next().map_or(0, |list| encoder.text(list).into()),
            _ if kind.is_thread() => thread(encoder, numbers.map(|number| fields[number])).into(),
            _ => encoder.text(fields[numbers[0]].bytes()).into(),
        }));
        encoder.push(head, time.number(), running, &self.values);
        Some(true)
    }

    /// Reads one `GenericEvents`, in the same way.
    pub fn generic(&mut self, record: &[u8], skipped: &mut Skipped, take: &mut dyn FnMut(KernelEvents)) -> Option<()> {
        let trace_clock = String::from_utf8_lossy(first_fields::<2>(record)?[1].bytes());
        let mut take = |record| take(KernelEvents { trace_clock: trace_clock.to_string(), ..record });
        each_field(record, |number, value| {
            skipped.invalid += u64::from(number == 1 && self.generic_event(value.bytes(), &mut take).is_none());
            Some(())
        })?;
        self.encoder.take().into_iter().for_each(take);
        Some(())
    }

    fn generic_event(&mut self, event: &[u8], take: &mut dyn FnMut(KernelEvents)) -> Option<()> {
        const TYPES: [Type; 6] =
            [Type::Signed, Type::Unsigned, Type::Text, Type::Bytes, Type::SignedList, Type::UnsignedList];
        let [time, tgid, comm, tid, cpu, name, flags, preempt_count] = first_fields(event)?;
        let name = str::from_utf8(name.bytes()).ok().filter(|name| !name.is_empty())?;
        let (mut kind, mut values) = (Kind { name: name.into(), ..Kind::default() }, Vec::new());
        each_field(event, |number, field| {
            if number != 9 {
                return Some(());
            }
            let (mut name, mut typed) = ("", None);
            each_field(field.bytes(), |number, value| {
                match number {
                    1 => name = str::from_utf8(value.bytes()).ok()?,
                    2..=5 => typed = Some((TYPES[number as usize - 2], value, None)),
                    6 | 7 => typed = Some((TYPES[number as usize - 2], value, Some(packed(value.bytes(), 1)?))),
                    _ => {}
                }
                Some(())
            })?;
            kind.fields.push(Field::new(name, 0, typed.as_ref().map_or(Type::Absent, |typed| typed.0)));
            values.extend(typed);
            (kind.fields.len() <= MOST_FIELDS).then_some(())
        })?;
        let (encoder, cpu) = (&mut self.encoder, u32::try_from(cpu.number()).ok().filter(|&cpu| cpu < MOST_CPUS)?);
        if self.generic_kinds.len() >= MOST_KINDS && !self.generic_kinds.contains_key(&kind) {
            return None;
        }
        let kind = *self.generic_kinds.entry(kind).or_insert_with_key(|kind| encoder.add_kind(kind.clone()));
        if !encoder.has_room_for(time.number()) {
            encoder.take().into_iter().for_each(take);
        }
        let head = Head { kind, cpu, flags: flags.number() as u32, preempt_count: preempt_count.number() as u32 };
        let running = thread(encoder, [tid, tgid, comm]);
        let values = Vec::from_iter(values.iter().map(|value| match value {
            (Type::Signed | Type::Unsigned, value, _) => value.number(),
            (_, value, list) => encoder.text(list.as_deref().unwrap_or(value.bytes())).into(),
        }));
        encoder.push(head, time.number(), running, &values);
        Some(())
    }
}

#[inline(always)]
fn thread(encoder: &mut Encoder, [tid, detail, name]: [Wire; 3]) -> u32 {
    encoder.named_thread(tid.number() as i32, detail.number() as i32, name.bytes())
}

/// The numbers of a repeated field, however they were written.
fn packed(message: &[u8], list: u32) -> Option<Vec<u8>> {
    let (mut numbers, mut bytes) = (Vec::new(), Buffer::default());
    each_field(message, |number, value| if number == list { value.append_to(&mut numbers) } else { Some(()) })?;
    numbers.into_iter().for_each(|number| bytes.varint(number));
    Some(bytes.as_slice().into())
}

impl Plan {
    fn new((kind, is_narrow): Described, id: u32, encoder: &mut Encoder) -> Self {
        let kind = Kind { id, ..kind };
        let joined = kind.clone().with_threads_joined();
        let fits = |(field, is_narrow): (&Field, &bool)| {
            *is_narrow || !field.r#type().is_thread() && field.r#type() != Type::Priority
        };
        let kind = if joined.fields.iter().zip(&is_narrow).all(fits) { joined } else { kind };
        let values = kind.stored_fields().map(|(place, field)| {
            let part = |wanted| kind.fields.iter().find(|it| it.r#type() == wanted && it.of_field as usize == place);
            let numbers = [Some(field), part(Type::Priority), part(Type::ThreadName)];
            (field.r#type(), is_narrow[place], numbers.map(|field| field.map_or(0, |it| it.upstream_number as usize)))
        });
        let numbers = Vec::from_iter(kind.fields.iter().map(|field| field.upstream_number));
        let is_known =
            (0..=numbers.iter().copied().max().unwrap_or(0)).map(|number| numbers.contains(&number)).collect();
        Self { values: values.collect(), is_known, id: encoder.add_kind(kind) }
    }
}
