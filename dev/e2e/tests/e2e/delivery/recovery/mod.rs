//! All sticks are lost, beside generators, pushes and Secrets that go with their sources.

mod cut;
mod last_copies;
mod restoring;
mod shop;
mod survivor;
