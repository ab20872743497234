//! Reloading and rotation, judged by real handshakes.

#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic too")]

mod adoption;
mod link;
mod live;
mod rotation;
mod secrets;
mod simulation;
