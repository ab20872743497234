//! The whole store, on simulated devices and a paused clock.

mod editing;
mod members;
mod mirroring;
mod rack;
mod replicas;
mod simulation;
