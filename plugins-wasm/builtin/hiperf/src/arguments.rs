//! Reads `record_args`, which are the options of `hiperf record`.

use std::str::FromStr;

use hiprofiler_sdk::perf::{CallGraph, Options, Target};
use hiprofiler_sdk::sampling::Clock;

/// The options that have no effect here: each with whether it takes a value, and what happens in its place.
const NOT_HONOURED: [(&str, bool, &str); 17] = [
    ("--add-counter", true, "samples carry no counters: use `hiprofiler stat`"),
    ("--append-smo-data", false, "only OpenHarmony has merged libraries"),
    ("--backtrack", false, "use `hiprofiler record --keep-last`"),
    ("--backtrack-sec", true, "use `hiprofiler record --keep-last`"),
    ("--cmdline-size", true, "threads are named without that table"),
    ("--control", true, "the capture starts and stops the sampling"),
    ("--cpu-limit", true, "the sysctl kernel.perf_cpu_time_max_percent is left as it is"),
    ("--dedup_stack", false, "each sample has its own stack"),
    ("--delay-unwind", false, "stacks are unwound while recording"),
    ("--disable-unwind", false, "raw stacks are never stored"),
    ("--pipe_input", true, "the capture starts and stops the sampling"),
    ("--pipe_output", true, "the capture starts and stops the sampling"),
    ("--report", false, "use `hiprofiler report`"),
    ("--restart", false, "running processes of that name are sampled, and so are later ones"),
    ("-j", true, "branch stacks are not recorded"),
    ("-o", true, "set outfile_name"),
    ("-z", false, "the file is not compressed"),
];
/// What these ask for is always so.
const ALWAYS: [&str; 4] =
    ["--kernel-callchain", "--disable-callstack-expand", "--enable-debuginfo-symbolic", "--parallel-symbolic"];
const MOST_FREQUENCY: u32 = 100_000;

#[derive(Debug, Default)]
pub struct Arguments {
    pub options: Options,
    pub clock: Clock,
    pub no_lines: bool,
    pub duration_ns: Option<u64>,
    pub data_limit: Option<u64>,
    pub excluded_tids: Vec<u32>,
    pub excluded_threads: Vec<String>,
    pub excluded_processes: Vec<String>,
    pub is_verbose: bool,
    pub warnings: Vec<String>,
    /// The option that named the target.
    pub target_option: Option<String>,
}

impl Arguments {
    /// The options apply on top of the typed settings.
    pub fn parse(text: &str, typed: Option<Self>) -> Result<Self, String> {
        let is_typed = typed.is_some();
        let no_events = || Self { options: Options { events: Vec::new(), ..Options::default() }, ..Self::default() };
        let mut parsed = typed.unwrap_or_else(no_events);
        let mut words = split(text).into_iter().peekable();
        while let Some(option) = words.next() {
            if let Some(&(_, takes_value, instead)) = NOT_HONOURED.iter().find(|known| known.0 == option) {
                words.next_if(|_| takes_value);
                parsed.warnings.push(format!("{option} has no effect: {instead}"));
            } else if !option.starts_with('-') || option == "--" {
                let remedy = "the daemon launches nothing: use `hiprofiler record -- COMMAND`";
                return Err(format!(
                    "record_args has {option:?} where an option should be. If it is a command, {remedy}"
                ));
            } else if !parsed.apply(&option, &mut || words.next().ok_or_else(|| format!("{option} needs a value")))? {
                words.next_if(|value| !value.starts_with('-'));
                parsed.warnings.push(format!("{option} has no effect: it is not an option that we know"));
            }
        }
        if parsed.options.frequency != 0 && parsed.options.period != 0 {
            return Err("record_args has both -f and --period: give one".into());
        } else if parsed.options.events.is_empty() {
            parsed.options.events.push("hw-cpu-cycles".into());
        }
        if parsed.target_option.is_none() && !is_typed {
            parsed.warnings.push("record_args names no target, so the whole system is sampled, as with -a".into());
        }
        Ok(parsed)
    }

