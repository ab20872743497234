//! What kind of history a seed gives.

use std::num::NonZeroU64;

use fastrand::Rng;
use hsm_core::Policy;

use super::history::Trash;
use crate::{
    SetChange, Store,
    tests::rack::{Rack, path, rest, secret},
};

/// Large blank devices that the user can buy after the history, if the advice says so.
pub(super) const SPARES: usize = 6;

#[derive(Clone, Copy, Debug)]
pub(super) struct Plot {
    pub(super) seed: u64,
    pub(super) members: usize,
    /// The members, and blank devices that may join.
    pub(super) devices: usize,
    /// More than one are rivals.
    pub(super) operators: usize,
    pub(super) damage: Harm,
    pub(super) changes_members: bool,
    /// Whether members are given up, with or without a quorum, and then return.
    pub(super) gives_up: bool,
    /// Whether the devices are small, of different sizes, and filled up.
    pub(super) fills_up: bool,
    /// Whether the set starts under the policy `any`, and may change its policy.
    pub(super) policy_any: bool,
    /// Whether some devices stay away for good when the history ends.
    pub(super) has_deaths: bool,
    /// Whether the set has a history and a trash, and clients undelete and destroy.
    pub(super) undoes: bool,
    pub(super) without: Option<Mend>,
}

/// Where records are damaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Harm {
    Nowhere,
    /// On device 0 alone, while device 1 stays a member. The set must mend that by itself.
    OneDevice,
    Anywhere,
}

/// Something to take out, to show that the simulation notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mend {
    /// A device that has lost a record with its label says so.
    Doubt,
    /// The installation remembers whom it gave up.
    Binding,
}

impl Plot {
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let members = rng.choice([1, 2, 2, 3, 3, 3, 4, 5, 5]).unwrap();
        let mut plot = Self {
            seed,
            members,
            devices: members + rng.usize(0..=2),
            operators: rng.usize(1..=2),
            damage: rng.choice([Harm::Nowhere, Harm::OneDevice, Harm::Anywhere]).unwrap(),
            changes_members: rng.bool(),
            gives_up: rng.u8(..4) == 0,
            fills_up: rng.u8(..4) == 0,
            policy_any: rng.u8(..6) == 0,
            has_deaths: rng.u8(..3) == 0,
            undoes: rng.u8(..3) > 0,
            without: None,
        };
        let may_lose_a_copy = plot.gives_up || plot.policy_any || plot.has_deaths || plot.fills_up;
        if plot.damage == Harm::OneDevice && (members == 1 || may_lose_a_copy) {
            plot.damage = Harm::Nowhere;
        }
        plot
    }

    /// Under the policy `any`, rivals' writes are ordered by their clocks, and not by real time.
    pub(super) fn is_linearizable(self) -> bool {
        !self.policy_any || self.operators == 1
    }

    pub(super) fn trash(self, rack: &Rack) -> Trash {
        let has_limits = rack.shelf().sticks[0].ledger.inventory(None).capacity.is_some();
        match self.undoes && !self.policy_any {
            true if has_limits || self.damage != Harm::Nowhere => Trash::Lossy,
            true => Trash::Exact,
            false => Trash::Unchecked,
        }
    }

    pub(super) async fn operator(self, rack: &Rack, devices: usize) -> Store {
        match self.without {
            Some(Mend::Binding) => rack.store(0..devices).await,
            _ => rack.installation(0..devices).await,
        }
    }

    /// The devices as the history finds them.
    pub(super) async fn rack(self, rng: &mut Rng) -> Rack {
        let rack = Rack::new(self.devices + SPARES, rng.u64(..));
        rack.shelf().undoes = self.undoes;
        let purges_at_once = rng.bool();
        for at in 0..self.devices {
            if self.fills_up {
                // As on real devices, the set's record is one object.
                rack.shelf().sticks[at].object_bytes = NonZeroU64::new(500).unwrap();
                rack.limit(at, rng.choice([8, 12, 20, 60]).unwrap(), 0);
            } else if purges_at_once {
                rack.limit(at, 1000, 900);
            }
        }
        if self.policy_any {
            rack.shelf().skew_ms = 0;
        }
        if self.devices > self.members || self.policy_any || rng.bool() {
            let founder = self.operator(&rack, self.members).await;
            founder.put(&path("first"), secret("")).await.unwrap();
            if self.policy_any {
                founder.configure(SetChange::Policy(Policy::Any)).await.unwrap();
                rest(&founder).await;
            }
        }
        rack
    }
}
