//! Deciding when certificates are renewed and the authority is replaced.
//!
//! [`plan`] compares the stored data with a [`Policy`] and says what to write. It reads no clock and
//! keeps nothing. Holders see a write late, so an authority is replaced in three steps:
//!
//! 1. Everyone is given both authorities to trust.
//! 2. An overlap after all were seen to have both, the leaves are issued by the new one.
//! 3. An overlap after all were seen to be, the old one is dropped.

mod leaf;
mod policy;
mod signer;
mod state;

use std::{collections::BTreeMap, fmt, time::SystemTime};

use time::OffsetDateTime;
use zeroize::Zeroizing;

pub use self::{leaf::Leaf, policy::Policy};
use self::{leaf::Stored, policy::Times, state::State};
use crate::{
    Error,
    certificate::{Bundle, Seconds, system_time},
};

const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
const TRUST: &str = "ca.crt";

/// How soon to look again for writes that a step waits for.
const RECHECK: Seconds = 2;

/// A Secret's data.
pub type Data = BTreeMap<String, Zeroizing<Vec<u8>>>;

/// What to write. `Some` is a Secret's whole data.
///
/// Write the authority first, and the rest only if that succeeded. Make each write depend on the
/// version that was read: that is what makes a plan from stale data harmless.
pub struct Plan {
    /// The authority's data. It also comes unchanged when the plan changes whom somebody trusts, so
    /// that the write proves it current.
    pub authority: Option<Data>,
    /// Each leaf's data, in the order given.
    pub leaves: Vec<Option<Data>>,
    /// The authorities to trust, as PEM.
    pub bundle: String,
    /// Whether an old authority is still trusted.
    pub rotating: bool,
    /// When the newest authority ends.
    pub authority_expiry: SystemTime,
    /// When to plan again if nothing changes before.
    pub next_look: SystemTime,
}

/// The writes that bring the authority and these leaves in line with the policy.
///
/// `published` is a copy of the bundle that is kept elsewhere, such as a webhook's `caBundle`, as it
/// is now. A rotation waits for it as for a leaf.
pub fn plan(
    policy: &Policy,
    now: SystemTime,
    authority: Option<&Data>,
    leaves: &[(Leaf, Option<&Data>)],
    published: Option<&[u8]>,
) -> Result<Plan, Error> {
    let times = Times::from(policy);
    let now = OffsetDateTime::from(now).unix_timestamp();
    let stored: Vec<_> = leaves.iter().map(|(leaf, data)| Stored::read(leaf, *data)).collect();
    let published = published.map(|pem| Bundle::parse(pem).ok());

    let mut state = match authority.and_then(|data| State::read(data, now)) {
        Some(state) => state,
        None => {
            let trusted = leaves.iter().filter_map(|(_, data)| *data);
            let trusted = trusted.flat_map(|data| Bundle::salvage(field(data, TRUST), now));
            State::new(trusted.collect(), &policy.rotation, &times, now)?
        }
    };
    let (bundle, issuers) = (state.bundle(), state.issuers());
    let arrived = published.iter().all(|copy| copy.as_ref() == Some(&bundle))
        && stored.iter().all(|leaf| leaf.trusts(&bundle) && leaf.end(&issuers, now).is_some());
    state.advance(arrived, &times, now);
    state.rotate_if_due(&policy.rotation, &times, now)?;

    let bundle = state.bundle();
    let mut next_look = state.next_look(&times, now);
    let mut writes = Vec::new();
    for leaf in &stored {
        let (write, renewal) = leaf.plan(&state, &times, now)?;
        writes.push(write);
        next_look = next_look.min(renewal);
    }

    let copies = stored.iter().map(Stored::trust).chain(published.iter().map(Option::as_ref));
    let changes_trust = copies.flatten().any(|copy| *copy != bundle);
    let data = state.write(authority.cloned().unwrap_or_default());
    Ok(Plan {
        authority: (changes_trust || authority != Some(&data)).then_some(data),
        leaves: writes,
        bundle: bundle.pem(),
        rotating: state.is_rotating(),
        authority_expiry: system_time(state.newest().certificate.end),
        next_look: system_time(next_look.max(now + 1)),
    })
}

/// Leaves out the keys.
impl fmt::Debug for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Plan")
            .field("authority", &self.authority.is_some())
            .field("leaves", &self.leaves.iter().map(Option::is_some).collect::<Vec<_>>())
            .field("rotating", &self.rotating)
            .field("next_look", &self.next_look)
            .finish_non_exhaustive()
    }
}

fn field<'a>(data: &'a Data, name: &str) -> &'a [u8] {
    data.get(name).map_or(&[], |value| value)
}

fn text<'a>(data: &'a Data, name: &str) -> &'a str {
    str::from_utf8(field(data, name)).unwrap_or_default()
}

/// An empty value is left out.
fn set(data: &mut Data, name: &str, value: &str) {
    if value.is_empty() {
        data.remove(name);
    } else {
        data.insert(name.into(), Zeroizing::new(value.into()));
    }
}
