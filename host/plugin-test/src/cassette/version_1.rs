//! Reads the cassettes of hiprofiler 0.1, whose entries are protobuf. It writes out the MessagePack of WIT 1.0.0, so it
//! needs no change when the WIT grows. Their schema is `host/seam/proto` in that release.

use hiprofiler_channel::decode;
use rmpv::Value;

use super::Entry;

/// Makes what a function returned from the probe's part of its reply, and from the bulk, of which it leaves what stays one.
type Returned = fn(&Fields, &mut Vec<u8>) -> Value;

#[derive(Default)]
pub struct Migration {
    /// For the reply that comes next.
    awaited: Option<Awaited>,
}

enum Awaited {
    /// The whole reply is given to it.
    Plain(Returned),
    /// `result<_, error>`, with the value in this field of the reply.
    Fallible(u64, Returned),
    /// `result<resource, error>`.
    Handle,
}

impl Migration {
    /// `None` if it is damaged.
    pub fn entry(&mut self, bytes: &[u8]) -> Option<Entry> {
        let entry = Fields::parse(bytes)?;
        let mut bulk = entry.bytes(5).to_vec();
        let (number, content) = entry.first_of(1..=4)?;
        let frame = match (number, content.first_of(1..=5)) {
            (1, _) => return decode(&encoded(&case("Header", content.row("ss")))).ok(),
            (2, Some((1, call))) => case("Call", self::call(&call)?),
            (2, Some((2, reply))) => case("Reply", encoded(&case("Ok", self.awaited.take()?.value(&reply, &mut bulk)))),
            (2, Some((3, _))) => case("Violation", content.field(3, 's')),
            (3, Some((number, said))) => case("FromWorker", self.said(number, &said)?),
            (4, _) => return Some(Entry::End),
            _ => return None,
        };
        Some(Entry::Frame(decode(&encoded(&frame)).ok()?, bulk))
    }

    fn said(&mut self, number: u64, said: &Fields) -> Option<Value> {
        Some(match number {
            1 => {
                let (request, awaited) = request(said)?;
                self.awaited = Some(awaited);
                case("Request", request)
            }
            2 => case("Write", said.row("nb")),
            3 => case("Log", said.row("is")),
            4 => case("Loss", said.row("ssn")),
            _ => case("Done", [said.optional(1, 's'), said.field(2, 'S'), said.field(3, 'n')].to_vec()),
        })
    }
}

impl Awaited {
    fn value(self, reply: &Fields, bulk: &mut Vec<u8>) -> Value {
        match self {
            Self::Plain(returned) => returned(reply, bulk),
            _ if reply.has(1) => error(&reply.message(1)),
            Self::Fallible(0, returned) => case("Ok", returned(reply, bulk)),
            Self::Fallible(number, returned) => case("Ok", returned(&reply.message(number), bulk)),
            Self::Handle => case("Ok", reply.field(4, 'n')),
        }
    }
}

fn call(call: &Fields) -> Option<Value> {
    Some(match call.first_of(2..=7)? {
        (2, load) => case("Load", load.row("nnn")),
        (4, _) => "Start".into(),
        (5, report) => case("Report", report.row("b")),
        (6, _) => "Checkpoint".into(),
        (7, _) => "Stop".into(),
        _ => return None,
    })
}

