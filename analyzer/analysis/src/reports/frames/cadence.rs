//! Finds the display's period at each frame, from when the frames began.
//!
//! The time from one frame to the next is a period, unless the frame was late, the app paused, or its thread was woken
//! late. So the period is the shortest time that recurs, and a longer one counts only when it holds for a stretch.

use hiprofiler_import::TimeRange;

const SECOND_NS: i64 = 1_000_000_000;
/// For frames that show no cadence.
const USUAL_PERIOD_NS: i64 = SECOND_NS / 60;
/// No display is faster or slower.
pub const PERIODS_NS: std::ops::RangeInclusive<i64> = 2_500_000..=45_000_000;
/// A cadence within a twentieth of one of these is taken for it.
const USUAL_RATES_HZ: [i64; 13] = [24, 30, 40, 48, 50, 60, 72, 75, 90, 120, 144, 165, 240];
/// A slower cadence that lasts for fewer frames than this is a run of late frames, and no change of the display's rate.
const STRETCH: usize = 24;
/// The same at either end of the series, where part of a stretch may be missing.
const CUT_STRETCH: usize = 8;
const FEWEST_BEATS: usize = 3;

/// The time from a frame to the next.
#[derive(Debug, Clone, Copy)]
struct Beat {
    frame: usize,
    ns: i64,
}

/// The budget of each of one thread's frames, which are in time order.
pub fn budgets(frames: &[TimeRange]) -> Vec<i64> {
    let beats = frames.windows(2).enumerate().map(|(frame, pair)| Beat { frame, ns: pair[1].from - pair[0].from });
    // A frame that begins as the one before it ends has waited for no vsync.
    let is_paced =
        |beat: &Beat| PERIODS_NS.contains(&beat.ns) && frames[beat.frame].duration() < beat.ns - beat.ns / 20;
    let beats: Vec<Beat> = beats.filter(is_paced).collect();
    if beats.len() < FEWEST_BEATS {
        return vec![budget(USUAL_PERIOD_NS); frames.len()];
    }
    let of_beats: Vec<i64> = (without_brief_rises(&beats).into_iter().enumerate())
        .map(|(at, rough_ns)| {
            let near = &beats[at.saturating_sub(STRETCH / 2)..beats.len().min(at + STRETCH / 2 + 1)];
            let alike = || near.iter().filter(|beat| (rough_ns * 5 / 6..=rough_ns * 5 / 4).contains(&beat.ns));
            let period_ns = usual(median(alike().map(|beat| beat.ns)).unwrap_or(rough_ns));
            // Frames that are too long for 60 Hz come at a slower pace by that alone.
            let is_slowed = || alike().map(|beat| frames[beat.frame].duration()).min() > Some(USUAL_PERIOD_NS);
            budget(if period_ns > USUAL_PERIOD_NS && is_slowed() { USUAL_PERIOD_NS } else { period_ns })
        })
        .collect();
    // A frame that has no beat of its own goes by the nearer of its neighbours that have.
    let nearest = |frame: usize| {
        let next = beats.partition_point(|beat| beat.frame < frame).min(beats.len() - 1);
        let distance = |at: &usize| frames[beats[*at].frame].from.abs_diff(frames[frame].from);
        std::cmp::min_by_key(next.saturating_sub(1), next, distance)
    };
    (0..frames.len()).map(|frame| of_beats[nearest(frame)]).collect()
}

/// A period, rounded down to a tenth of a millisecond as SmartPerf does.
pub fn budget(period_ns: i64) -> i64 {
    period_ns - period_ns % 100_000
}

/// For each beat, the longest time that some whole stretch around it keeps to. A lasting change stays where it is.
fn without_brief_rises(beats: &[Beat]) -> Vec<i64> {
    let count = beats.len();
    // A late wake-up makes one beat long and the next one short.
    let three_around = |at: usize| beats[at.clamp(1, count - 2) - 1..][..3].iter().map(|beat| beat.ns);
    let steady: Vec<i64> = (0..count).filter_map(|at| median(three_around(at))).collect();
    let (mut periods, least) = (vec![0; count], CUT_STRETCH.min(count));
    for end in least..=count + STRETCH - least {
        let stretch = end.saturating_sub(STRETCH)..end.min(count);
        let shortest = steady[stretch.clone()].iter().copied().min().unwrap_or(0);
        periods[stretch].iter_mut().for_each(|period| *period = shortest.max(*period));
    }
    periods
}

fn usual(period_ns: i64) -> i64 {
    let nearest = USUAL_RATES_HZ.into_iter().map(|hz| SECOND_NS / hz).min_by_key(|usual| usual.abs_diff(period_ns));
    nearest.filter(|usual| (usual - period_ns).abs() <= usual / 20).unwrap_or(period_ns)
}

fn median(values: impl Iterator<Item = i64>) -> Option<i64> {
    let mut values: Vec<i64> = values.collect();
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs of frames, each a count, a display's rate and a duration in ms. A frame begins at the first vsync after the
    /// one before it has ended, and up to `jitter_us` late. Gives the runs of their budgets, in tenths of a millisecond.
    fn budgets_of(runs: &[(usize, i64, i64)], jitter_us: i64) -> Vec<(usize, i64)> {
        let (mut frames, mut vsync) = (Vec::new(), 0);
        for &(count, hz, ms) in runs {
            for _ in 0..count {
                let from = vsync + (frames.len() as i64).pow(3) * 7919 % 1009 * jitter_us;
                frames.push(TimeRange { from, to: from + ms * 1_000_000 });
                vsync += ((from + ms * 1_000_000 - vsync) / (SECOND_NS / hz) + 1) * (SECOND_NS / hz);
            }
        }
        budgets(&frames).chunk_by(|a, b| a == b).map(|run| (run.len(), run[0] / 100_000)).collect()
    }

    #[test]
    fn a_steady_rate_is_found_through_jitter_and_late_frames() {
        for (hz, tenths) in [(30, 333), (60, 166), (90, 111), (120, 83), (144, 69)] {
            for jitter_us in [0, 500] {
                let runs = [(1, hz, 50), (30, hz, 2), (1, hz, 12), (30, hz, 2), (15, hz, 20), (30, hz, 2), (3, hz, 12)];
                assert_eq!(budgets_of(&runs, jitter_us), [(110, tenths)], "{hz} Hz, {jitter_us} us");
            }
        }
        assert_eq!(budgets_of(&[(300, 60, 2)], 2000), [(300, 166)]);
    }

    #[test]
    fn every_other_frame_may_be_late() {
        assert_eq!(budgets_of(&[(1, 120, 3), (1, 120, 10)].repeat(40), 0), [(80, 83)]);
    }

    #[test]
    fn a_change_of_rate_is_found_at_its_frame() {
        let runs = [(40, 120, 3), (40, 60, 12), (40, 90, 9), (40, 120, 3), (10, 60, 12)];
        assert_eq!(budgets_of(&runs, 0), [(40, 83), (40, 166), (40, 111), (40, 83), (10, 166)]);
    }

    #[test]
    fn a_pause_changes_nothing() {
        assert_eq!(budgets_of(&[(5, 120, 3), (1, 1, 10), (5, 120, 3), (4, 2, 3)], 0), [(15, 83)]);
    }

    #[test]
    fn frames_with_no_cadence_of_the_displays_get_60_hz() {
        for runs in [&[(50, 2, 3)][..], &[(50, 60, 20)], &[(50, 100_000, 5)], &[(2, 120, 3)]] {
            assert_eq!(budgets_of(runs, 0), [(runs[0].0, 166)], "{runs:?}");
        }
    }
}
