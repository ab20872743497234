//! Reading a token, and clearing up after a change that was cut short.

use std::collections::{BTreeMap, BTreeSet};

use hsm_core::{Blindspots, DeviceState, Doubt, Ledger, SessionId};

use super::{
    Census, Volume,
    key::sealers,
    label::{HEADER, PAGED_HEADER},
    loose::decode_header,
    paging::{Header, Paging},
    shelf::Shelf,
};
use crate::{OpenError, Pkcs11Config, connection::Connection, module::Fault, profile::Limits};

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
            state_dir: config.census_dir.clone(),
            census: remembered.cloned(),
            unreadable: BTreeSet::new(),
            has_suspects: false,
            has_pages: false,
            paging: Paging::new(&limits),
            is_set_paged: false,
            copy: None,
        };
        // With objects out of sight, any object may be the last clue.
        let may_write = !volume.is_overfull() && !config.read_only;
        let paged = volume.find_header(token)?;
        let records = if let Some(records) = volume.load_copy(token, paged.as_ref())? {
            records
        } else if let Some(header) = paged {
            volume.load_pages(token, header, may_write)?
        } else {
            let loose = volume.load_loose(token, may_write)?;
            if volume.header.is_some() { loose } else { volume.salvage(token, loose)? }
        };
        records.iter().for_each(|(record, _)| volume.note_format(record));
        let legacy = volume.read_legacy(token)?;
        // A module may answer from its cache after the card is pulled.
        token.check_present()?;

        if !volume.is_being_renewed() {
            volume.look_for_losses(remembered);
            if volume.header.is_some() && !config.read_only {
                volume.clear_debris(token)?;
                volume.clear_ghosts(token)?;
                volume.take_census();
            }
        }

        let state = match volume.header {
            Some((id, promised)) => DeviceState::Ready { id, promised },
            _ if !records.is_empty() || volume.is_in_doubt() => DeviceState::Damaged,
            _ if volume.is_overfull() && legacy.is_empty() => DeviceState::Damaged,
            _ => DeviceState::Blank,
        };
        let (blindspots, doubt) =
            if volume.is_overfull() || volume.is_cut_off() || state == DeviceState::Damaged {
                (Blindspots::All, Doubt::Lasting)
            } else {
                volume.doubt()
            };
        let mut ledger = Ledger::new(SessionId::random(), state, records, blindspots);
        ledger.set_doubt(if config.read_only { Doubt::Lasting } else { doubt });
        ledger.set_legacy(legacy);
        Ok((volume, ledger))
    }

    /// Takes the key that opens a header. One of format 2, which is given, outranks one of format 1.
    fn find_header(&mut self, token: &mut Connection) -> Result<Option<Header>, Fault> {
        for sealer in sealers(token, &self.shelf)? {
            let paged = self.shelf.newest_whole(token, &sealer, PAGED_HEADER, None)?;
            let paged = paged.and_then(|(_, plain)| Header::from_page(&plain));
            self.header = match &paged {
                Some(header) => Some(header.identity),
                None => {
                    let loose = self.shelf.newest_whole(token, &sealer, HEADER, None)?;
                    loose.and_then(|(_, plain)| decode_header(&plain))
                }
            };
            self.sealer = Some(sealer);
            if self.header.is_some() {
                return Ok(paged);
            }
        }
        Ok(None)
    }
}
