//! Finding the programs and modules that tests need, and installing those that are missing.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};

const CONDA_PACKAGES: [&str; 3] = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd"];

/// What a system package brings, and what Debian and Fedora call the package.
pub struct Package {
    /// A program, or a library as a path below a directory of libraries.
    file: &'static str,
    apt: &'static str,
    dnf: &'static str,
}

/// The SoftHSM module.
pub const SOFTHSM: Package =
    Package { file: "softhsm/libsofthsm2.so", apt: "softhsm2", dnf: "softhsm" };

/// OpenSC's `pkcs11-tool`.
pub const PKCS11_TOOL: Package = Package { file: "pkcs11-tool", apt: "opensc", dnf: "opensc" };

/// The module of openCryptoki, whose package also brings its daemon.
pub const OPENCRYPTOKI: Package =
    Package { file: "pkcs11/libopencryptoki.so", apt: "opencryptoki", dnf: "opencryptoki-swtok" };

/// The module of tpm2-pkcs11.
pub const TPM2_PKCS11: Package =
    Package { file: "pkcs11/libtpm2_pkcs11.so", apt: "libtpm2-pkcs11-1", dnf: "tpm2-pkcs11" };

/// What connects that module to [`SWTPM`].
pub const SWTPM_TCTI: Package =
    Package { file: "libtss2-tcti-swtpm.so.0", apt: "libtss2-tcti-swtpm0", dnf: "tpm2-tss" };

/// A TPM in software.
pub const SWTPM: Package = Package { file: "swtpm", apt: "swtpm", dnf: "swtpm" };

/// The standard `age` tool.
pub const AGE: Package = Package { file: "age-keygen", apt: "age", dnf: "age" };

impl Package {
    /// Where its file is. A test fails on this error, and is never skipped.
    pub fn locate(&self) -> Result<PathBuf> {
        let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
        let places = [
            "/usr/lib",
            &multiarch,
            "/usr/lib64",
            "/usr/local/lib",
            "/opt/homebrew/lib",
            "/usr/sbin",
        ];
        let found = on_path(self.file).or_else(|| {
            places.iter().map(|it| Path::new(it).join(self.file)).find(|it| it.is_file())
        });
        found.with_context(|| {
            format!(
                "{} is missing; install the package {}, as `cargo xtask test` does",
                self.file, self.apt
            )
        })
    }
}

fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|place| place.join(program))
        .find(|file| file.is_file())
}

fn run(command: &mut Command) -> Result<()> {
    eprintln!("running {command:?}");
    let status = command.stdout(std::io::stderr()).status()?;
    ensure!(status.success(), "it ended with {status}");
    Ok(())
}

fn as_root(program: &str) -> Command {
    if rustix::process::geteuid().is_root() {
        return Command::new(program);
    }
    let mut command = Command::new("sudo");
    command.args(["--preserve-env=DEBIAN_FRONTEND", program]);
    command
}

/// Installs those of the packages that are missing, or says what to install.
pub fn install(packages: &[Package]) -> Result<()> {
    let missing: Vec<_> = packages.iter().filter(|package| package.locate().is_err()).collect();
    let (apt, dnf): (Vec<_>, Vec<_>) =
        missing.iter().map(|package| (package.apt, package.dnf)).unzip();
    let install = || {
        if missing.is_empty() {
            Ok(())
        } else if on_path("apt-get").is_some() {
            // The lists that are there may do, even if one source is out of reach.
            drop(run(as_root("apt-get").args(["update", "-qq"])));
            let flags = [
                "install",
                "-y",
                "-qq",
                "--no-install-recommends",
                "-o",
                "DPkg::Lock::Timeout=300",
            ];
            run(as_root("apt-get").args(flags).args(&apt).env("DEBIAN_FRONTEND", "noninteractive"))
        } else if on_path("dnf").is_some() {
            run(as_root("dnf").args(["install", "-y"]).args(&dnf))
        } else {
            bail!("this system has neither apt-get nor dnf")
        }
    };
    install()
        .with_context(|| format!("install these packages, as Debian names them: {}", apt.join(" ")))
}

fn conda_prefix() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache.context("there is no home directory")?.join("hsm-secrets/kube"))
}

/// etcd, kubectl or a part of Kubernetes: from PATH, or else from where it was installed.
pub fn kubernetes_program(name: &str) -> Result<PathBuf> {
    let installed =
        || Some(conda_prefix().ok()?.join("bin").join(name)).filter(|file| file.is_file());
    on_path(name)
        .or_else(installed)
        .with_context(|| format!("{name} is missing; `cargo xtask test` installs it"))
}

/// Installs these programs from conda-forge into the user's cache, unless all are found.
pub fn install_kubernetes(programs: &[&str]) -> Result<()> {
    let missing: Vec<_> =
        programs.iter().copied().filter(|name| kubernetes_program(name).is_err()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let install = || {
        let conda = ["micromamba", "mamba", "conda"]
            .into_iter()
            .find_map(on_path)
            .context("micromamba is not on PATH")?;
        let flags = [
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ];
        run(Command::new(conda).args(flags).arg(conda_prefix()?).args(CONDA_PACKAGES))
    };
    install().with_context(|| {
        format!(
            "put {} on PATH, or install micromamba so that {} can come from conda-forge",
            missing.join(", "),
            CONDA_PACKAGES.join(" ")
        )
    })
}
