use proptest::prelude::*;

use super::*;

const WIDE: PageLayout = PageLayout { long_size: 8, page_size: 4096 };
const NARROW: PageLayout = PageLayout { long_size: 4, page_size: 4096 };

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// The time and the thread of each event in a page whose timestamp is 1000.
fn events(entries: &[u32]) -> Vec<Result<(u64, i32), PageError>> {
    let bytes = [words(&[1000, 0, entries.len() as u32 * 4, 0]), words(entries)].concat();
    let records = Page::parse(WIDE, &bytes).unwrap().records();
    records.map(|record| record.map(|record| (record.timestamp_ns, record.common.tid))).collect()
}

#[test]
fn the_header_file_gives_the_size_of_a_long_and_of_a_page() {
    let header = |long: u8, data: u32| {
        format!(
            "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;
\tfield: local_t commit;\toffset:8;\tsize:{long};\tsigned:1;
\tfield: char data;\toffset:{};\tsize:{data};\tsigned:0;\n",
            8 + long
        )
    };
    assert_eq!(PageLayout::parse(&header(8, 4080)), Ok(WIDE));
    assert_eq!(PageLayout::parse(&header(4, 4084)), Ok(NARROW));
    assert_eq!(PageLayout::parse(&header(8, 131056)).unwrap().page_size, 128 << 10);
    assert_eq!(PageLayout::parse(&header(2, 4086)), Err(FormatError::Missing("commit")));
}

#[test]
fn every_kind_of_entry_moves_the_time_rightly() {
    #[rustfmt::skip]
    let entries = [
        2 | 5 << 5, 1, 11,          // an event of two words, 5 ns on
        30 | 3 << 5, 2,             // a time extend of 2 << 27 | 3
        7 << 5, 12, 1, 12,          // an event whose length has a word of its own
        29 | 100 << 5, 8, 0xdead,   // a discarded event
        2, 1, 13,
        31 | 9 << 5, 4,             // the absolute time 4 << 27 | 9
        2 | 1 << 5, 1, 14,
        29,                         // padding to the end of the page
        2, 1, 15,
    ];
    let extended = 1005 + (2 << 27) + 3 + 7;
    assert_eq!(
        events(&entries),
        [Ok((1005, 11)), Ok((extended, 12)), Ok((extended + 100, 13)), Ok(((4 << 27) + 10, 14))]
    );
}

#[test]
fn a_bad_entry_ends_the_page_and_keeps_what_came_before() {
    for bad in [&[9, 1, 12][..], &[0, u32::MAX], &[0, 0], &[1, 1], &[30], &[29 | 1 << 5, 64]] {
        assert_eq!(events(&[&[2, 1, 11], bad].concat()), [Ok((1000, 11)), Err(PageError::BadEntry)], "{bad:?}");
    }
    assert_eq!(Page::parse(WIDE, &words(&[0, 0, 4, 0])), Err(PageError::CutPage));
}

#[test]
fn a_loss_is_read_with_or_without_its_count() {
    // A 64-bit kernel extends the flags' sign into the upper half of the length.
    let counted = words(&[0, 0, 3 << 30 | 12, u32::MAX, 2, 1, 11, 77, 0, 0xdead]);
    let page = Page::parse(WIDE, &counted).unwrap();
    assert_eq!((page.follows_loss, page.lost_count, page.used_size), (true, Some(77), 36));
    let flagged = words(&[0, 0, 1 << 31 | 12, 2, 1, 11, 77]);
    let page = Page::parse(NARROW, &flagged).unwrap();
    assert_eq!((page.follows_loss, page.lost_count, page.used_size), (true, None, 24));
}

proptest! {
    #[test]
    fn built_pages_read_back(narrow: bool, written in prop::collection::vec((0..1u64 << 30, 2..60usize), 0..20)) {
        let layout = if narrow { NARROW } else { WIDE };
        let (mut builder, mut time, mut expected) = (PageBuilder::new(layout, 5), 5, Vec::new());
        for (delta, length) in written {
            time += delta;
            builder.push(time, &vec![length as u8; length * 4]);
            expected.push((time, vec![length as u8; length * 4]));
        }
        let bytes = builder.finish(false);
        let read = Page::parse(layout, &bytes).unwrap().records().map(Result::unwrap);
        prop_assert_eq!(read.map(|record| (record.timestamp_ns, record.data.to_vec())).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn any_entries_come_to_an_end(entries in prop::collection::vec(prop_oneof![0..64u32, any::<u32>()], 0..64)) {
        prop_assert!(events(&entries).len() <= entries.len());
    }
}
