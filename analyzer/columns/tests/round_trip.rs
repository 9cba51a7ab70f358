//! What is written is what is read.

use std::fs::File;

use hiprofiler_columns::{Layout, NULL, PENDING, Sorter, Store, Value, Word, Writer};
use proptest::prelude::*;

fn store(fill: impl FnOnce(&Writer)) -> Store {
    let file = tempfile::tempfile().unwrap();
    let writer = Writer::new(file.try_clone().unwrap(), "dictionary");
    fill(&writer);
    writer.finish().unwrap();
    Store::open(&file).unwrap()
}

proptest! {
    #[test]
    fn cells_at_the_edge_of_each_width_come_back(base: i64, bits in 0..64u32, near in -2..3i64, has_null: bool) {
        let mut words = vec![base, base.wrapping_add((1i64 << bits).wrapping_add(near))];
        words.extend(has_null.then_some(NULL));
        let store = store(|writer| {
            let mut table = writer.table(Layout::new("t").ints("a"));
            words.iter().for_each(|&word| _ = table.push(&[word]));
        });
        let column = store.table("t").unwrap().column("a").unwrap();
        prop_assert_eq!((0..words.len()).map(|row| column.word(row)).collect::<Vec<_>>(), words);
    }

    #[test]
    fn sorting_through_many_runs_is_stable(mut rows: Vec<(i8, Vec<Word>)>, run_size in 1..4000usize) {
        let mut sorter = Sorter::new(tempfile::tempfile().unwrap(), run_size).unwrap();
        rows.iter().for_each(|(time, words)| sorter.push((*time).into(), &[], words));
        let mut sorted = Vec::new();
        sorter.drain(|time, words| {
            sorted.push((time as i8, words.to_vec()));
            Ok(())
        }).unwrap();
        rows.sort_by_key(|(time, _)| *time);
        prop_assert_eq!(sorted, rows);
    }
}

#[test]
fn a_pending_cell_is_filled_in_however_old_it_is() {
    let (rows, late) = (600_000, [0, 300_000, 599_999]);
    let store = store(|writer| {
        let mut table = writer.table(Layout::new("t").ints("ts dur").sum("end", "ts", "dur"));
        for row in 0..rows {
            table.push(&[row as Word / 2, if row == 1 || late.contains(&row) { PENDING } else { 1 }]);
        }
        late.iter().for_each(|&row| table.set(row, 1, 7));
    });
    let [ts, dur, end] = ["ts", "dur", "end"].map(|name| store.table("t").unwrap().column(name).unwrap());
    assert_eq!(
        [0, 1, 2, 300_000, 599_999].map(|row| end.int(row)),
        [Some(7), None, Some(2), Some(150_007), Some(300_006)]
    );
    assert_eq!((ts.is_sorted(), dur.is_sorted()), (true, false));
    assert_eq!(ts.rows_within(10..=11), 20..24);
    assert_eq!(dur.rows_with(Value::Int(7)), late.map(|row| row as u32));
}

#[test]
fn texts_survive_more_than_the_writer_remembers() {
    let text = |number: usize| format!("{number}{}", "é".repeat(150_000));
    let store = store(|writer| {
        let mut table = writer.table(Layout::new("t").stored("a", hiprofiler_columns::Type::Text));
        let words: Vec<Word> = (0..130).map(|number| writer.text(text(number))).collect();
        words.iter().for_each(|&word| _ = table.push(&[word]));
        assert!([0, 129].iter().all(|&number| *writer.text_of(words[number]) == text(number)));
        assert_eq!(writer.text(""), 0);
        table.push(&[writer.text(b"a\xff")]);
    });
    let column = store.table("t").unwrap().column("a").unwrap();
    assert!((0..130).all(|row| column.text(row) == Some(&text(row))));
    assert_eq!(column.text(130), Some("a\u{fffd}"));
}

#[test]
fn a_failed_write_is_reported_and_an_unfinished_file_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read_only = File::open(file.path()).unwrap();
    assert!(Writer::new(read_only, "dictionary").finish().is_err());
    std::fs::write(file.path(), "half").unwrap();
    assert!(Store::open(file.as_file()).is_err());
}
