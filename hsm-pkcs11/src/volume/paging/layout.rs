//! Which record lies in which page. It does no I/O.

use std::{cmp::Reverse, collections::BTreeMap};

use hsm_core::{Packed, RecordKey};

#[derive(Clone, Default)]
pub(in crate::volume) struct Page {
    pub(super) entries: Vec<Packed>,
    pub(in crate::volume) bytes: usize,
}

pub(in crate::volume) struct Layout {
    /// The bytes of records that a page of one object holds. A longer record is alone in its page.
    room: usize,
    pages: BTreeMap<u32, Page>,
    homes: BTreeMap<RecordKey, u32>,
}

/// The pages as a change leaves them.
#[derive(Default)]
pub(in crate::volume) struct Plan {
    /// One that is empty is dropped.
    pub(super) changed: BTreeMap<u32, Page>,
    pub(in crate::volume) added: Vec<Page>,
    has_moves: bool,
}

fn length(packed: &Packed) -> usize {
    packed.expose().len()
}

fn longest_first(mut records: Vec<&Packed>) -> Vec<&Packed> {
    records.sort_by_key(|packed| Reverse(length(packed)));
    records
}

impl Page {
    pub(super) fn push(&mut self, packed: Packed) {
        self.bytes += length(&packed);
        self.entries.push(packed);
    }

    /// The set's record has a page to itself, so that the loss of a secret never takes it along.
    fn gap(&self, room: usize) -> usize {
        let is_the_sets = self.entries.first().is_some_and(|it| *it.key() == RecordKey::Set);
        if is_the_sets { 0 } else { room.saturating_sub(self.bytes) }
    }

    fn remove(&mut self, key: &RecordKey) {
        let removed = self.entries.extract_if(.., |packed| packed.key() == key);
        self.bytes -= removed.map(|packed| length(&packed)).sum::<usize>();
    }
}

impl Plan {
    /// Whether each page can be rewritten by itself, and the header stays as it is.
    pub(super) fn is_in_place(&self) -> bool {
        !self.has_moves && self.added.is_empty() && self.changed.values().all(|it| it.bytes > 0)
    }
}

impl Layout {
    pub(super) fn new(room: usize) -> Self {
        Self { room, pages: BTreeMap::new(), homes: BTreeMap::new() }
    }

    pub(in crate::volume) fn get(&self, key: &RecordKey) -> Option<&Packed> {
        self.neighbours(key).iter().find(|packed| packed.key() == key)
    }

    /// The records in the same page, with this one.
    pub(super) fn neighbours(&self, key: &RecordKey) -> &[Packed] {
        self.homes.get(key).and_then(|home| self.pages.get(home)).map_or(&[], |page| &page.entries)
    }

    pub(in crate::volume) fn entries(&self) -> impl Iterator<Item = &Packed> {
        self.pages.values().flat_map(|page| &page.entries)
    }

    pub(super) fn numbers(&self) -> impl Iterator<Item = u32> {
        self.pages.keys().copied()
    }

    pub(in crate::volume) fn gaps(&self) -> impl Iterator<Item = usize> {
        self.pages.values().map(|page| page.gap(self.room))
    }

    pub(super) fn insert(&mut self, number: u32, page: Page) {
        self.remove(number);
        self.homes.extend(page.entries.iter().map(|packed| (packed.key().clone(), number)));
        self.pages.insert(number, page);
    }

    pub(super) fn remove(&mut self, number: u32) {
        for packed in self.pages.remove(&number).iter().flat_map(|page| &page.entries) {
            self.homes.remove(packed.key());
        }
    }

    fn edit<'a>(&self, plan: &'a mut Plan, number: u32) -> &'a mut Page {
        let page = || self.pages.get(&number).cloned().unwrap_or_default();
        plan.changed.entry(number).or_insert_with(page)
    }

    /// A record stays in its page if it can, and otherwise takes the smallest gap that it fits.
    /// No key may come twice.
    pub(in crate::volume) fn storing<'a>(&self, records: impl Iterator<Item = &'a Packed>) -> Plan {
        let (mut plan, mut homeless) = (Plan::default(), Vec::new());
        for packed in records {
            let Some(&home) = self.homes.get(packed.key()) else {
                homeless.push(packed);
                continue;
            };
            // Then only its annex was lacking.
            if self.get(packed.key()).is_some_and(|held| held.expose() == packed.expose()) {
                continue;
            }
            let page = self.edit(&mut plan, home);
            let room = self.room.max(page.bytes);
            page.remove(packed.key());
            if page.bytes == 0 || page.bytes + length(packed) <= room {
                page.push(packed.clone());
            } else {
                plan.has_moves = true;
                homeless.push(packed);
            }
        }
        for packed in longest_first(homeless) {
            self.best_page(&mut plan, packed).push(packed.clone());
        }
        plan
    }

    fn best_page<'a>(&self, plan: &'a mut Plan, packed: &Packed) -> &'a mut Page {
        let shares = *packed.key() != RecordKey::Set;
        let gap = |page: &Page| page.gap(self.room).checked_sub(length(packed)).filter(|_| shares);
        let old = self.pages.iter().filter_map(|(number, page)| {
            Some((gap(plan.changed.get(number).unwrap_or(page))?, *number))
        });
        let added = plan.added.iter().enumerate().filter_map(|(at, page)| Some((gap(page)?, at)));
        match (old.min(), added.min()) {
            (Some((_, number)), _) => self.edit(plan, number),
            (None, Some((_, at))) => &mut plan.added[at],
            (None, None) => plan.added.push_mut(Page::default()),
        }
    }

    pub(super) fn removing(&self, keys: &[RecordKey]) -> Plan {
        let mut plan = Plan::default();
        for (key, home) in keys.iter().filter_map(|key| self.homes.get_key_value(key)) {
            self.edit(&mut plan, *home).remove(key);
        }
        plan
    }

    /// Frees a page by moving its records into at most so many others. A little waste is left
    /// alone, so that a record that grows and shrinks does not move each time.
    pub(super) fn tidying(&self, most: usize) -> Option<Plan> {
        let mut gaps: Vec<_> = self.gaps().zip(self.numbers()).collect();
        if gaps.iter().map(|(gap, _)| gap).sum::<usize>() < 2 * self.room {
            return None;
        }
        gaps.retain(|(gap, _)| *gap > 0);
        gaps.sort_by_key(|gap| Reverse(*gap));
        let (freed, moves) = gaps.iter().find_map(|&(_, freed)| {
            let mut others: Vec<_> =
                gaps.iter().copied().filter(|it| it.1 != freed).take(most).collect();
            let records = longest_first(self.pages.get(&freed)?.entries.iter().collect());
            let moves = records.into_iter().map(|packed| {
                let (gap, number) = others.iter_mut().find(|(gap, _)| *gap >= length(packed))?;
                *gap -= length(packed);
                Some((*number, packed))
            });
            Some((freed, moves.collect::<Option<Vec<_>>>()?))
        })?;
        let mut plan = Plan { has_moves: true, ..Plan::default() };
        plan.changed.insert(freed, Page::default());
        moves.into_iter().for_each(|(number, it)| self.edit(&mut plan, number).push(it.clone()));
        Some(plan)
    }
}
