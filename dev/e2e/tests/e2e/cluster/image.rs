//! The product's image as `deploy/Dockerfile` lays it out, but from this machine's files.

use anyhow::Result;
use hsm_testkit::{Image, tools};

use super::SOFTHSM;
use crate::program;

pub(super) const REPOSITORY: &str = "localhost/hsm-secrets-operator";

/// It lacks what only hardware needs: OpenSC, libccid and the TPM's module.
pub(super) fn assemble() -> Result<Image> {
    let image = Image::busybox(65532)?;
    for name in ["hsm-operator", "hsm-agent", "kubectl-hsm"] {
        image.add_program(&program(name), &format!("/usr/local/bin/{name}"))?;
    }
    image.add_program(&tools::SOFTHSM.locate()?, SOFTHSM)?;
    image.add_program(&tools::PCSCD.locate()?, "/usr/sbin/pcscd")?;
    image.add_file(
        "/etc/softhsm/softhsm2.conf",
        "directories.tokendir = /var/lib/hsm-agent/tokens\nobjectstore.backend = file\nlog.level = ERROR\n",
    )?;
    image.add_file("/etc/passwd", "root:x:0:0::/:/bin/sh\nhsm:x:65532:65532::/tmp:/bin/false\n")?;
    image.add_file("/etc/group", "root:x:0:\nhsm:x:65532:\n")?;
    for directory in
        ["/run/pcscd", "/etc/reader.conf.d", "/usr/lib/pcsc/drivers", "/var/lib/hsm-agent/tokens"]
    {
        image.add_directory(directory)?;
    }
    Ok(image)
}
