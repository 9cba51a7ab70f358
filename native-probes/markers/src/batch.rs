//! What the probe hands over.

pub use hiprofiler_contract::markers::Marker;

/// Something that will be missing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Loss {
    /// A short phrase.
    pub cause: &'static str,
    /// A plural noun.
    pub unit: &'static str,
    /// How many.
    pub count: u64,
}

/// What has come since the last batch.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Batch {
    /// In no order overall. Those of one thread and one source are in the order of writing.
    pub markers: Vec<Marker>,
    /// For the receipt.
    pub losses: Vec<Loss>,
    /// For the user.
    pub warnings: Vec<String>,
}

impl Batch {
    /// Whether it holds nothing at all.
    pub fn is_empty(&self) -> bool {
        self.markers.is_empty() && self.losses.is_empty() && self.warnings.is_empty()
    }

    /// Adds a later batch to this one.
    pub fn append(&mut self, mut later: Self) {
        self.markers.append(&mut later.markers);
        later.losses.into_iter().for_each(|loss| self.lose(loss.cause, loss.unit, loss.count));
        later.warnings.into_iter().for_each(|warning| self.warn(warning));
    }

    pub(crate) fn lose(&mut self, cause: &'static str, unit: &'static str, count: u64) {
        match self.losses.iter_mut().find(|loss| (loss.cause, loss.unit) == (cause, unit)) {
            Some(loss) => loss.count = loss.count.saturating_add(count),
            None if count > 0 => self.losses.push(Loss { cause, unit, count }),
            None => {}
        }
    }

    pub(crate) fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}
