//! Turns the probes that a plugin asks for into the kernel's events, within its grant.

mod fields;
mod hits;

use std::collections::BTreeMap;
use std::os::fd::AsRawFd;

use hiprofiler_access::{Access, ErrorKind, ProbeError};
use hiprofiler_contract::perf::{self, Beginning, Ending, Probe, Site};
use hiprofiler_ftrace_format::EventFormat;
use hiprofiler_ftrace_probe::{Concealer, Definitions, Tracefs};
use hiprofiler_manifest::Spec;
use hiprofiler_stacks::probing::{Exit, Function, MOST_ARGUMENTS, MOST_FUNCTIONS, Operand, Shape};
use hiprofiler_stacks::{Arch, Probed, Stacks};
use hiprofiler_text::{for_terminal, matches, none_called};

use crate::{Result, events};
pub use hits::Hits;

/// In a sample's `event`, this plus an index stands for a site. In a record's, it stands for one of [`Probes::events`].
pub const FIRST_SITE: usize = 1 << 16;

const MOST_PROBES: usize = 32;
const MOST_SITES: usize = 16_384;
/// Each takes a descriptor for every thread and CPU.
const MOST_TRACEPOINTS: usize = 128;
const MOST_BUDGET: u32 = 2_000_000;
/// How many calls of a kernel function may be under way before the kernel misses returns.
const KERNEL_RETURN: &str = "r1024";

/// One of the kernel's events.
#[derive(Debug, Clone, Copy)]
pub struct Event {
    pub probe: usize,
    pub id: u64,
    pub has_stack: bool,
    pub is_everywhere: bool,
    pub is_in_program: bool,
    has_text: bool,
    layout: Layout,
}

/// The common fields, the function, and the address that it returns to.
const RETURN_HEADER_BYTES: usize = 24;

impl Event {
    /// Where a function of the kernel returns to, if this is a record of that.
    pub fn return_address(&self, record: &[u8]) -> Option<u64> {
        let header =
            record.get(..RETURN_HEADER_BYTES).filter(|_| matches!(self.layout, Layout::Ours(RETURN_HEADER_BYTES)));
        header?.last_chunk().copied().map(u64::from_le_bytes)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// With its site.
    Tracepoint(usize),
    /// With where our fields begin.
    Ours(usize),
}

#[derive(Default)]
pub struct Probes {
    pub events: Vec<Event>,
    /// Each probe's spelling, and its hits a second.
    pub budgets: Vec<(String, u32)>,
    pub told: perf::Probes,
    /// For a plugin that may not see kernel addresses.
    formats: Option<Vec<EventFormat>>,
    definitions: Option<Definitions>,
    /// The path and the offset of each function, with the probe that has it.
    taken: BTreeMap<(String, u64), usize>,
}

/// What is known while one probe is added.
struct Asked<'a> {
    index: usize,
    probe: &'a Probe,
    access: &'a Access,
    warnings: &'a mut Vec<String>,
    /// The numbers of its events, by whether they are of the kernel's returns, have a text, and have a stack.
    events: BTreeMap<[bool; 3], usize>,
}

impl Probes {
    /// `targets` are the processes whose binaries are meant, and whether they are not simply all.
    pub fn new(
        access: &Access,
        asked: &[Probe],
        targets: (&[u32], bool),
        stacks: &mut Stacks,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let invalid = |message: String| ProbeError::new(ErrorKind::Invalid, message);
        if asked.len() > MOST_PROBES {
            return Err(invalid(format!("name at most {MOST_PROBES} probes: a name may have * in it")));
        }
        let mut probes = Self { formats: (!access.granted.kernel_addresses).then(Vec::new), ..Self::default() };
        for (index, probe) in asked.iter().enumerate() {
            let spec: Spec = probe.spec.parse().map_err(invalid)?;
            access.check_system_wide("a probe")?;
            if (probe.arguments || probe.text_argument.is_some()) && !access.granted.arguments {
                return Err(ProbeError::denied("the plugin was not granted arguments"));
            } else if probe.text_argument.is_some_and(|index| index as usize >= MOST_ARGUMENTS) {
                return Err(invalid(format!("a string must be one of the arguments 0 to {}", MOST_ARGUMENTS - 1)));
            } else if probe.everywhere
                && !(matches!(spec, Spec::Tracepoint { .. }) && access.granted.sees_all_processes())
            {
                return Err(ProbeError::denied(
                    "only a tracepoint can be probed everywhere, and that needs all processes",
                ));
            }
            // Each is about a quarter of one CPU.
            let usual = match spec {
                Spec::Function { .. } => 25_000,
                Spec::Usdt { .. } | Spec::Kernel { .. } => 100_000,
                Spec::Tracepoint { .. } => 500_000,
            };
            probes
                .budgets
                .push((spec.to_string(), if probe.budget == 0 { usual } else { probe.budget.min(MOST_BUDGET) }));
            let asked = Asked { index, probe, access, warnings, events: BTreeMap::new() };
            probes
                .add(&spec, asked, targets, stacks)
                .map_err(|error| ProbeError::new(error.kind, format!("{}: {error}", for_terminal(&probe.spec))))?;
        }
        Ok(probes)
    }

