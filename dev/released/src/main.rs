//! Records a release: `cargo run -p released -- TREE PROGRAMS`.
//!
//! TREE is a checkout of it, and PROGRAMS the directory of the three programs that were built from that.

use std::{env, fs, path::PathBuf};

use anyhow::{Result, bail, ensure};
use released::{Version, directory, witness::Witnesses};

fn main() -> Result<()> {
    let paths = Vec::from_iter(env::args_os().skip(1).map(PathBuf::from));
    let [tree, programs] = &paths[..] else { bail!("give TREE and PROGRAMS") };
    let release = Version { tree: tree.canonicalize()?, programs: programs.canonicalize()? };
    for (name, facts) in release.facts()? {
        fs::write(directory().join("facts").join(name), facts.to_text())?;
    }

    // rustdoc's JSON is unstable, which is why it is read only here, and never by a test.
    let target = release.tree.join("target");
    let mut rustdoc = e2e::cargo();
    rustdoc.current_dir(&release.tree).env("CARGO_TARGET_DIR", &target).env("RUSTC_BOOTSTRAP", "1");
    rustdoc.env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json");
    rustdoc.args(["doc", "--locked", "--workspace", "--lib", "--no-deps", "--all-features"]);
    ensure!(rustdoc.status()?.success(), "the release can't be documented");
    let mut libraries = Vec::new();
    for package in release.published_packages()? {
        let name = package["name"].as_str().unwrap_or_default().replace('-', "_");
        let file = target.join("doc").join(name).with_extension("json");
        if file.exists() {
            libraries.push(serde_json::from_slice(&fs::read(file)?)?);
        }
    }
    Ok(fs::write(directory().join("facts/libraries.rs"), Witnesses::of(&libraries))?)
}
