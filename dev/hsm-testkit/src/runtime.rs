//! The Debian root that the product's image has below its programs.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{cluster::output, tools};

/// What `deploy/Dockerfile` does to `debian:12-slim`, in namespaces of its own so that no mount stays.
const BUILD: &str = r#"
    "$1" --variant=minbase bookworm root >&2
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin root/usr/sbin/policy-rc.d
    cp "$2" root/runtime.sh
    cp /etc/hosts root/etc/hosts
    mount -t proc proc root/proc
    chroot root sh /runtime.sh >&2
    umount root/proc
    cd root
    rm -r runtime.sh etc/hosts usr/share/doc usr/share/man usr/share/locale
    tar -cf ../layer.tar ."#;

/// The layer that this script makes of a bare Debian 12. It is built once for each text of the
/// script, which needs root and Debian's mirror, so call it before a node has cut the thread off.
pub fn runtime_layer(script: &Path) -> Result<PathBuf> {
    let script = script.canonicalize()?;
    let sum = output(&mut Command::new("sha256sum"), &(fs::read_to_string(&script)? + BUILD))?;
    let layer =
        tools::cache()?.join(format!("runtime-{}.tar", sum.get(..16).context("no checksum")?));
    if !layer.exists() {
        fs::create_dir_all(tools::cache()?)?;
        let work = tempfile::tempdir_in(tools::cache()?)?;
        let mut command = Command::new("unshare");
        command.args([
            "--mount",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-euc",
            BUILD,
            "sh",
        ]);
        output(command.arg(tools::DEBOOTSTRAP.locate()?).arg(script).current_dir(&work), "")?;
        fs::rename(work.path().join("layer.tar"), &layer)?;
    }
    Ok(layer)
}