    fn add(&mut self, spec: &Spec, mut asked: Asked<'_>, targets: (&[u32], bool), stacks: &mut Stacks) -> Result<()> {
        let is_same_kind = |granted: &Spec| std::mem::discriminant(granted) == std::mem::discriminant(spec);
        match spec {
            Spec::Tracepoint { name } => return self.add_tracepoints(name, &asked),
            _ if !asked.access.granted.probes.iter().any(is_same_kind) => return Err(not_granted()),
            Spec::Kernel { name } => self.add_kernel_functions(name, &mut asked)?,
            Spec::Function { path, name } | Spec::Usdt { path, name } => {
                self.definitions()?.require("uprobe")?;
                let binaries = stacks.probe(targets, path, matches!(spec, Spec::Usdt { .. }), name)?;
                binaries.into_iter().try_for_each(|binary| self.add_binary(binary, &mut asked))?;
            }
        }
        let before = self.events.len();
        for ([is_return, has_text, has_stack], number) in asked.events {
            let layout = Layout::Ours(if is_return { RETURN_HEADER_BYTES } else { 16 });
            let (probe, is_in_program) = (asked.index, !matches!(spec, Spec::Kernel { .. }));
            let event = |id| Event { probe, id, has_stack, is_everywhere: false, is_in_program, has_text, layout };
            let id = self.definitions()?.id(number);
            self.events.extend(id.map(event));
        }
        if self.events.len() == before { Err(not_granted()) } else { Ok(()) }
    }

    fn definitions(&mut self) -> Result<&Definitions> {
        let definitions = self.definitions.take().map_or_else(Definitions::new, Ok)?;
        Ok(self.definitions.insert(definitions))
    }

    fn add_tracepoints(&mut self, pattern: &str, asked: &Asked<'_>) -> Result<()> {
        let (names, tracefs) = (events::tracepoints_like(pattern, asked.access)?, Tracefs::open()?);
        if self.events.len() + names.len() > MOST_TRACEPOINTS {
            return Err(ProbeError::new(
                ErrorKind::TooLarge,
                format!("{} tracepoints match, and the limit is {MOST_TRACEPOINTS} in all", names.len()),
            ));
        }
        for name in names {
            if name == "printk/console" && !asked.access.granted.kernel_log {
                return Err(ProbeError::denied("the plugin was not granted the kernel's log"));
            }
            let (id, format) =
                (events::tracepoint_id(&name, asked.access)?, tracefs.read(&format!("events/{name}/format"))?);
            self.formats.iter_mut().for_each(|formats| formats.extend(EventFormat::parse(&format, 8)));
            let probed = self.tell(asked, name.replacen('/', ":", 1), false, vec![Shape::Missing]);
            self.told.probed[probed as usize].format = format;
            let layout = Layout::Tracepoint(self.told.sites.len());
            self.told.sites.push(Site { probed, beginning: Beginning::Point, ending: Ending::Nothing });
            let &Probe { stack: has_stack, everywhere: is_everywhere, .. } = asked.probe;
            self.events.push(Event {
                probe: asked.index,
                id,
                has_stack: has_stack && !is_everywhere,
                is_everywhere,
                is_in_program: false,
                has_text: false,
                layout,
            });
        }
        Ok(())
    }

