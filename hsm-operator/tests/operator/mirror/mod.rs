//! The mirror's promises, on real agents and SoftHSM tokens.

mod outages;
mod secrecy;
