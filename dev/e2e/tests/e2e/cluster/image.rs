//! The product's image as `deploy/Dockerfile` makes it, but with this machine's build of the programs.

use anyhow::Result;
use hsm_testkit::{Image, runtime_layer};

use super::DEPLOY;
use crate::program;

pub(super) const REPOSITORY: &str = "localhost/hsm-secrets-operator";

/// The tests look into pods with a few tools that Debian's base lacks.
pub(super) fn assemble() -> Result<Image> {
    let image = Image::on(
        runtime_layer(format!("{DEPLOY}/runtime.sh").as_ref())?,
        65532,
        &["wget", "pidof"],
    )?;
    for name in ["hsm-operator", "hsm-agent", "kubectl-hsm"] {
        image.add_program(&program(name), &format!("/usr/local/bin/{name}"))?;
    }
    Ok(image)
}
