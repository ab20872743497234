//! Sync into a real kube-apiserver. One takes seconds to start, so each test has several parts.

mod delivery;
mod ownership;

use crate::scene::Scene;
