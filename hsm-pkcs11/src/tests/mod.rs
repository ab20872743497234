//! The client on a fake card, which misbehaves as real ones do and as SoftHSM never will.

mod annex;
mod bench;
mod card;
mod faults;
mod losses;
mod migration;
mod pages;
mod pico;
mod pins;
mod power_cuts;
mod rack;
mod renewal;
mod sectors;
mod sticks;
mod trash;