fn request(request: &Fields) -> Option<(Value, Awaited)> {
    use Awaited::{Fallible, Handle, Plain};

    let (number, probe) = request.first_of(1..=15)?;
    // The calls of these two begin with a handle.
    let (function, asked) = probe.first_of(if matches!(number, 9 | 11) { 2..=11 } else { 1..=3 }).unwrap_or_default();
    let (handle, only) = (probe.field(1, 'n'), |kind| probe.field(function, kind));
    let answer = |returned| Fallible(number, returned);
    let (name, arguments, awaited) = match (number, function) {
        (1, _) => ("Host.Now", vec![], Plain(|it, _| it.message(2).row("nnnnnn"))),
        (2, _) => ("Host.GetContext", vec![], Plain(|it, _| context(&it.message(3)))),
        (3, _) => ("Outputs.OutputNew", vec![request.field(3, 's')], Plain(|it, _| it.field(4, 'n'))),
        (4, _) => return Some((case("Close", request.field(4, 'n')), Plain(|_, _| Value::Nil))),
        (5, _) => ("Recorder.RequestSnapshot", vec![request.field(5, 's')], Fallible(0, |it, _| it.field(5, 'b'))),
        (9, 2) => ("Perf.GetMachine", vec![], answer(|it, _| it.message(1).row("ssnnn"))),
        (9, 3) => ("Perf.SamplerOpen", vec![asked.row("StnnnnbbbbNnbS")], Handle),
        (9, 4) => ("Perf.SamplerEvents", vec![handle], answer(|it, _| it.rows(2, "snnnnbbb"))),
        (9, 5) => ("Perf.SamplerRead", vec![handle], answer(|it, _| it.list(3, perf_entry))),
        (9, 6) => ("Perf.SamplerStop", vec![handle], answer(|_, _| Value::Nil)),
        (9, 7) => ("Perf.SamplerGetFile", vec![handle, only('n')], answer(|it, _| it.message(4).row("skynn"))),
        (9, 8) => {
            let locations = asked.numbers(1).zip(asked.numbers(2)).map(|it| Value::from_iter([it.0, it.1])).collect();
            ("Perf.SamplerNames", vec![handle, locations, asked.field(3, 'b')], answer(|it, _| it.list(5, perf_name)))
        }
        (9, 9) => ("Perf.CountersOpen", vec![asked.field(1, 'S'), asked.field(2, 't')], Handle),
        (9, 10) => ("Perf.CountersRead", vec![handle], answer(|it, _| it.rows(6, "sofs"))),
        (10, 1) => ("Files.Read", vec![asked.field(1, 'S')], Plain(files)),
        (10, 2) => ("Files.ListFolder", vec![only('s')], answer(|it, _| it.field(2, 'S'))),
        (11, 2) => ("Ftrace.ListEvents", vec![], answer(|it, _| it.field(1, 'S'))),
        (11, 3) => ("Ftrace.TracerOpen", vec![asked.row("nnn")], Handle),
        (11, 4) => ("Ftrace.TracerGetLayout", vec![handle], answer(|it, _| it.row("-sn"))),
        (11, 5) => ("Ftrace.TracerEnable", vec![handle, only('s')], answer(|it, _| it.field(2, 's'))),
        (11, 6) => ("Ftrace.TracerStart", vec![handle], answer(|_, _| Value::Nil)),
        (11, 7) => ("Ftrace.TracerRead", vec![handle], answer(|it, _| ftrace_batch(&it.message(4)))),
        (11, 8) => ("Ftrace.TracerStatistics", vec![handle], answer(|it, _| it.rows(5, "nnnnnnnnn"))),
        (11, 9) => ("Ftrace.TracerLivingThreads", vec![handle], answer(|it, _| it.rows(6, "iiy"))),
        (11, 10) => {
            let tids = asked.numbers(1).map(|tid| tid as i32).collect();
            ("Ftrace.TracerFindThreads", vec![handle, tids], answer(|it, _| it.rows(6, "iiy")))
        }
        (11, 11) => ("Ftrace.TracerConstants", vec![handle], answer(|it, _| it.rows(7, "ns"))),
        (12, 1) => ("Markers.ReaderOpen", vec![asked.row("nSn")], Handle),
        (12, 2) => ("Markers.ReaderRead", vec![only('n')], answer(|it, _| it.rows(1, "nnnnsns"))),
        (13, 1) => ("KernelLog.ReaderOpen", vec![], Handle),
        (13, 2) => ("KernelLog.ReaderRead", vec![only('n')], answer(|it, _| it.rows(1, "nnnossn"))),
        (15, 1) => {
            let name = if asked.number(15) == 0 { "Heap.ReaderOpen" } else { "Heap.ReaderOpenWithChildren" };
            (name, vec![asked.row("Nsbbbnnnbbbnbb")], Handle)
        }
        (15, 2) => ("Heap.ReaderRead", vec![only('n')], answer(|it, _| heap_batch(it))),
        (15, 3) => {
            let arguments = vec![asked.field(1, 'n'), asked.field(2, 'n')];
            ("Heap.ReaderBuildId", arguments, Plain(|_, bulk| std::mem::take(bulk).into()))
        }
        _ => return None,
    };
    let (interface, function) = name.split_once('.')?;
    Some((case(interface, case(function, arguments)), awaited))
}

