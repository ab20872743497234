//! `cargo xtask web`.

use std::{
    fs,
    path::Path,
    process::{Command, ExitCode},
};

use anyhow::{Result, ensure};
use hsm_testkit::tools;

const TOOLS: &str = "dev/xtask/web-lint";
const SCRIPTS: &str = "crates/hsm-api/web";

pub(crate) fn check() -> Result<ExitCode> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize()?;
    tools::install(&[tools::NPM])?;
    let mut npm = Command::new(tools::NPM.locate()?);
    npm.args(["ci", "--ignore-scripts", "--no-audit", "--no-fund"]).current_dir(root.join(TOOLS));
    ensure!(npm.status()?.success(), "the linters can't be installed");

    let tool = |name: &str| Command::new(root.join(TOOLS).join("node_modules/.bin").join(name));
    let mut eslint = tool("eslint");
    eslint.current_dir(&root).arg(format!("--config={TOOLS}/eslint.config.js"));
    for file in fs::read_dir(root.join(SCRIPTS))? {
        let file = file?.path();
        if fs::read(&file)?.starts_with(b"// @ts-check") {
            eslint.arg(file);
        }
    }
    let types = tool("tsc").current_dir(root.join(TOOLS)).status()?;
    Ok(if eslint.status()?.success() && types.success() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