    /// Returns whether the option is known.
    fn apply(&mut self, option: &str, value: &mut dyn FnMut() -> Result<String, String>) -> Result<bool, String> {
        let options = &mut self.options;
        match option {
            "-a" => self.aim(option, Target::All)?,
            "-p" => self.aim(option, Target::Processes(list(option, &value()?)?))?,
            "-t" => self.aim(option, Target::Threads(list(option, &value()?)?))?,
            "--app" => self.aim(option, Target::Named(value()?))?,
            "--launch" => self.aim(option, Target::Launch(one(option, &value()?)?))?,
            "--chkms" => {
                if one::<u32>(option, &value()?)? != 10 {
                    self.warnings.push("--chkms has no effect: the app is looked for every 10 ms".into());
                }
            }
            "-c" => options.cpus.extend(list::<u32>(option, &value()?)?),
            "--no-inherit" => options.inherit = false,
            "--exclude-hiperf" => options.exclude_profiler = true,
            "--exclude-tid" => self.excluded_tids.extend(list::<u32>(option, &value()?)?),
            "--exclude-thread" => self.excluded_threads.extend(list::<String>(option, &value()?)?),
            "--exclude-process" => self.excluded_processes.extend(list::<String>(option, &value()?)?),
            "-e" => options.events.extend(list::<String>(option, &value()?)?),
            "-g" => {
                let events = value().ok().filter(|events| !events.starts_with('-'));
                let events = events.ok_or("-g needs a list of events. For call graphs, write --call-stack dwarf")?;
                options.events.push(format!("{{{}}}", list::<String>(option, &events)?.join(",")));
            }
            "-f" => options.frequency = within(option, &value()?, 1..=MOST_FREQUENCY)?,
            "--period" => options.period = within(option, &value()?, 1..=i64::MAX as u64)?,
            "-d" => self.duration_ns = Some((within(option, &value()?, 0.1..=10_000.0)? * 1e9) as u64),
            "--data-limit" => self.data_limit = Some(size(&value()?)?),
            "-s" | "--call-stack" => (options.call_graph, options.stack_bytes) = call_graph(&value()?)?,
            "--callchain-useronly" => options.kernel_frames = false,
            "--symbol-dir" => options.symbol_folders.extend(list::<String>(option, &value()?)?),
            "--offcpu" => options.off_cpu = true,
            "--raw-data" => options.raw = true,
            "--clockid" => self.choose_clock(&value()?)?,
            "-m" => options.buffer_pages = within(option, &value()?, 2..=1024)?,
            "--verbose" | "--dumpoptions" => self.is_verbose = true,
            _ => return Ok(ALWAYS.contains(&option)),
        }
        Ok(true)
    }

    fn aim(&mut self, option: &str, target: Target) -> Result<(), String> {
        let earlier = self.target_option.replace(option.to_owned());
        match (&mut self.options.target, target) {
            (Target::Processes(ids), Target::Processes(more)) | (Target::Threads(ids), Target::Threads(more)) => {
                ids.extend(more);
            }
            (present, target) => match earlier {
                Some(earlier) if *present != target => {
                    return Err(format!("record_args names two targets, with {earlier} and {option}: give one"));
                }
                _ => *present = target,
            },
        }
        Ok(())
    }

    fn choose_clock(&mut self, name: &str) -> Result<(), String> {
        self.clock = match name {
            "realtime" => Clock::Real,
            "monotonic" => Clock::Monotonic,
            "boottime" => Clock::Boot,
            "monotonic_raw" | "clock_tai" => {
                self.warnings.push(format!("--clockid {name} has no effect: the file uses boottime, and says so"));
                Clock::Boot
            }
            _ => return Err(format!("--clockid is {name:?}: write boottime, monotonic or realtime")),
        };
        Ok(())
    }
}