/// `failed` was the first kind, and is the last.
fn error(error: &Fields) -> Value {
    case("Err", vec![Value::from((error.number(1) % 6 + 5) % 6), error.field(2, 's')])
}

fn context(context: &Fields) -> Value {
    let facts = [1, 2].map(|it| context.field(it, 's')).into_iter().chain([3, 4].map(|it| context.field(it, 'n')));
    facts.chain([context.message(5).row("nnnnnn"), context.field(6, 'n')]).collect()
}

fn files(reply: &Fields, bulk: &mut Vec<u8>) -> Value {
    if reply.has(1) {
        return vec![error(&reply.message(1))].into();
    }
    let bulk = std::mem::take(bulk);
    let mut contents = &bulk[..];
    reply.message(10).list(1, |file| match contents.split_off(..file.number(1) as usize) {
        _ if file.has(2) => error(&file.message(2)),
        content => content.map_or(Value::Nil, |content| case("Ok", content)),
    })
}

fn ftrace_batch(batch: &Fields) -> Value {
    let pages = batch.messages(1).flat_map(|page| [1, 2].map(|it| (page.number(it) as u32).to_le_bytes()));
    let rest = [(2, 'n'), (3, 'n'), (4, 'b'), (5, 'b')].map(|(number, kind)| batch.field(number, kind));
    [Vec::new(), pages.flatten().collect()].map(Value::Binary).into_iter().chain(rest).collect()
}

fn heap_batch(batch: &Fields) -> Value {
    let (stacks, in_the_bulk) = (batch.list(2, |stack| stack.field(1, 'N')), Value::Binary(Vec::new()));
    vec![batch.rows(1, "nsnsn"), stacks, batch.rows(3, "nns"), in_the_bulk, batch.rows(4, "ns")].into()
}

fn perf_entry(entry: &Fields) -> Value {
    let what = match entry.first_of(5..=12) {
        Some((5, sample)) => case("Sampled", sample.row("nnbFby")),
        Some((6, mapping)) => case("Mapped", mapping.row("nn")),
        Some((7, _)) => case("Named", entry.field(7, 's')),
        Some((8, _)) => case("Executed", entry.field(8, 's')),
        Some((9, parent)) => case("Forked", parent.row("nn")),
        Some((10, parent)) => case("Exited", parent.row("nn")),
        Some((11, _)) => case("SwitchedOut", entry.field(11, 'b')),
        Some(_) => case("Lost", entry.field(12, 'n')),
        None => "SwitchedIn".into(),
    };
    (1..=4).map(|number| entry.field(number, 'n')).chain([what]).collect()
}

fn perf_name(name: &Fields) -> Value {
    vec![if name.has(1) { name.message(1).row("snn") } else { Value::Nil }, name.rows(2, "ssn")].into()
}

fn perf_target(target: &Fields) -> Value {
    match target.number(1) {
        1 => case("Processes", target.field(2, 'N')),
        2 => case("Threads", target.field(2, 'N')),
        3 => case("Named", target.field(3, 's')),
        4 => case("Launch", target.numbers(2).next().unwrap_or(0)),
        _ => "All".into(),
    }
}

