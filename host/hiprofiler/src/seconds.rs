//! Durations on the command line.

/// Seconds, with a fraction or a unit: `1.5`, `200ms`, `30s`, `5m`, `2h`.
pub fn parse_seconds(text: &str) -> Result<f64, String> {
    let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0), ("", 1.0)];
    let seconds =
        units.iter().find_map(|(unit, scale)| Some(text.trim().strip_suffix(unit)?.parse::<f64>().ok()? * scale));
    seconds
        .filter(|seconds| seconds.abs() < 1e9)
        .ok_or_else(|| "write seconds, such as 5 or 0.5, or add ms, m or h".into())
}

pub fn positive_milliseconds(text: &str) -> Result<u64, String> {
    let seconds = parse_seconds(text)?;
    if seconds > 0.0 { Ok((seconds * 1000.0).ceil() as u64) } else { Err("it must be more than zero".into()) }
}

#[test]
fn seconds_take_fractions_and_units() {
    assert_eq!(["1.5", "250ms", "3s", "2m", "1h"].map(parse_seconds), [1.5, 0.25, 3.0, 120.0, 3600.0].map(Ok));
    assert!(["", "soon", "inf", "NaN", "1,5"].map(parse_seconds).iter().all(Result::is_err));
}
