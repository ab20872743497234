//! Reading devices that hold the Go operator's layout, before and during a migration.
//!
//! A migration writes a path's record before it destroys any of the older objects. So those are
//! read first: if there is no record afterwards, they were whole.

use std::collections::BTreeSet;

use hsm_core::SecretPath;
use hsm_legacy::{Outcome, Resolved};
use hsm_mirror::{Reply, Request};

use crate::{
    Error, Found, Listing, Staleness, Store,
    calls::QUERY_DEADLINE,
    store::{found, listing},
};

/// What the devices hold in the older layout.
pub(crate) struct Survey {
    pub(crate) names: Vec<Resolved>,
    /// The devices that answered, by their place in the store.
    pub(crate) answered: Vec<usize>,
    /// Why something may be out of sight. A write there could have reached just one device.
    pub(crate) gap: Option<Error>,
}

impl Store {
    pub(crate) async fn survey(&self, name: Option<&str>) -> Result<Survey, Error> {
        let answers = self
            .on_each(
                QUERY_DEADLINE,
                |_| true,
                |device| async move { device.legacy_objects(name.map(Into::into)).await },
            )
            .await;
        let (mut devices, mut answered, mut gap) = (Vec::new(), Vec::new(), None);
        for (at, (device, answer)) in answers.into_iter().enumerate() {
            match answer {
                Ok(objects) => {
                    devices.push((device, objects));
                    answered.push(at);
                }
                Err(cause) => gap = Some(Error::of_device(device, cause)),
            }
        }
        if devices.is_empty() {
            return Err(Error::NoDevices);
        }
        let hiding = self
            .look(|mirror| mirror.report().devices.iter().any(|it| it.unreadable.is_none()))
            .await?;
        Ok(Survey {
            names: hsm_legacy::resolve(&devices),
            answered,
            gap: gap.or(hiding.then_some(Error::Unlistable)),
        })
    }

    /// Asks the records of a set that is migrating; `None` if there is no set yet.
    async fn ask_records(&self, request: Request) -> Result<Option<Reply>, Error> {
        match self.request(Request::Migrating(request.into())).await {
            Err(Error::NotMigrated) => Ok(None),
            reply => reply.map(Some),
        }
    }

    pub(crate) async fn get_legacy(
        &self,
        path: &SecretPath,
        staleness: Staleness,
    ) -> Result<Found, Error> {
        let Survey { mut names, gap, .. } = self.survey(Some(path.as_str())).await?;
        let record = self.ask_records(Request::Get(path.clone(), staleness)).await?.map(found);
        if let Some(record) = record.filter(|found| found.secret.is_some()) {
            return Ok(record);
        }
        match (names.pop().map(|it| (it.outcome, it.copies)), gap) {
            (Some((Outcome::Unfit(_), _)), _) => Err(Error::Unreadable(path.clone())),
            (Some((Outcome::Live(_, secret), copies)), gap)
                if gap.is_none() || staleness != Staleness::Refuse =>
            {
                Ok(Found::outside_a_set(Some(secret), gap.is_some(), copies))
            }
            (_, Some(gap)) => Err(gap),
            _ => Ok(Found::outside_a_set(None, false, 0)),
        }
    }

    pub(crate) async fn list_legacy(
        &self,
        prefix: &str,
        staleness: Staleness,
    ) -> Result<Listing, Error> {
        let Survey { names, gap, .. } = self.survey(None).await?;
        let mut listed = self
            .ask_records(Request::List(prefix.into(), staleness))
            .await?
            .map(listing)
            .unwrap_or_default();
        match gap {
            Some(gap) if staleness == Staleness::Refuse => return Err(gap),
            gap => listed.stale |= gap.is_some(),
        }
        let is_unfit = |it: &&Resolved| {
            matches!(it.outcome, Outcome::Unfit(_))
                && it.name.starts_with(prefix)
                && it.disposable_on.iter().any(|count| *count > 0)
        };
        listed.unfit = names.iter().filter(is_unfit).count();
        let older = names.into_iter().filter_map(|resolved| match resolved.outcome {
            Outcome::Live(path, _) if path.as_str().starts_with(prefix) => Some(path),
            _ => None,
        });
        listed.paths = BTreeSet::from_iter(older.chain(listed.paths)).into_iter().collect();
        Ok(listed)
    }
}
