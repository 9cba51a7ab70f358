//! The kernel's format files and pages, and the rewriting of pages for a plugin that may not see kernel addresses.

use std::rc::Rc;

use hiprofiler_ftrace_format::{Common, EventFormat, Merger, Page, PageBuilder, PageLayout, Record, Value, tables};
use hiprofiler_ftrace_probe::{Concealer, PageSpan};
use prost::Message;

use crate::Target;

/// Merging and concealing keep each whole event, in its CPU's order, and concealing keeps nothing outside its fields.
pub const TARGET: Target = Target { check, seeds };

#[derive(Message)]
struct Input {
    #[prost(string, tag = "1")]
    header_page: String,
    #[prost(string, tag = "2")]
    format: String,
    #[prost(bytes = "vec", repeated, tag = "3")]
    pages: Vec<Vec<u8>>,
    #[prost(string, tag = "4")]
    table: String,
}

fn check(bytes: &[u8]) {
    let Ok(Input { header_page, format, pages, table }) = Input::decode(bytes) else { return };
    tables::CpuStatistics::parse(&table).lost_events();
    let entries = tables::saved_cmdlines(table.as_bytes()).count().max(tables::saved_tgids(&table).count());
    assert!(entries.max(tables::printk_formats(&table).count()) <= table.lines().count());

    let Ok(layout) = PageLayout::parse(&header_page) else { return };
    check_merging(layout, &pages);
    if let Ok(format) = EventFormat::parse(&format, layout.long_size) {
        pages.iter().for_each(|page| check_concealing(layout, &format, page));
    }
}

fn records(layout: PageLayout, page: &[u8]) -> Vec<Record<'_>> {
    Page::parse(layout, page).iter().flat_map(Page::records).flatten().collect()
}

fn check_merging(layout: PageLayout, pages: &[Vec<u8>]) {
    let mut merger = Merger::default();
    let (mut expected, mut merged) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
    for (cpu, page) in [0, 1].into_iter().cycle().zip(pages) {
        if let Ok(parsed) = Page::parse(layout, page) {
            assert_eq!(records(layout, &page[..parsed.used_size]), records(layout, page));
            merger.push(cpu as u16, layout, &Rc::new(page.clone()), 0..page.len()).unwrap();
            expected[cpu].extend(records(layout, page).iter().map(|it| (it.timestamp_ns, it.data.to_vec())));
        }
    }
    for until_ns in [1500, u64::MAX] {
        merger.drain(until_ns, |cpu, record| {
            assert!(record.timestamp_ns <= until_ns);
            merged[cpu as usize].push((record.timestamp_ns, record.data.to_vec()));
        });
    }
    assert_eq!(merged, expected);
}

fn check_concealing(layout: PageLayout, format: &EventFormat, page: &[u8]) {
    let (mut concealer, mut concealed) = (Concealer::default(), page.to_vec());
    concealer.add_event(format.clone());
    concealer.rewrite(layout, &mut [PageSpan { cpu: 0, length: page.len() as u32 }], &mut concealed);
    let (before, after) = (records(layout, page), records(layout, &concealed));
    assert_eq!(before.len(), after.len());
    for (before, after) in before.iter().zip(after) {
        let mut outside_fields = after.data.to_vec();
        for field in format.fields.iter().filter(|_| before.common.id == format.id) {
            if let Some(Value::Array(numbers)) = field.value(before.data) {
                assert!(numbers.count() <= before.data.len() / 2);
            }
            for range in [field.location.range(before.data), field.location.pointer_range()].into_iter().flatten() {
                outside_fields.iter_mut().take(range.end).skip(range.start).for_each(|byte| *byte = 0);
            }
        }
        assert!(outside_fields[Common::SIZE..].iter().all(|byte| *byte == 0));
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let format = "name: e\nID: 9\nformat:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
\tfield:unsigned long ip;\toffset:8;\tsize:8;\tsigned:0;
\tfield:char comm[8];\toffset:16;\tsize:8;\tsigned:0;
\tfield:__data_loc u64[] stack;\toffset:24;\tsize:4;\tsigned:0;
\tfield:__rel_loc char[] name;\toffset:28;\tsize:4;\tsigned:0;
\tfield:const char * text;\toffset:32;\tsize:8;\tsigned:0;
\tfield:short tail[];\toffset:56;\tsize:0;\tsigned:1;

print fmt: \"%pS\", REC->ip\n";
    let table = "overrun: 2\nnow ts: 5.000006\n7 name\n7 5\n0xffffffff82825f24 : \"a\\n\"\n";
    let address = 0xffff_ffff_8123_4567;
    let record = [9 | 5 << 32, address, 97, 40 | 8 << 16 | 16 << 32 | 2 << 48, address, address, 98, 1];
    let record = record.map(u64::to_le_bytes).concat();
    let seed = |long_size: u8| {
        let header_page = format!(
            "\tfield: local_t commit;\toffset:8;\tsize:{long_size};\tsigned:1;\n\tfield: char data;\toffset:16;\tsize:4080;\n"
        );
        let page = |time_ns| {
            let mut builder = PageBuilder::new(PageLayout { long_size, page_size: 4096 }, time_ns);
            builder.push(time_ns + 1, &record).push(time_ns << 20, &record.repeat(2)).finish(time_ns > 1000)
        };
        let pages = vec![page(1000), page(2000), page(1 << 40)];
        Input { header_page, format: format.into(), pages, table: table.into() }.encode_to_vec()
    };
    vec![seed(4), seed(8)]
}
