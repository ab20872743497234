//! Holds the top-level examples and benchmarks. The product is in the `hsm-*` crates.
