//! Shaping, generating, pushing and sharing secrets, against a real kube-apiserver.

mod examples;
mod generating;
mod rights;
mod shaping;
mod targets;

use crate::scene::Scene;
