//! The controllers that bring secrets to workloads. Each is a pure plan and a thin apply.

mod agreement;
pub(crate) mod controllers;
pub(crate) mod options;
mod own_secrets;
pub(crate) mod pull;
pub(crate) mod push;
pub(crate) mod recipes;
pub(crate) mod restart;
pub(crate) mod share;
pub(crate) mod sync;
