//! Which resources depend on which path or Secret.

use std::collections::{BTreeSet, HashMap};

use crate::runtime::known::Key;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Need {
    Path(String),
    Secret(Key),
}

#[derive(Default)]
pub(super) struct Needs {
    of_resource: HashMap<Key, Vec<Need>>,
    resources: HashMap<Need, BTreeSet<Key>>,
}

impl Needs {
    pub(super) fn set(&mut self, resource: &Key, needs: Vec<Need>) {
        for need in self.of_resource.remove(resource).unwrap_or_default() {
            if self
                .resources
                .get_mut(&need)
                .is_some_and(|all| all.remove(resource) && all.is_empty())
            {
                self.resources.remove(&need);
            }
        }
        for need in &needs {
            self.resources.entry(need.clone()).or_default().insert(resource.clone());
        }
        if !needs.is_empty() {
            self.of_resource.insert(resource.clone(), needs);
        }
    }

    pub(super) fn resources(&self) -> Vec<Key> {
        self.of_resource.keys().cloned().collect()
    }

    pub(super) fn of(&self, need: &Need) -> Vec<Key> {
        self.resources.get(need).into_iter().flatten().cloned().collect()
    }
}
