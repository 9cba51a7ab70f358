//! Several runs as one reading.

use super::request::{Reading, Spread};

/// `None` if there were none.
pub fn of(mut runs: Vec<Reading>) -> Option<Reading> {
    let (seconds, time_spread) = spread(runs.iter().map(|run| run.seconds).collect());
    let mut last = runs.pop()?;
    for row in &mut last.rows {
        let earlier = runs.iter().flat_map(|run| &run.rows).filter(|it| (&it.event, it.cpu) == (&row.event, row.cpu));
        let counts = Vec::from_iter(earlier.chain([&*row]).filter_map(|it| it.count).map(|count| count as f64));
        if !counts.is_empty() {
            let (mean, spread) = spread(counts);
            (row.count, row.spread) = (Some(mean.round() as u64), Some(spread));
        }
    }
    Some(Reading { seconds, spread: Some(time_spread), ..last })
}

/// With the mean.
fn spread(values: Vec<f64>) -> (f64, Spread) {
    let (runs, mean) = (values.len(), values.iter().sum::<f64>() / values.len() as f64);
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (mean, Spread { runs, deviation: (runs > 1).then(|| (squares / (runs - 1) as f64).sqrt()) })
}

#[test]
fn the_deviation_is_that_of_a_sample() {
    let (mean, Spread { runs, deviation }) = spread(vec![10.0, 20.0, 30.0]);
    assert_eq!((mean, runs, deviation), (20.0, 3, Some(10.0)));
    assert_eq!(spread(vec![5.0]).1.deviation, None);
}
