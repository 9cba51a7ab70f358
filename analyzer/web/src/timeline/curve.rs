//! A counter's values, and what they look like from afar.

use serde::Serialize;
use ts_rs::TS;

use super::summed::{Grid, Summable, Summed};

/// A value, which holds until the next.
#[derive(Debug, Clone, Copy)]
pub struct Point {
    pub time: i64,
    pub value: f64,
}

/// The points of one step: the time of the first, then the least, the greatest and the last value.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, TS)]
pub struct Swing(pub i64, pub f64, pub f64, pub f64);

impl Summable for Point {
    type Sum = Swing;

    fn sum(&self) -> Swing {
        Swing(self.time, self.value, self.value, self.value)
    }

    fn join(earlier: Swing, later: Swing) -> Swing {
        Swing(earlier.0, earlier.1.min(later.1), earlier.2.max(later.2), later.3)
    }
}

pub struct Curve {
    points: Summed<Point>,
    /// The least and the greatest value of all.
    pub bounds: (f64, f64),
}

impl Curve {
    /// From points in time order. Those that cannot be drawn are left out.
    pub fn new(points: impl Iterator<Item = Point>) -> Self {
        let points = Summed::new(points.filter(|point| point.value.is_finite()).collect());
        Self { bounds: points.sum(0..points.items.len()).map_or((0.0, 0.0), |all| (all.1, all.2)), points }
    }

    /// At most one for each step, after the value that holds at the start.
    pub fn swings(&self, grid: Grid) -> impl Iterator<Item = Swing> {
        let points = &self.points.items;
        let mut next = points.partition_point(|point| point.time < grid.from).saturating_sub(1);
        std::iter::from_fn(move || {
            let step_end = grid.end_of_step(points.get(next).filter(|point| point.time <= grid.to)?.time);
            let end = self.points.run_end(next, |point| point.time < step_end);
            self.points.sum(std::mem::replace(&mut next, end)..end)
        })
    }
}

#[test]
fn a_spike_inside_one_step_is_kept() {
    let values = [(1, 7.0), (5, 2.0), (20, 3.0), (21, 900.0), (22, f64::INFINITY), (23, 4.0), (50, 1.0)];
    let curve = Curve::new(values.into_iter().map(|(time, value)| Point { time, value }));
    let swings: Vec<_> = curve.swings(Grid { from: 10, to: 40, step: 10 }).collect();
    assert_eq!(swings, [Swing(5, 2.0, 2.0, 2.0), Swing(20, 3.0, 900.0, 4.0)]);
    assert_eq!(curve.bounds, (1.0, 900.0));
}
