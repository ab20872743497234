//! Reading a token, and clearing up after a change that was cut short.

use std::collections::{BTreeMap, BTreeSet};

use hsm_core::{
    Blindspots, DecodeError, DeviceId, DeviceState, Doubt, Epoch, Ledger, Record, SessionId, Tag,
};
use zeroize::Zeroizing;

use super::{
    Census, Live, Volume,
    key::sealers,
    label::HEADER,
    seal::{Sealer, fingerprint},
    shelf::Shelf,
};
use crate::{OpenError, Pkcs11Config, connection::Connection, module::Fault, profile::Limits};

type Whole = (Live, Zeroizing<Vec<u8>>);

pub(super) fn encode_header(id: DeviceId, promised: Epoch) -> Vec<u8> {
    [&id.as_bytes()[..], &promised.number.to_be_bytes(), &promised.owner.to_be_bytes()].concat()
}

fn decode_header(plain: &[u8]) -> Option<(DeviceId, Epoch)> {
    let (id, epoch) = plain.split_first_chunk()?;
    let (&[number, owner], []) = epoch.as_chunks() else { return None };
    let promised = Epoch { number: u64::from_be_bytes(number), owner: u64::from_be_bytes(owner) };
    Some((DeviceId::from_bytes(*id), promised))
}

impl Shelf {
    /// The newest generation under a tag, among those before `below`, that passes its check.
    fn newest_whole(
        &self,
        token: &mut Connection,
        sealer: &Sealer,
        tag: Tag,
        below: Option<u32>,
    ) -> Result<Option<Whole>, Fault> {
        for generation in self.generations(tag) {
            if below.is_none_or(|below| generation < below)
                && let Some((sealed, parts)) = self.read_generation(token, tag, generation)?
                && let Some(plain) = sealer.open(tag, generation, &sealed)
            {
                let (bytes, fingerprint) = (plain.len() as u64, fingerprint(&sealed));
                return Ok(Some((Live { generation, parts, bytes, fingerprint }, plain)));
            }
        }
        Ok(None)
    }
}

impl Volume {
    /// Reads everything. A token on which every change ran to its end is not written to.
    pub(crate) fn load(
        token: &mut Connection,
        config: &Pkcs11Config,
        remembered: Option<&Census>,
    ) -> Result<(Self, Ledger), OpenError> {
        let shelf = Shelf::list(token)?;
        if shelf.has_later_format {
            return Err(OpenError::LaterFormat);
        }
        let limits = Limits::choose(&token.facts, config.overrides);
        let mut volume = Self {
            limits,
            nameless: shelf.unidentified(),
            shelf,
            sealer: None,
            live: BTreeMap::new(),
            header: None,
            has_written_header: false,
            census_dir: config.census_dir.clone(),
            census: remembered.cloned(),
            unreadable: BTreeSet::new(),
            has_suspects: false,
        };
        let mut header = None;
        for sealer in sealers(token, &volume.shelf)? {
            let whole = volume.shelf.newest_whole(token, &sealer, HEADER, None)?;
            header = whole.and_then(|(_, plain)| decode_header(&plain));
            volume.sealer = Some(sealer);
            if header.is_some() {
                break;
            }
        }

        let (mut records, mut unreadable) = (Vec::new(), BTreeSet::new());
        for tag in volume.shelf.tags() {
            // Without a header, or with objects out of sight, any object may be the last clue.
            let sweeps =
                (header.is_some() || tag == HEADER) && !volume.is_overfull() && !config.read_only;
            let Some(content) = volume.load_tag(token, tag, sweeps)? else {
                unreadable.insert(tag);
                continue;
            };
            match content
                .filter(|_| tag != HEADER)
                .map(|plain| (Record::decode(&plain), plain.len()))
            {
                Some((Ok(record), bytes)) => records.push((record, bytes as u64)),
                Some((Err(DecodeError::UnknownFormat(_)), _)) => {
                    return Err(OpenError::LaterFormat);
                }
                Some((Err(_), _)) => drop(unreadable.insert(tag)),
                None => {}
            }
        }
        let legacy = volume.read_legacy(token)?;
        // A module may answer from its cache after the card is pulled.
        token.check_present()?;

        volume.header = header.filter(|_| !unreadable.contains(&HEADER));
        volume.unreadable = unreadable;
        volume.look_for_losses(remembered);
        if volume.header.is_some() && !config.read_only {
            volume.clear_ghosts(token)?;
            volume.take_census();
        }

        let state = match volume.header {
            Some((id, promised)) => DeviceState::Ready { id, promised },
            _ if !records.is_empty() || volume.is_in_doubt() => DeviceState::Damaged,
            _ if volume.is_overfull() && legacy.is_empty() => DeviceState::Damaged,
            _ => DeviceState::Blank,
        };
        let (blindspots, doubt) = if volume.is_overfull() || state == DeviceState::Damaged {
            (Blindspots::All, Doubt::Lasting)
        } else {
            volume.doubt()
        };
        let mut ledger = Ledger::new(SessionId::random(), state, records, blindspots);
        ledger.set_doubt(if config.read_only { Doubt::Lasting } else { doubt });
        ledger.set_legacy(legacy);
        ledger.set_capacity(volume.capacity());
        Ok((volume, ledger))
    }

    /// What is under a tag, or its proven absence; `None` if neither can be told.
    fn load_tag(
        &mut self,
        token: &mut Connection,
        tag: Tag,
        sweeps: bool,
    ) -> Result<Option<Option<Zeroizing<Vec<u8>>>>, Fault> {
        let whole = match &self.sealer {
            Some(sealer) => self.shelf.newest_whole(token, sealer, tag, None)?,
            None => None,
        };
        if whole.is_none() && !self.shelf.generations(tag).is_empty() {
            return Ok(None);
        }
        let keep = whole.as_ref().map(|(live, _)| live.generation);
        if sweeps {
            self.sweep(token, tag, keep)?;
        }
        let Some((live, plain)) = whole else { return Ok(Some(None)) };
        // If an older generation outlived the sweep, the decay of this one would undo a write.
        if sweeps && self.shelf.newest_whole(token, self.sealer()?, tag, keep)?.is_some() {
            return Ok(None);
        }
        self.live.insert(tag, live);
        Ok(Some(Some(plain)))
    }
}
