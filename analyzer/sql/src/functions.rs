//! SQLite's own functions of maths and percentiles, which the bundled build leaves out. Each means what it does there.

use rusqlite::functions::{Aggregate, Context, FunctionFlags};
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, Error, Result};

type Unary = fn(f64) -> f64;
type Binary = fn(f64, f64) -> f64;

const UNARY: [(&str, Unary); 20] = [
    ("acos", f64::acos),
    ("acosh", f64::acosh),
    ("asin", f64::asin),
    ("asinh", f64::asinh),
    ("atan", f64::atan),
    ("atanh", f64::atanh),
    ("cos", f64::cos),
    ("cosh", f64::cosh),
    ("degrees", f64::to_degrees),
    ("exp", f64::exp),
    ("ln", |x| positive(x).ln()),
    ("log", |x| positive(x).log10()),
    ("log10", |x| positive(x).log10()),
    ("log2", |x| positive(x).log2()),
    ("radians", f64::to_radians),
    ("sin", f64::sin),
    ("sinh", f64::sinh),
    ("sqrt", f64::sqrt),
    ("tan", f64::tan),
    ("tanh", f64::tanh),
];
/// These leave an integer as it is.
const ROUNDING: [(&str, Unary); 4] =
    [("ceil", f64::ceil), ("ceiling", f64::ceil), ("floor", f64::floor), ("trunc", f64::trunc)];
const BINARY: [(&str, Binary); 5] = [
    ("atan2", f64::atan2),
    ("log", |base, x| positive(x).ln() / positive(base.ln())),
    ("mod", |x, y| x % y),
    ("pow", f64::powf),
    ("power", f64::powf),
];

/// SQLite makes NULL of what is not a number.
fn positive(x: f64) -> f64 {
    if x > 0.0 { x } else { f64::NAN }
}

fn number(context: &Context<'_>, index: usize) -> Option<f64> {
    match context.get_raw(index) {
        ValueRef::Integer(number) => Some(number as f64),
        ValueRef::Real(number) => Some(number),
        other => other.as_str().ok()?.trim().parse().ok(),
    }
}

pub fn add(connection: &Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_INNOCUOUS;
    connection.create_scalar_function("pi", 0, flags, |_| Ok(std::f64::consts::PI))?;
    for (name, function) in UNARY {
        connection.create_scalar_function(name, 1, flags, move |it| Ok(number(it, 0).map(function)))?;
    }
    for (name, function) in ROUNDING {
        connection.create_scalar_function(name, 1, flags, move |it| {
            Ok(it.get_raw(0).as_i64().map_or_else(|_| Value::from(number(it, 0).map(function)), Value::Integer))
        })?;
    }
    for (name, function) in BINARY {
        connection.create_scalar_function(name, 2, flags, move |it| {
            Ok(number(it, 0).zip(number(it, 1)).map(|(x, y)| function(x, y)))
        })?;
    }
    connection.create_aggregate_function("median", 1, flags, Percentile { whole: 1.0, interpolates: true })?;
    for (name, whole, interpolates) in
        [("percentile", 100.0, true), ("percentile_cont", 1.0, true), ("percentile_disc", 1.0, false)]
    {
        connection.create_aggregate_function(name, 2, flags, Percentile { whole, interpolates })?;
    }
    Ok(())
}

struct Percentile {
    /// The second argument that stands for the greatest value.
    whole: f64,
    interpolates: bool,
}

impl Aggregate<(Vec<f64>, f64), Option<f64>> for Percentile {
    fn init(&self, context: &mut Context<'_>) -> Result<(Vec<f64>, f64)> {
        let share = if context.len() == 1 { Some(0.5) } else { number(context, 1).map(|it| it / self.whole) };
        let fault = || {
            Error::UserFunctionError(format!("a percentile's second argument must be from 0 to {}", self.whole).into())
        };
        Ok((Vec::new(), share.filter(|share| (0.0..=1.0).contains(share)).ok_or_else(fault)?))
    }

    fn step(&self, context: &mut Context<'_>, (values, _): &mut (Vec<f64>, f64)) -> Result<()> {
        if context.get_raw(0) != ValueRef::Null {
            values.push(
                number(context, 0).ok_or_else(|| Error::UserFunctionError("a percentile takes only numbers".into()))?,
            );
        }
        Ok(())
    }

    fn finalize(&self, _: &mut Context<'_>, state: Option<(Vec<f64>, f64)>) -> Result<Option<f64>> {
        let Some((mut values, share)) = state.filter(|(values, _)| !values.is_empty()) else { return Ok(None) };
        let place = share * (values.len() - 1) as f64;
        let (_, &mut below, later) = values.select_nth_unstable_by(place as usize, f64::total_cmp);
        let above = later.iter().copied().reduce(f64::min).filter(|_| self.interpolates).unwrap_or(below);
        Ok(Some(below + (above - below) * place.fract()))
    }
}
