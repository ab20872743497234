//! Proving what this machine is, to join a cluster or to get a secret.

use std::{
    fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, ValueEnum};
use hsm_core::SecretPath;
use hsm_daemon::{Stop, read_word, write_private};
use hsm_enrol::client::{ApiServer, Chip, Client, KeyKind};

/// Far more than a chain needs. A slip in the path must not read a whole disk.
const CERTIFICATE_FILE_BYTES: u64 = 1 << 20;

#[derive(Args)]
pub(crate) struct Tpm {
    /// The TPM's device, or swtpm:HOST:PORT
    #[arg(long, value_name = "DEVICE", default_value = "/dev/tpmrm0")]
    tpm: String,
    /// Which of its endorsement keys to use. Each has its own fingerprint
    #[arg(long, value_name = "TYPE", default_value = "rsa")]
    key_type: KeyType,
}

#[derive(Clone, Copy, ValueEnum)]
enum KeyType {
    Rsa,
    Ecc,
}

#[derive(Args)]
struct Certified {
    #[command(flatten)]
    tpm: Tpm,
    /// Holds the endorsement key's certificate, CAs above it, or both, in DER or PEM [default: only
    /// those in the TPM]
    #[arg(long, value_name = "FILE")]
    ek_certificate_file: Option<PathBuf>,
}

#[derive(Args)]
struct Asking {
    /// The enrolment endpoint, as https://HOST:PORT
    #[arg(long, value_name = "URL")]
    server: String,
    /// The authority of the endpoint's certificate
    #[arg(long, value_name = "FILE")]
    ca_file: PathBuf,
    /// The name in that certificate, such as hsm-manager-server [default: the host of --server]
    #[arg(long, value_name = "NAME")]
    server_name: Option<String>,
    /// The name of this machine's Node [default: its host name, in lower case]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// Keep asking while the machine is pending
    #[arg(long)]
    wait_for_approval: bool,
    /// How long to keep trying
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

#[derive(Args)]
pub(crate) struct Enrol {
    #[command(flatten)]
    asking: Asking,
    #[command(flatten)]
    tpm: Certified,
    /// Where the kubelet reaches Kubernetes, as https://HOST:PORT
    #[arg(long, value_name = "URL")]
    api_server: ApiServer,
    /// The bootstrap kubeconfig to write. If it exists, nothing is done
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// Holds a one-time code, to use in place of the TPM
    #[arg(long, value_name = "FILE", conflicts_with = "ek_certificate_file")]
    code_file: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Fetch {
    #[command(flatten)]
    asking: Asking,
    #[command(flatten)]
    tpm: Certified,
    /// The secret
    #[arg(long)]
    path: SecretPath,
    /// Which of its values
    #[arg(long)]
    key: String,
    /// The file to write its bytes to [default: standard output]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Tpm {
    async fn open(&self) -> Result<Chip> {
        let kind = match self.key_type {
            KeyType::Rsa => KeyKind::Rsa,
            KeyType::Ecc => KeyKind::Ecc,
        };
        Ok(Chip::open(&self.tpm, kind).await?)
    }
}

impl Certified {
    async fn open(&self) -> Result<Chip> {
        let Some(file) = &self.ek_certificate_file else { return self.tpm.open().await };
        let mut bytes = Vec::new();
        let size = fs::File::open(file)
            .and_then(|it| it.take(CERTIFICATE_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| anyhow!("{file:?} can't be read: {error}"))?;
        if size as u64 > CERTIFICATE_FILE_BYTES {
            bail!("{file:?} is larger than 1 MiB; give only this key's certificate and its CAs");
        }
        let chip = self.tpm.open().await?;
        chip.with_certificates(&bytes).map_err(|error| anyhow!("{file:?}: {error}"))
    }
}

impl Asking {
    fn client(&self) -> Result<Client> {
        let authorities = fs::read(&self.ca_file)
            .map_err(|error| anyhow!("{:?} can't be read: {error}", self.ca_file))?;
        let host = || rustix::system::uname().nodename().to_string_lossy().to_lowercase();
        let name = self.name.clone().unwrap_or_else(host);
        let client = Client::new(&self.server, &authorities, self.server_name.as_deref(), &name)?;
        Ok(client
            .timeout(Duration::from_secs(self.timeout.into()))
            .wait_for_approval(self.wait_for_approval))
    }
}

pub(crate) async fn until(stop: Stop, work: impl Future<Output = Result<()>>) -> Result<()> {
    stop.run_until_cancelled(work).await.context("stopped, and nothing was written")?
}

/// A code counts once, so a place that can't be written must show before it is spent.
fn prepare(file: &Path) -> Result<()> {
    let directory = file.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref());
    fs::create_dir_all(directory)
        .and_then(|()| Ok(rustix::fs::access(directory, rustix::fs::Access::WRITE_OK)?))
        .map_err(|error| anyhow!("{file:?} can't be written: {error}"))
}

pub(crate) async fn enrol(args: Enrol) -> Result<()> {
    let file = args.kubeconfig.display();
    if args.kubeconfig.is_dir() {
        bail!("{file} is a directory; give --kubeconfig a file's name");
    }
    if args.kubeconfig.exists() {
        tracing::info!(%file, "the kubeconfig exists, so nothing is done");
        return Ok(());
    }
    let client = args.asking.client()?;
    prepare(&args.kubeconfig)?;
    let bootstrap = match &args.code_file {
        Some(code) => client.join_with_code(read_word(code)?.as_bytes().to_vec().into()).await?,
        None => client.join(&args.tpm.open().await?).await?,
    };
    write_private(&args.kubeconfig, args.api_server.kubeconfig(&bootstrap)?.as_bytes())?;
    tracing::info!(%file, expires = bootstrap.expires, "enrolled; start the kubelet before the token expires");
    Ok(())
}

pub(crate) async fn fetch(Fetch { asking, tpm, path, key, output }: Fetch) -> Result<()> {
    // It would be replaced, and not written to.
    if let Some(file) =
        output.as_ref().filter(|it| it.symlink_metadata().is_ok_and(|it| !it.is_file()))
    {
        bail!("{file:?} is not a regular file; leave out --output to use standard output");
    }
    let values = asking.client()?.fetch(&tpm.open().await?, &path).await?;
    let value = values.data.get(&key);
    let value = value.with_context(|| format!("the secret {path} has no key {key:?}"))?;
    match output {
        Some(file) => Ok(write_private(&file, value.expose())?),
        None => print(value.expose()),
    }
}

pub(crate) async fn identify(tpm: Tpm) -> Result<()> {
    let chip = tpm.open().await?;
    let pcrs = chip.pcrs().await?;
    let pcrs: String =
        pcrs.iter().enumerate().map(|(at, it)| format!("PCR {at}: {it}\n")).collect();
    print(format!("Fingerprint: {}\n{pcrs}", chip.fingerprint()).as_bytes())
}

pub(crate) fn print(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    Ok(stdout.write_all(bytes).and_then(|()| stdout.flush())?)
}
