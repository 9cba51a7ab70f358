//! The stacks of all measures, as tables that refer to each other by index.

use anyhow::Result;
use hiprofiler_analysis::profile::{Frame, FrameId, Interner, Profile, Thread, Unit};
use hiprofiler_analysis::{Selection, Weight};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use ts_rs::TS;

use crate::html::options::Options;
use crate::html::text::Text;

/// A place in a function.
#[derive(Debug, Clone, Copy)]
pub struct Site<'a> {
    pub frame: Frame<'a>,
    pub function: u32,
    /// A source file and a line.
    pub line: Option<(u32, u32)>,
    /// A listing and a row of it.
    pub instruction: Option<(u32, u32)>,
    is_inlined: bool,
}

#[derive(Serialize, TS)]
#[ts(rename = "Measure")]
struct Weights<'a> {
    event: Option<Text<'a>>,
    measure: Text<'a>,
    unit: Unit,
    /// A thread, a stack, their weight, and how many samples or allocations it is of.
    samples: Vec<(u32, u32, u64, u64)>,
    /// A tid, why some of its stacks are not whole, and their weight.
    cuts: Vec<(i64, Text<'a>, u64)>,
}

#[derive(Default)]
pub struct Stacks<'a> {
    pub libraries: Interner<&'a str>,
    /// With their libraries.
    pub functions: Interner<(&'a str, u32)>,
    pub files: Interner<String>,
    pub sites: Vec<Site<'a>>,
    /// Each stack is its innermost site and the stack of its caller, so stacks share their outer parts.
    links: Interner<(Option<u32>, u32)>,
    threads: Interner<Thread<'a>>,
    measures: Vec<Weights<'a>>,
}

#[derive(Serialize, TS)]
pub struct Tables<'a> {
    libraries: Vec<Text<'a>>,
    functions: Vec<(Text<'a>, u32)>,
    files: Vec<Text<'a>>,
    sites: Vec<SiteRow>,
    /// By stack: how far back its caller's stack is, or 0. That compresses much better than its index.
    callers_back: Vec<u32>,
    innermost: Vec<u32>,
    threads: Vec<(i64, i64, Text<'a>)>,
    measures: Vec<Weights<'a>>,
}

/// The last four fields of a [`Site`].
#[derive(Serialize, TS)]
struct SiteRow(u32, Option<(u32, u32)>, Option<(u32, u32)>, bool);

impl Tables<'_> {
    pub fn is_empty(&self) -> bool {
        self.sites.is_empty()
    }
}

impl<'a> Stacks<'a> {
    pub fn new(selection: &Selection<'a>, profiles: &[(Weight, Profile<'a>)]) -> Result<Self> {
        let inlined = FxHashSet::from_iter(selection.stacks.frames.iter().filter(|it| it.is_inlined).map(Frame::from));
        let (mut all, mut sites) = (Self::default(), FxHashMap::default());
        for (weight, profile) in profiles {
            let (mut site_of, mut stack_of) = (FxHashMap::<FrameId, u32>::default(), FxHashMap::default());
            let mut samples = Vec::new();
            for sample in profile.sums() {
                let stack = *stack_of.entry(sample.stack).or_insert_with(|| {
                    profile.frame_ids(sample.stack).iter().rev().fold(None, |caller, &id| {
                        let site = *site_of.entry(id).or_insert_with(|| {
                            *sites
                                .entry(profile.frame_of(id))
                                .or_insert_with_key(|&frame| all.add_site(*frame, inlined.contains(frame)))
                        });
                        Some(all.links.number((caller, site)))
                    })
                });
                let thread = all.threads.number(*profile.thread_of(sample.thread));
                samples.extend(stack.map(|stack| (thread, stack, sample.weight, sample.count)));
            }
            let (event, measure) = (profile.event.map(Text::from), profile.measure.into());
            let cuts = selection.cuts(*weight)?.into_iter().map(|((_, tid, why), weight)| (tid, why.into(), weight));
            all.measures.push(Weights { event, measure, unit: profile.unit, samples, cuts: cuts.collect() });
        }
        Ok(all)
    }

    fn add_site(&mut self, frame: Frame<'a>, is_inlined: bool) -> u32 {
        let function = self.functions.number((frame.function, self.libraries.number(frame.library)));
        let line = self.line(frame.file, frame.line);
        self.sites.push(Site { frame, function, line, instruction: None, is_inlined });
        self.sites.len() as u32 - 1
    }

    pub fn line(&mut self, file: &str, line: u32) -> Option<(u32, u32)> {
        (!file.is_empty() && line != 0).then(|| (self.files.number(file.into()), line))
    }

    pub fn threads(&self) -> impl Iterator<Item = Thread<'a>> {
        self.threads.values().iter().copied()
    }

    /// The indices of the sites that get source and disassembly, from the function with the largest share down.
    pub fn to_annotate(&self, options: &Options) -> Vec<usize> {
        if options.sources.is_none() && !options.disassembly {
            return Vec::new();
        }
        let shares = self.largest_shares();
        let share = |&site: &usize| shares[self.sites[site].function as usize];
        let is_wanted = |site: &usize| {
            let (library, filter) = (&self.sites[*site].frame.library, options.binary_filter);
            100.0 * share(site) >= options.least_percent
                && (filter.is_empty() || filter.iter().any(|part| library.contains(part)))
        };
        let mut chosen: Vec<usize> = (0..self.sites.len()).filter(is_wanted).collect();
        chosen.sort_by(|a, b| share(b).total_cmp(&share(a)));
        chosen
    }

    /// For each function, with what it calls, in the measure where that is most.
    fn largest_shares(&self) -> Vec<f64> {
        let mut shares = vec![0.0_f64; self.functions.values().len()];
        for Weights { samples, .. } in &self.measures {
            // With the last sample that was counted, so that recursion counts once.
            let (mut sums, mut total) = (vec![(0, usize::MAX); shares.len()], 0);
            for (index, &(_, stack, weight, _)) in samples.iter().enumerate() {
                let link = |stack: u32| self.links.values()[stack as usize];
                for (_, site) in std::iter::successors(Some(link(stack)), |(caller, _)| caller.map(link)) {
                    let sum = &mut sums[self.sites[site as usize].function as usize];
                    *sum = (sum.0 + if sum.1 == index { 0 } else { weight }, index);
                }
                total += weight;
            }
            for (share, (sum, _)) in shares.iter_mut().zip(sums) {
                *share = share.max(sum as f64 / total.max(1) as f64);
            }
        }
        shares
    }

    pub fn into_tables(self) -> Tables<'a> {
        let links = self.links.values();
        let back = |(stack, (caller, _)): (u32, &(Option<u32>, u32))| stack - caller.unwrap_or(stack);
        Tables {
            libraries: self.libraries.values().iter().map(|&path| path.into()).collect(),
            functions: self.functions.values().iter().map(|&(name, library)| (name.into(), library)).collect(),
            files: self.files.values().iter().map(|path| path.clone().into()).collect(),
            sites: self
                .sites
                .iter()
                .map(|site| SiteRow(site.function, site.line, site.instruction, site.is_inlined))
                .collect(),
            callers_back: (0..).zip(links).map(back).collect(),
            innermost: links.iter().map(|&(_, site)| site).collect(),
            threads: self.threads().map(|it| (it.pid, it.tid, it.name.into())).collect(),
            measures: self.measures,
        }
    }
}
