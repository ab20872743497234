//! Container images, put together from this machine's files, so that nothing is pulled.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde_json::json;
use tempfile::TempDir;

use crate::{cluster::output, tools};

const IDLE: &str = "trap 'exit 0' TERM INT; while :; do sleep 86400 & wait; done";

/// An image. Unless a pod gives a command, it idles until it is told to end.
pub struct Image {
    directory: TempDir,
    user: u32,
    /// The layer below ours, which has the libraries.
    base: Option<PathBuf>,
}

impl Image {
    /// An image with busybox and all its tools, that runs as this user.
    pub fn busybox(user: u32) -> Result<Self> {
        let image = Self { directory: crate::scratch("hsm-image-")?, user, base: None };
        let busybox = tools::BUSYBOX.locate()?;
        image.add_program(&busybox, "/bin/busybox")?;
        for tool in output(Command::new(busybox).arg("--list"), "")?.lines() {
            if tool != "busybox" {
                image.link("busybox", &format!("/bin/{tool}"))?;
            }
        }
        image.add_directory("/tmp")?;
        Ok(image)
    }

    /// An image on top of this layer. Its tools include these of busybox.
    pub fn on(base: PathBuf, user: u32, tools: &[&str]) -> Result<Self> {
        let image = Self { directory: crate::scratch("hsm-image-")?, user, base: Some(base) };
        image.add_program(&tools::BUSYBOX.locate()?, "/usr/local/bin/busybox")?;
        tools
            .iter()
            .try_for_each(|tool| image.link("busybox", &format!("/usr/local/bin/{tool}")))?;
        Ok(image)
    }

    /// Adds a program or a module without its symbols, and the libraries that it needs.
    pub fn add_program(&self, source: &Path, path: &str) -> Result<()> {
        output(Command::new("strip").arg(source).arg("-o").arg(self.place(path)?), "")?;
        // It fails for a static program, which needs none.
        let libraries = Command::new("ldd").arg(source).output()?.stdout;
        for library in String::from_utf8(libraries)?.split_whitespace() {
            if library.starts_with('/') && self.base.is_none() {
                fs::copy(library, self.place(library)?)?;
            }
        }
        Ok(())
    }

    /// Adds a file.
    pub fn add_file(&self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        Ok(fs::write(self.place(path)?, content)?)
    }

    /// Adds an empty directory.
    pub fn add_directory(&self, path: &str) -> Result<()> {
        Ok(fs::create_dir_all(self.place(path)?)?)
    }

    /// Adds a symbolic link at `path`.
    pub fn link(&self, target: &str, path: &str) -> Result<()> {
        Ok(symlink(target, self.place(path)?)?)
    }

    /// Writes it under these names, as `docker save` would, and gives the file.
    pub fn archive(&self, names: &[&str]) -> Result<PathBuf> {
        let run = |program, line: &str| {
            output(Command::new(program).args(line.split(' ')).current_dir(&self.directory), "")
        };
        run("tar", "-cf layer.tar --owner=0 --group=0 --mode=a+rX -C root .")?;
        let mut layers = vec!["layer.tar"];
        if let Some(base) = &self.base {
            output(
                Command::new("ln").arg("-sf").arg(base).arg(self.directory.path().join("base.tar")),
                "",
            )?;
            layers.insert(0, "base.tar");
        }
        let sums = run("sha256sum", &layers.join(" "))?;
        let sums = sums.lines().filter_map(|line| Some(format!("sha256:{}", line.get(..64)?)));
        let config = json!({
            "architecture": match env::consts::ARCH {
                "x86_64" => "amd64",
                "aarch64" => "arm64",
                other => other,
            },
            "os": "linux",
            "config": {
                "User": format!("{0}:{0}", self.user),
                "Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"],
                "Cmd": ["sh", "-c", IDLE],
            },
            "rootfs": {
                "type": "layers",
                "diff_ids": Vec::from_iter(sums),
            },
        });
        let manifest = json!([{ "Config": "config.json", "RepoTags": names, "Layers": layers }]);
        fs::write(self.directory.path().join("config.json"), config.to_string())?;
        fs::write(self.directory.path().join("manifest.json"), manifest.to_string())?;
        run("tar", &format!("-chf image.tar manifest.json config.json {}", layers.join(" ")))?;
        Ok(self.directory.path().join("image.tar"))
    }

    fn place(&self, path: &str) -> Result<PathBuf> {
        let place = self.directory.path().join("root").join(path.trim_start_matches('/'));
        fs::create_dir_all(place.parent().context("no parent")?)?;
        Ok(place)
    }
}