/// At white space, as hiperf does. A backslash keeps the next character in its word.
fn split(text: &str) -> Vec<String> {
    let (mut words, mut characters) = (vec![String::new()], text.chars());
    while let Some(character) = characters.next() {
        match (character, words.last_mut()) {
            ('\\', Some(word)) => word.extend(characters.next()),
            (_, Some(word)) if !character.is_whitespace() => word.push(character),
            _ => words.push(String::new()),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

fn one<T: FromStr>(option: &str, text: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("{option} has {text:?}, and needs a number that is not negative"))
}

fn list<T: FromStr>(option: &str, text: &str) -> Result<Vec<T>, String> {
    text.split(',').filter(|part| !part.is_empty()).map(|part| one(option, part)).collect()
}

fn within<T>(option: &str, text: &str, range: std::ops::RangeInclusive<T>) -> Result<T, String>
where
    T: FromStr + PartialOrd + std::fmt::Display,
{
    let fault = || format!("{option} is {text}, and must be from {} to {}", range.start(), range.end());
    text.parse().ok().filter(|value| range.contains(value)).ok_or_else(fault)
}

fn size(text: &str) -> Result<u64, String> {
    let upper = text.to_ascii_uppercase();
    let scaled = |(unit, shift): (&str, u32)| upper.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(1 << shift);
    let bytes = [("K", 10), ("M", 20), ("G", 30), ("", 0)].into_iter().find_map(scaled).filter(|&bytes| bytes > 0);
    bytes.ok_or_else(|| format!("--data-limit is {text:?}: write a size such as 500K, 20M or 1G"))
}

fn call_graph(text: &str) -> Result<(CallGraph, u32), String> {
    match text.split_once(',') {
        None if text == "fp" => Ok((CallGraph::FramePointers, 0)),
        None if text == "dwarf" => Ok((CallGraph::Dwarf, 0)),
        Some(("dwarf", bytes)) => Ok((CallGraph::Dwarf, within("the stack size", bytes, 8..=65528)?)),
        _ => Err(format!("--call-stack is {text:?}: write fp, dwarf or dwarf,SIZE")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manuals_example_is_read_whole() {
        let text = "-f 1000 -a --cpu-limit 100 -e hw-cpu-cycles,sched:sched_waking --call-stack dwarf \
                    --clockid monotonic --offcpu -m 256";
        let Arguments { options, clock, warnings, .. } = Arguments::parse(text, None).unwrap();
        let events = vec!["hw-cpu-cycles".into(), "sched:sched_waking".into()];
        let (call_graph, off_cpu) = (CallGraph::Dwarf, true);
        assert_eq!(
            options,
            Options { events, frequency: 1000, call_graph, off_cpu, buffer_pages: 256, ..Options::default() }
        );
        assert_eq!((clock, warnings.len()), (Clock::Monotonic, 1));
        assert!(warnings[0].starts_with("--cpu-limit has no effect"));
    }

    #[test]
    fn every_option_without_effect_is_named_and_takes_only_its_own_value() {
        let parsed = Arguments::parse("-j any -z --new 5 --newer\r\n-p 1,2  -p 3 --data-limit 2k", None).unwrap();
        let named: Vec<_> = parsed.warnings.iter().map(|warning| warning.split(' ').next().unwrap()).collect();
        assert_eq!(named, ["-j", "-z", "--new", "--newer"]);
        assert_eq!((parsed.options.target, parsed.data_limit), (Target::Processes(vec![1, 2, 3]), Some(2048)));
    }

    #[test]
    fn a_name_may_hold_a_space() {
        assert_eq!(
            Arguments::parse(r"--app Web\ Content", None).unwrap().options.target,
            Target::Named("Web Content".into())
        );
    }

    #[test]
    fn mistakes_are_named() {
        for (text, fault) in [
            ("-a -p 1", "two targets"),
            ("-p -1", "not negative"),
            ("-a -f 0", "from 1 to 100000"),
            ("-a -f 9 --period 9", "both"),
            ("-a -s lbr", "fp, dwarf"),
            ("-g -a", "--call-stack dwarf"),
            ("-a -e", "needs a value"),
            ("sleep 1", "launches nothing"),
        ] {
            let error = Arguments::parse(text, None).unwrap_err();
            assert!(error.contains(fault), "{text}: {error}");
        }
    }
}