    fn add_kernel_functions(&mut self, pattern: &str, asked: &mut Asked<'_>) -> Result<()> {
        self.definitions()?.require("kprobe")?;
        if !asked.access.granted.kernel_addresses {
            return Err(ProbeError::denied("the plugin was not granted kernel addresses"));
        }
        let symbols = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
        let name_of = |line| match Vec::from_iter(str::split_ascii_whitespace(line))[..] {
            [_, "t" | "T" | "w" | "W", name, ..] if !name.contains(".cold") && !name.starts_with("__pfx_") => {
                Some(name)
            }
            _ => None,
        };
        let mut names = Vec::from_iter(symbols.lines().filter_map(name_of).filter(|name| matches(pattern, name)));
        names.sort_unstable();
        names.dedup();
        if names.is_empty() {
            return Err(ProbeError::new(
                ErrorKind::NotFound,
                none_called("function of the kernel", pattern, symbols.lines().filter_map(name_of)),
            ));
        } else if names.len() > MOST_FUNCTIONS {
            return Err(ProbeError::new(
                ErrorKind::TooLarge,
                format!("{} functions match, and the limit is {MOST_FUNCTIONS}", names.len()),
            ));
        }
        names.retain(|&name| {
            asked.access.granted.probes.iter().any(|it| it.covers(&Spec::Kernel { name: name.into() }))
        });
        if Arch::HOST == Arch::Arm {
            return Err(ProbeError::new(ErrorKind::Unsupported, "kprobes need a 64-bit kernel: probe a tracepoint"));
        }
        let arguments = Arch::HOST.argument_registers(false).map(|name| Operand::Register(name.into()));
        let (count, mut refused) = (names.len(), Vec::new());
        for name in names {
            let probed = self.tell(asked, name.into(), true, vec![Shape::Unknown; 1 + MOST_ARGUMENTS]);
            let (start, end) = (
                Site { probed, beginning: Beginning::Call, ending: Ending::Nothing },
                Site { probed, beginning: Beginning::Nothing, ending: Ending::Returns },
            );
            let defined = self.define(asked, (KERNEL_RETURN, name), end, fields::Call::InKernel, &[]);
            refused.extend(
                defined
                    .and_then(|()| self.define(asked, ("p", name), start, fields::Call::InKernel, &arguments))
                    .err()
                    .map(|_| name),
            );
        }
        let refusal = |first| {
            format!(
                "the kernel refuses a probe on {first}, as it does where it has two such functions or needs that one for probes"
            )
        };
        match refused[..] {
            [] => {}
            [first, ..] if refused.len() == count => {
                return Err(ProbeError::new(ErrorKind::Unsupported, refusal(first)));
            }
            [first, ..] => asked.warnings.push(format!("{} functions are left out: {}", refused.len(), refusal(first))),
        }
        Ok(())
    }

