//! Years of renewals with late holders, stale reads, cut writes and deleted Secrets.

use std::{
    collections::{BTreeSet, VecDeque},
    time::{Duration, SystemTime},
};

use fastrand::Rng;
use hsm_trust::{Identity, LiveIdentity, Role, rotation::Plan};

use crate::{
    link::Link,
    secrets::{DAY, HOUR, Secrets, WEBHOOK, identity, is_idle, text},
};

/// Two holders of each leaf, and then an API server with the published bundle.
const HOLDERS: usize = 7;

/// Who connects to whom.
const PAIRS: [(usize, usize); 6] = [(0, 2), (0, 3), (1, 2), (1, 3), (6, 4), (6, 5)];

struct World {
    seed: u64,
    random: Rng,
    stored: Secrets,
    /// What a cache that is behind would give.
    earlier: Secrets,
    holders: [Holder; HOLDERS],
}

struct Holder {
    live: LiveIdentity,
    coming: VecDeque<(SystemTime, Identity)>,
}

/// What a holder would load, unless its Secret is missing.
fn content(secrets: &Secrets, holder: usize) -> Option<Identity> {
    match secrets.leaves.get(holder / 2) {
        Some(leaf) => leaf.is_some().then(|| identity(leaf)),
        None => {
            let any = identity(secrets.leaves.iter().find(|leaf| leaf.is_some())?);
            Some(Identity::from_pem(
                any.certificate(),
                any.expose_key(),
                secrets.published.as_ref()?,
            ))
        }
    }
}

/// Fails if the value is no longer the one that was read, as the API server has it.
fn write<T: PartialEq>(stored: &mut Option<T>, read: &Option<T>, new: Option<T>) -> bool {
    let allowed = new.is_none() || stored == read;
    if allowed && new.is_some() {
        *stored = new;
    }
    allowed
}

impl World {
    fn new(seed: u64) -> Self {
        let mut stored = Secrets::none();
        stored.now = SystemTime::UNIX_EPOCH + 20_000 * DAY;
        stored.policy.authority_validity = 365 * DAY;
        stored.apply();
        let holders = std::array::from_fn(|holder| {
            let live = LiveIdentity::empty();
            live.update(&content(&stored, holder).unwrap()).unwrap();
            Holder { live, coming: VecDeque::new() }
        });
        Self { seed, random: Rng::with_seed(seed), earlier: stored.clone(), stored, holders }
    }

    fn chance(&mut self, one_in: u32) -> bool {
        self.random.u32(..one_in) == 0
    }

    fn below(&mut self, limit: Duration) -> Duration {
        Duration::from_secs(self.random.u64(..limit.as_secs()))
    }

    /// Connects each pair that this holder is part of.
    fn check(&self, holder: usize) {
        let (now, seed) = (self.stored.now, self.seed);
        for (client, server) in
            PAIRS.into_iter().filter(|pair| pair.0 == holder || pair.1 == holder)
        {
            let live = &self.holders[server].live;
            let (config, name) = match server {
                2 | 3 => (live.server_config(), Role::Agent.name()),
                _ => (live.open_server_config(), WEBHOOK),
            };
            let link = Link::at(now, self.holders[client].live.client_config(), config, name);
            assert_eq!(link.err(), None, "seed {seed}: holder {client} to {server} at {now:?}");
        }
    }

    fn pass_time(&mut self, until: SystemTime) {
        loop {
            let due = |holder: usize| Some((self.holders[holder].coming.front()?.0, holder));
            let next = (0..HOLDERS).filter_map(due).min().filter(|(time, _)| *time <= until);
            let Some((time, holder)) = next else { break };
            self.stored.now = self.stored.now.max(time);
            let Holder { live, coming } = &mut self.holders[holder];
            live.update(&coming.pop_front().unwrap().1).unwrap();
            self.check(holder);
        }
        // With no update, only an expiry can break a pair.
        self.stored.now = until;
        assert!(
            self.holders.iter().take(6).all(|holder| holder
                .live
                .validity()
                .unwrap()
                .contains(&until))
        );
    }

    /// A leaf is never lost together with the key that could replace it, since nothing can mend that.
    fn meddle(&mut self) {
        let Some(authority) = &self.stored.authority else { return };
        let signs = authority.contains_key("previous.key") || !authority.contains_key("step");
        let whole = self.stored.leaves.iter().all(Option::is_some);
        match self.random.u32(..60) {
            0 => self.stored.policy.rotation.push('x'),
            1 if whole => self.stored.authority = None,
            2 if whole && signs => self.stored.leaves[self.random.usize(..3)] = None,
            _ => {}
        }
    }

    fn read(&mut self) -> Secrets {
        let mut read = self.stored.clone();
        if self.chance(6) {
            read.authority = self.earlier.authority.clone();
        }
        for leaf in 0..3 {
            if self.chance(10) {
                read.leaves[leaf] = self.earlier.leaves[leaf].clone();
            }
        }
        read
    }

    /// Whether all of it was written.
    fn apply(&mut self, read: &Secrets, plan: Plan) -> bool {
        if self.chance(8) || !write(&mut self.stored.authority, &read.authority, plan.authority) {
            return false;
        }
        let mut whole = true;
        for (leaf, new) in plan.leaves.into_iter().enumerate() {
            whole &=
                !self.chance(8) && write(&mut self.stored.leaves[leaf], &read.leaves[leaf], new);
        }
        whole
            & (!self.chance(8)
                && write(&mut self.stored.published, &read.published, Some(plan.bundle)))
    }

    fn look(&mut self) {
        let (before, read) = (self.stored.clone(), self.read());
        let plan = read.plan();
        let (next_look, idle) = (plan.next_look, is_idle(&plan));
        let fresh = read.authority == before.authority && read.leaves == before.leaves;
        let done = self.apply(&read, plan) && fresh;

        for holder in 0..HOLDERS {
            let changed = match before.leaves.get(holder / 2) {
                Some(leaf) => *leaf != self.stored.leaves[holder / 2],
                None => before.published != self.stored.published,
            };
            if changed {
                let arrival =
                    (before.now + self.below(HOUR), content(&self.stored, holder).unwrap());
                self.holders[holder].coming.push_back(arrival);
            }
        }
        if done && idle && before.published == self.stored.published {
            let later = Secrets { now: next_look - Duration::from_secs(1), ..self.stored.clone() };
            assert!(is_idle(&later.plan()), "seed {}: a write before the next look", self.seed);
        }
        if !idle {
            self.earlier = before;
        }
        let late = self.below(HOUR / 10);
        self.pass_time(if done { next_look } else { self.stored.now } + late);
    }
}

#[test]
fn every_pair_can_always_shake_hands() {
    for seed in 0..3 {
        let mut world = World::new(seed);
        let end = world.stored.now + 3 * 365 * DAY;
        let mut authorities = BTreeSet::new();
        for looks in 0.. {
            assert!(looks < 2000, "seed {seed}: it never comes to rest");
            world.meddle();
            world.look();
            let authority = &world.stored.authority;
            authorities.extend(authority.is_some().then(|| text(authority, "tls.crt").to_owned()));
            if world.stored.now > end {
                break;
            }
        }
        assert!(authorities.len() > 3, "seed {seed}");
    }
}
