//! A flame graph as one SVG file. It is complete without its script, which adds zoom and search.

use std::io::{self, Write};

use hiprofiler_analysis::profile::tree::{Functions, Order, Paths};
use hiprofiler_analysis::profile::{Profile, TRUNCATED, Unit, percent};
use hiprofiler_text::for_terminal;
use rustc_hash::FxHashSet;

const ROW_PIXELS: usize = 18;
const HEADING_PIXELS: usize = 62;
/// For choosing which names fit, until the script knows the real width.
const ASSUMED_PIXELS: f64 = 1200.0;
const CHARACTER_PIXELS: f64 = 7.3;
/// Frames lighter than one part in this many are left out, which bounds the file's width in frames.
const FINEST: u64 = 20_000;

/// Writes the graph, with callers above what they call. `by_command` puts each thread's name above its stacks.
pub fn flamegraph(profile: &Profile, by_command: bool, out: &mut dyn Write) -> io::Result<()> {
    let (mut paths, mut functions, total) = (Paths::default(), Functions::of(profile), profile.total());
    // By function: its weight, and the last sum that it was charged for.
    let mut wholes = vec![(0, usize::MAX); functions.names.values().len()];
    for (index, sum) in profile.sums().enumerate() {
        for &frame in profile.frame_ids(sum.stack) {
            let (weight, charged) = &mut wholes[functions.number(frame) as usize];
            *weight += if std::mem::replace(charged, index) == index { 0 } else { sum.weight };
        }
        let command = by_command.then(|| functions.names.number(profile.thread_of(sum.thread).name));
        let frames = profile.frame_ids(sum.stack).iter().rev().map(|&frame| functions.number(frame));
        paths.push(command.into_iter().chain(frames), sum.weight);
    }
    let root = functions.names.number("all");
    let branches = paths.branches(&functions, root, Order::ByName, total / FINEST);
    let in_kernel = profile.frames().filter(|frame| frame.library.starts_with("[kernel"));
    let in_kernel: FxHashSet<&str> = in_kernel.map(|frame| frame.function).collect();
    let height = HEADING_PIXELS + ROW_PIXELS * (branches.iter().map(|branch| branch.depth).max().unwrap_or(0) + 2);
    writeln!(
        out,
        r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="{height}" font-family="monospace" font-size="12">
<style>.frame, .button {{ cursor: pointer }} .frame:hover rect {{ stroke: #000 }} .found rect {{ fill: #e070e8 }}
.above {{ opacity: 0.55 }} .button {{ fill: #0645ad }}</style>
<rect width="100%" height="100%" fill="#fff"/>
<text x="8" y="22" font-size="16">{}: {}</text>
<text id="search" class="button" x="99%" y="22" text-anchor="end">Search</text>
<text id="details" x="8" y="48">Click a function to zoom in. Ctrl-F or / searches, and Escape resets.</text>"##,
        escaped(profile.measure),
        profile.unit.show(total)
    )?;
    for branch in &branches {
        let (x, width) = (percent(branch.offset, total), percent(branch.weight, total));
        let y = HEADING_PIXELS + ROW_PIXELS * branch.depth;
        let fitting = (width / 100.0 * ASSUMED_PIXELS / CHARACTER_PIXELS) as usize;
        writeln!(
            out,
            r#"<svg class="frame" x="{x:.5}%" y="{y}" width="{width:.5}%" height="{}"><title>{} ({}, {width:.2}%)</title><rect width="100%" height="100%" rx="2" fill="{}" stroke="white"/><text x="4" y="13">{}</text></svg>"#,
            ROW_PIXELS,
            escaped(branch.function),
            profile.unit.show(branch.weight),
            colour(branch.function, in_kernel.contains(branch.function), profile.unit),
            if fitting < 3 { String::new() } else { escaped(branch.function) },
        )?;
    }
    // For the search, which would otherwise miss a function that is called from very many places.
    for (name, (weight, _)) in
        functions.names.values().iter().zip(wholes).filter(|(_, it)| it.0 > 0 && it.0 >= total / FINEST)
    {
        writeln!(out, r#"<desc data-share="{:.5}">{}</desc>"#, percent(weight, total), escaped(name))?;
    }
    writeln!(out, "<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("flamegraph.js"))
}

/// A name always has the same shade, so that it can be followed from one graph to another.
fn colour(name: &str, is_in_kernel: bool, unit: Unit) -> String {
    let shade = name.bytes().fold(0_u32, |shade, byte| shade.wrapping_mul(31).wrapping_add(byte.into()));
    let hue = match unit {
        _ if name == TRUNCATED => return "#bbb".into(),
        _ if is_in_kernel => 195,
        Unit::Bytes => 95,
        Unit::Nanoseconds | Unit::Count => 12,
    };
    format!("hsl({},80%,{}%)", hue + shade % 37, 66 + shade / 37 % 11)
}

fn escaped(text: &str) -> String {
    let text = for_terminal(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    // XML forbids these two.
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