fn case(name: &str, payload: impl Into<Value>) -> Value {
    Value::Map(vec![(name.into(), payload.into())])
}

fn encoded(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, value).expect("a Vec has room for any value");
    bytes
}

/// A protobuf message: each field's number, with its value if it is a number or else its bytes.
#[derive(Default)]
struct Fields<'a>(Vec<(u64, u64, &'a [u8])>);

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    prost::decode_length_delimiter(bytes).ok().map(|number| number as u64)
}

impl<'a> Fields<'a> {
    fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let key = varint(&mut bytes)?;
            let (value, size) = match key & 7 {
                0 => (varint(&mut bytes)?, 0),
                1 => (u64::from_le_bytes(*bytes.first_chunk()?), 8),
                2 => (0, varint(&mut bytes)? as usize),
                _ => return None,
            };
            fields.push((key >> 3, value, bytes.split_off(..size)?));
        }
        Some(Self(fields))
    }

    fn all(&self, number: u64) -> impl Iterator<Item = (u64, &'a [u8])> {
        self.0.iter().filter(move |field| field.0 == number).map(|field| (field.1, field.2))
    }

    fn has(&self, number: u64) -> bool {
        self.all(number).next().is_some()
    }

    fn number(&self, number: u64) -> u64 {
        self.all(number).next().unwrap_or_default().0
    }

    fn bytes(&self, number: u64) -> &'a [u8] {
        self.all(number).next().unwrap_or_default().1
    }

    fn numbers(&self, number: u64) -> impl Iterator<Item = u64> {
        let mut packed = self.bytes(number);
        std::iter::from_fn(move || varint(&mut packed))
    }

    fn messages(&self, number: u64) -> impl Iterator<Item = Self> {
        self.all(number).map(|(_, bytes)| Self::parse(bytes).unwrap_or_default())
    }

    fn message(&self, number: u64) -> Self {
        self.messages(number).next().unwrap_or_default()
    }

    /// The case of a `oneof`, and its message if it is one.
    fn first_of(&self, numbers: std::ops::RangeInclusive<u64>) -> Option<(u64, Self)> {
        self.0.iter().find(|field| numbers.contains(&field.0)).map(|field| (field.0, self.message(field.0)))
    }

    /// A capital letter is a list.
    fn field(&self, number: u64, kind: char) -> Value {
        let text = |bytes| Value::from(String::from_utf8_lossy(bytes));
        let (value, bytes) = (self.number(number), self.bytes(number));
        match kind {
            'b' => (value != 0).into(),
            'f' => f64::from_bits(value).into(),
            'i' => (value as i32).into(),
            // Of a file: `unreadable` was the first kind, and is the last.
            'k' => ((value % 4 + 3) % 4).into(),
            'o' => self.optional(number, 'n'),
            's' => text(bytes),
            't' => perf_target(&self.message(number)),
            'y' => bytes.into(),
            // Frames were three 64-bit words each, and the second is of 32 bits.
            'F' => Value::Binary(bytes.chunks_exact(24).flat_map(|it| [&it[..12], &it[16..]].concat()).collect()),
            'N' => self.numbers(number).collect(),
            'S' => self.all(number).map(|(_, bytes)| text(bytes)).collect(),
            _ => value.into(),
        }
    }

    fn optional(&self, number: u64, kind: char) -> Value {
        if self.has(number) { self.field(number, kind) } else { Value::Nil }
    }

    /// A record of fields 1, 2 and so on, with a letter for the kind of each. `-` skips one.
    fn row(&self, kinds: &str) -> Value {
        (1..).zip(kinds.chars()).filter(|it| it.1 != '-').map(|(number, kind)| self.field(number, kind)).collect()
    }

    fn rows(&self, number: u64, kinds: &str) -> Value {
        self.list(number, |message| message.row(kinds))
    }

    fn list(&self, number: u64, mut element: impl FnMut(&Fields) -> Value) -> Value {
        self.messages(number).map(|message| element(&message)).collect()
    }
}
