//! Format 2, in which records share pages, and the header lists those.

mod change;
mod header;
mod layout;
mod load;

use std::{collections::BTreeSet, num::NonZeroU64};

use hsm_core::{Doubt, RecordKey};

pub(super) use self::{
    header::Header,
    layout::{Layout, Plan},
};
use super::seal::{OVERHEAD, PART_HEADER};
use crate::profile::Limits;

/// Each page begins with [`Odometer::bytes`].
pub(super) const ODOMETER_BYTES: usize = 4;

/// Where objects may be larger, an overwrite still rewrites no more than this.
const PAGE_BYTES: usize = 16 << 10;

pub(super) struct Paging {
    pub(super) layout: Layout,
    /// The pages that the header lists, and that can't be read.
    pub(super) missing: BTreeSet<u32>,
    /// Whether records were lost that no missing page stands for any more.
    pub(super) loss: Option<Doubt>,
    /// The records whose values the annex has lost.
    pub(super) valueless: BTreeSet<RecordKey>,
    /// The renewal that the header is marked with.
    pub(super) run: Option<NonZeroU64>,
    pub(super) odometer: Odometer,
}

/// What has been written to a token. The newest page tells it, so counting costs no write.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Odometer {
    /// The objects in its whole life. This is the page's generation.
    pub(super) objects: u64,
    /// The bytes since it was last emptied.
    pub(super) bytes: u32,
}

impl Paging {
    pub(super) fn new(limits: &Limits) -> Self {
        let most = if limits.max_objects.is_some() { usize::MAX } else { PAGE_BYTES };
        let room = limits.object_bytes.min(most) - PART_HEADER - OVERHEAD - ODOMETER_BYTES;
        Self {
            layout: Layout::new(room),
            missing: BTreeSet::new(),
            loss: None,
            valueless: BTreeSet::new(),
            run: None,
            odometer: Odometer::default(),
        }
    }

    pub(super) fn shows_a_loss(&self) -> bool {
        self.loss.is_some() || !self.missing.is_empty()
    }
}

impl Odometer {
    pub(super) fn count(&mut self, objects: u64, bytes: u64) {
        self.objects += objects;
        self.bytes = self.bytes.saturating_add(bytes.try_into().unwrap_or(u32::MAX));
    }
}
