//! Sync into a real kube-apiserver. One takes seconds to start, so each test has several parts.

mod delivery;
mod ownership;
mod stale;

use crate::scene::Scene;
