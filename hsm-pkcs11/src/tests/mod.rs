//! The client on a fake card, which misbehaves as real ones do and as SoftHSM never will.

mod bench;
mod card;
mod faults;
mod losses;
mod migration;
mod pico;
mod pins;
mod power_cuts;
mod sectors;
mod sticks;
