//! What writing does to a stick, and when it must be emptied and written anew.

/// Whether a device should be [renewed](crate::HsmClient::renew).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Renewal {
    /// There is no need, or the device can't do it.
    #[default]
    Needless,
    /// It has the first format, in which each record takes objects of its own.
    Conversion,
    /// Its flash leaks, and most of that may be used up.
    Due,
    /// It has failed a write that should fit.
    Stuck,
    /// A renewal has begun and not ended. The device goes on with it by itself.
    Running,
    /// A renewal was cut short, and its copy of the records is not at hand. The device takes no
    /// change until it is renewed with what is left, or is back where that copy is.
    CutOff,
}

/// How much has been written to a stick whose flash wears out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Wear {
    /// The objects that were written to it, at least.
    pub writes: u64,
    /// About how many its flash lasts for.
    pub rated_writes: u64,
    /// How near its next renewal is. At 100 it is due.
    pub renewal_percent: u32,
}