    fn add_binary(&mut self, Probed { file, path, found }: Probed, asked: &mut Asked<'_>) -> Result<()> {
        asked.warnings.extend(
            found.refusals.iter().take(8).map(|refusal| for_terminal(&format!("{path}: {refusal}")).into_owned()),
        );
        let is_granted = |function: &Function| {
            let (path, name) = (path.clone(), function.name.clone());
            let spec = if function.is_call { Spec::Function { path, name } } else { Spec::Usdt { path, name } };
            asked.access.granted.probes.iter().any(|granted| granted.covers(&spec))
        };
        // Functions share their exits, so a part of them cannot be left out.
        if let Some(function) = found.functions.iter().find(|function| !is_granted(function)) {
            let name = for_terminal(&format!("{} in {path}", function.name)).into_owned();
            return Err(ProbeError::denied(format!("{name} is not among the probes that the plugin was granted")));
        }
        for function in &found.functions {
            if *self.taken.entry((path.clone(), function.offset)).or_insert(asked.index) != asked.index {
                let message = format!(
                    "an earlier probe has {} too, and each call would count twice",
                    for_terminal(&function.name)
                );
                return Err(ProbeError::new(ErrorKind::Invalid, message));
            }
        }
        if let Some(index) =
            asked.probe.text_argument.filter(|&at| found.functions.iter().all(|it| it.arguments.len() <= at as usize))
        {
            asked.warnings.push(format!(
                "{} has no argument {index} to read a string from: only integers and pointers count",
                for_terminal(&asked.probe.spec)
            ));
        }
        // By file offset: the function that begins there, and the exit with a function that has it.
        let mut sites = BTreeMap::<u64, (Option<usize>, Option<(Exit, usize)>)>::new();
        sites.extend(found.functions.iter().enumerate().map(|(index, it)| (it.offset, (Some(index), None))));
        found.exits.iter().for_each(|(&offset, &exit)| sites.entry(offset).or_default().1 = Some(exit));
        let first = self.told.probed.len();
        for function in &found.functions {
            let shapes =
                [function.result].into_iter().chain(function.arguments.iter().map(|it| it.1).take(MOST_ARGUMENTS));
            self.tell(asked, function.name.clone(), function.is_go, shapes.collect());
        }
        for (offset, (begun, exit)) in sites {
            let Some((index, function)) =
                begun.or(exit.map(|it| it.1)).and_then(|at| Some((at, found.functions.get(at)?)))
            else {
                continue;
            };
            let beginning = match begun {
                None => Beginning::Nothing,
                Some(_) if function.is_call => Beginning::Call,
                Some(_) => Beginning::Point,
            };
            let ending = exit.map_or(Ending::Nothing, |(exit, _)| match exit {
                Exit::Returns => Ending::Returns,
                Exit::HandsOver => Ending::HandsOver,
                Exit::MayLeave => Ending::MayLeave,
                Exit::Leaves => Ending::Leaves,
            });
            let semaphore =
                if function.semaphore == 0 { String::new() } else { format!("({:#x})", function.semaphore) };
            let place = format!("/proc/self/fd/{}:{offset:#x}{semaphore}", file.as_raw_fd());
            let arguments =
                Vec::from_iter(function.arguments.iter().filter(|_| begun.is_some()).map(|it| it.0.clone()));
            let call = if function.is_go { fields::Call::OfGoroutine } else { fields::Call::OnStack };
            self.define(
                asked,
                ("p", &place),
                Site { probed: (first + index) as u32, beginning, ending },
                call,
                &arguments,
            )?;
        }
        Ok(())
    }

    /// `shapes` are of the result and then the arguments. Returns its index.
    fn tell(&mut self, asked: &Asked<'_>, name: String, nests: bool, shapes: Vec<Shape>) -> u32 {
        let mut kinds = shapes.iter().filter(|_| asked.probe.arguments).map(|&shape| match shape {
            Shape::Missing => perf::Shape::Missing,
            Shape::Unknown => perf::Shape::Unknown,
            Shape::Signed(bytes) => perf::Shape::Signed(bytes),
            Shape::Unsigned(bytes) => perf::Shape::Unsigned(bytes),
            Shape::Address => perf::Shape::Address,
        });
        let (probe, result, format) = (asked.index as u32, kinds.next().unwrap_or_default(), String::new());
        self.told.probed.push(perf::Probed { probe, name, nests, arguments: kinds.collect(), result, format });
        self.told.probed.len() as u32 - 1
    }

    fn define(
        &mut self,
        asked: &mut Asked<'_>,
        (kind, place): (&str, &str),
        site: Site,
        call: fields::Call,
        arguments: &[Operand],
    ) -> Result<()> {
        if self.told.sites.len() == MOST_SITES {
            return Err(ProbeError::new(
                ErrorKind::TooLarge,
                format!("the probes need over {MOST_SITES} places in code: name fewer functions"),
            ));
        }
        let text = asked.probe.text_argument.and_then(|index| arguments.get(index as usize));
        let has_stack = asked.probe.stack
            && (site.beginning == Beginning::Point || !matches!(site.ending, Ending::Nothing | Ending::HandsOver));
        let class = [kind == KERNEL_RETURN, text.is_some(), has_stack];
        let number = class.iter().fold(asked.index, |number, &bit| 2 * number + usize::from(bit));
        let fields = fields::of(self.told.sites.len(), call, asked.probe.arguments.then_some(arguments), text);
        self.definitions()?.add(kind, number, &format!("{place} {fields}"))?;
        asked.events.insert(class, number);
        self.told.sites.push(site);
        Ok(())
    }

    /// Hides kernel addresses in tracepoints' payloads, for a plugin that may not see them.
    fn concealer(&self) -> Option<Concealer> {
        let mut concealer = Concealer::default();
        self.formats.as_ref()?.iter().for_each(|format| concealer.add_event(format.clone()));
        Some(concealer)
    }
}

fn not_granted() -> ProbeError {
    ProbeError::denied("it is not among the probes that the plugin was granted")
}
