//! The order in which resources are reconciled. kube's own scheduler knows no priority.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    hash::Hash,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    /// Something about this very resource has changed.
    Urgent,
    /// It is looked at with all others, or once more after a failure.
    Routine,
}

/// No resource is in it twice, or given out again before it is done. `T` is the time.
pub(crate) struct Queue<K, T> {
    /// They may hold entries that `waiting` has overtaken.
    lanes: [VecDeque<K>; 2],
    waiting: HashMap<K, Lane>,
    /// With the lane to go back into, if it was asked for meanwhile.
    running: HashMap<K, Option<Lane>>,
    timers: BTreeSet<(T, K)>,
    due: HashMap<K, T>,
}

impl<K: Clone + Ord + Hash, T: Copy + Ord> Queue<K, T> {
    pub(crate) fn new() -> Self {
        Self {
            lanes: Default::default(),
            waiting: HashMap::new(),
            running: HashMap::new(),
            timers: BTreeSet::new(),
            due: HashMap::new(),
        }
    }

    pub(crate) fn push(&mut self, key: K, lane: Lane) {
        if let Some(again) = self.running.get_mut(&key) {
            *again = Some(again.map_or(lane, |it| it.min(lane)));
        } else if self.waiting.get(&key).is_none_or(|held| lane < *held) {
            self.waiting.insert(key.clone(), lane);
            self.lanes[lane as usize].push_back(key);
        }
    }

    pub(crate) fn pop(&mut self, now: T) -> Option<K> {
        while self.next_timer().is_some_and(|due| due <= now) {
            let (_, key) = self.timers.pop_first()?;
            self.push(key, Lane::Routine);
        }
        let mut entries =
            std::iter::from_fn(|| self.lanes.iter_mut().find_map(VecDeque::pop_front));
        let key = entries.find(|key| self.waiting.remove(key).is_some())?;
        if let Some(due) = self.due.remove(&key) {
            self.timers.remove(&(due, key.clone()));
        }
        self.running.insert(key.clone(), None);
        Some(key)
    }

    pub(crate) fn done(&mut self, key: K, look_again: Option<T>) {
        if let Some(lane) = self.running.remove(&key).flatten() {
            self.push(key, lane);
        } else if let Some(due) = look_again {
            self.timers.insert((due, key.clone()));
            self.due.insert(key, due);
        }
    }

    pub(crate) fn next_timer(&self) -> Option<T> {
        self.timers.first().map(|(due, _)| *due)
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn new_and_changed_work_goes_ahead_of_routine_refreshes() {
        let (mut queue, now) = (Queue::new(), Instant::now());
        (0..500).for_each(|key| queue.push(key, Lane::Routine));
        assert_eq!(queue.pop(now), Some(0));
        for key in [1000, 499, 0] {
            queue.push(key, Lane::Urgent);
        }
        assert_eq!(
            [queue.pop(now), queue.pop(now), queue.pop(now)],
            [Some(1000), Some(499), Some(1)]
        );
        queue.done(0, None);
        assert_eq!(queue.pop(now), Some(0));
        assert!(std::iter::from_fn(|| queue.pop(now)).eq(2..499));
    }

    #[test]
    fn a_timer_fires_once_unless_a_look_comes_first() {
        let (mut queue, now) = (Queue::new(), Instant::now());
        let later = now + Duration::from_secs(30);
        for key in ["a", "b"] {
            queue.push(key, Lane::Urgent);
            queue.pop(now);
            queue.done(key, Some(later));
        }
        queue.push("a", Lane::Urgent);
        assert_eq!([queue.pop(now), queue.pop(now)], [Some("a"), None]);
        queue.done("a", None);
        assert_eq!([queue.pop(later), queue.pop(later)], [Some("b"), None]);
    }
}
