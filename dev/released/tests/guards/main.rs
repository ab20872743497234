//! Today's libraries, programs, resources and chart, against what the last release has offered.

use std::fs;

use anyhow::Result;
use released::{PROGRAMS, Version, directory};

/// That this compiles is the test: it uses each public item of the release, as that declared it.
#[allow(warnings, clippy::all, reason = "it is generated, and never run")]
mod libraries {
    include!("../../facts/libraries.rs");
}

/// What the release has demanded without saying so in its OpenAPI document.
const ALWAYS_DEMANDED: &str = "PATCH /hsm/set body.history! minimum 0\n";

#[test]
fn every_flag_route_resource_field_chart_value_and_feature_is_kept() -> Result<()> {
    let today = Version { tree: directory().join("../.."), programs: e2e::build(&PROGRAMS)? };
    let mut breaks = Vec::new();
    for (name, facts) in today.facts()? {
        let released = fs::read_to_string(directory().join("facts").join(name))?;
        assert!(!released.is_empty(), "{name}");
        breaks.extend(
            facts.breaks(&(released + ALWAYS_DEMANDED)).iter().map(|it| format!("{name}: {it}")),
        );
    }
    assert!(breaks.is_empty(), "users of the last release would meet this:\n{}", breaks.join("\n"));
    Ok(())
}
