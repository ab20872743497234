//! The command line.

use std::{net::SocketAddr, num::NonZeroU64, path::PathBuf};

use clap::{Args, Parser, Subcommand};
use hsm_daemon::LogArgs;
use hsm_pkcs11::Profile;

use crate::{
    csi::Csi,
    discover::Discover,
    enrol::{Enrol, Fetch, Tpm},
    get::Get,
};

/// Serves one PKCS#11 token to the hsm-secrets operator, over gRPC with mutual TLS
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, arg_required_else_help = true)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
    #[command(flatten)]
    pub(crate) token: Option<Token>,
    #[command(flatten)]
    pub(crate) serve: Option<Serve>,
    #[command(flatten)]
    pub(crate) log: LogArgs,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Give a module's unused token a label and its PINs. A token in use is never touched
    Init(Init),
    /// Write one token's secrets to an encrypted backup. Its agent must be stopped. The token is not changed
    Export(Export),
    /// Print one value of a token's secret, or list its secrets. Its agent must be stopped. The token is not changed
    Get(Get),
    /// Print the path of the SoftHSM module, or say how to install it
    LocateSofthsm,
    /// Find this node's sticks, offer them to its kubelet, and report them to the operator
    Discover(Box<Discover>),
    /// Be this node's CSI plugin, which gives pods secrets as files
    Csi(Csi),
    /// Prove what this machine is, and write the kubeconfig with which its kubelet joins
    Enrol(Enrol),
    /// Prove what this machine is, and get a value that is granted to it
    Fetch(Fetch),
    /// Print this machine's TPM fingerprint and PCRs, to compare before approving it
    Identify(Tpm),
    /// Become a pcscd that ends with the agent that has this process id
    #[command(hide = true)]
    Pcscd { agent: u32 },
}

#[derive(Args)]
pub(crate) struct Serve {
    /// Where to serve the operator
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9090")]
    pub(crate) listen: SocketAddr,
    /// Where to serve /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8093")]
    pub(crate) health_listen: SocketAddr,
    /// The agent's certificate, for the name hsm-agent
    #[arg(long, value_name = "FILE")]
    pub(crate) tls_cert_file: PathBuf,
    /// The certificate's key
    #[arg(long, value_name = "FILE")]
    pub(crate) tls_key_file: PathBuf,
    /// The authority of the operator's certificate, which must be for the name hsm-manager
    #[arg(long, value_name = "FILE")]
    pub(crate) tls_client_ca_file: PathBuf,

    /// The PKCS#11 module
    #[arg(long, value_name = "FILE", required_unless_present = "in_memory", requires = "pin_file")]
    pub(crate) pkcs11_library: Option<PathBuf>,
    /// Holds the PIN. A token that has the PIN in `previousPin`, beside it, is changed to this one
    #[arg(long, value_name = "FILE")]
    pub(crate) pin_file: Option<PathBuf>,
    /// If the token does not open at the start, keep running and trying instead of exiting
    #[arg(long)]
    pub(crate) wait_for_token: bool,
    /// Make this directory, if it is missing, for a module that keeps its tokens in files
    #[arg(long, value_name = "DIR")]
    pub(crate) token_dir: Option<PathBuf>,
    /// Run a pcscd of this agent's own, and restart it if it ends
    #[arg(long)]
    pub(crate) pcscd: bool,
    /// If no token that matches has a PIN, initialise the one blank token with this label and the
    /// PIN. Its SO PIN is random and is thrown away, so nothing can ever unblock it
    #[arg(long, value_name = "LABEL", value_parser = token_label, conflicts_with = "in_memory")]
    pub(crate) provision: Option<String>,

    /// Treat the token as pico-hsm, smartcard-hsm, yubihsm, tpm, softhsm or generic
    #[arg(long)]
    pub(crate) profile: Option<Profile>,
    /// The objects that may be on the token, in place of the profile's limit
    #[arg(long, value_name = "N")]
    pub(crate) max_objects: Option<NonZeroU64>,
    /// The bytes in one object, in place of the profile's limit
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(128..))]
    pub(crate) object_bytes: Option<u32>,
    /// A file that the agents of one machine share, so that their cards are written in turn
    #[arg(long, value_name = "FILE")]
    pub(crate) write_lock: Option<PathBuf>,
    /// How often to read the whole token again
    #[arg(long, value_name = "HOURS", default_value = "24", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) scrub_hours: u32,

    /// Serve a device in memory instead of a token. Nothing is kept
    #[arg(long, conflicts_with = "pkcs11_library")]
    pub(crate) in_memory: bool,
}

#[derive(Args)]
pub(crate) struct Token {
    /// Names the device in logs, and picks its own PIN files
    #[arg(long, value_name = "NAME", value_parser = device_name)]
    pub(crate) device_name: String,
    /// A directory of this agent's own, where it notes refused PINs and which records the token
    /// has. It holds no secret, but for the SO PIN while --provision is at work
    #[arg(long, value_name = "DIR")]
    pub(crate) state_dir: PathBuf,
    /// Pick the token by its label
    #[arg(long, value_name = "LABEL")]
    pub(crate) token_label: Option<String>,
    /// Pick the token by its serial number
    #[arg(long, value_name = "SERIAL")]
    pub(crate) token_serial: Option<String>,
    /// Pick the token by its slot
    #[arg(long, value_name = "ID")]
    pub(crate) slot_id: Option<u64>,
}

#[derive(Args)]
pub(crate) struct Export {
    #[command(flatten)]
    pub(crate) token: Token,
    /// The PKCS#11 module
    #[arg(long, value_name = "FILE")]
    pub(crate) pkcs11_library: PathBuf,
    /// Holds the PIN
    #[arg(long, value_name = "FILE")]
    pub(crate) pin_file: PathBuf,
    /// The backup to write; - is standard output
    #[arg(long, value_name = "FILE")]
    pub(crate) output: PathBuf,
    /// An age or SSH public key that can open it; repeat it for more
    #[arg(long, short, value_name = "KEY", required_unless_present = "passphrase_file")]
    pub(crate) recipient: Vec<String>,
    /// Holds a passphrase that opens it instead
    #[arg(long, value_name = "FILE", conflicts_with = "recipient")]
    pub(crate) passphrase_file: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Init {
    /// The PKCS#11 module
    #[arg(long, value_name = "FILE")]
    pub(crate) pkcs11_library: PathBuf,
    /// The label to give the token, of at most 32 bytes
    #[arg(long, value_name = "LABEL", value_parser = token_label)]
    pub(crate) token_label: String,
    /// Holds the user PIN to set
    #[arg(long, value_name = "FILE")]
    pub(crate) pin_file: PathBuf,
    /// Holds the security officer's PIN to set, which can unblock a locked token
    #[arg(long, value_name = "FILE")]
    pub(crate) so_pin_file: PathBuf,
}

/// The name becomes a part of file names.
fn device_name(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let valid = (1..=63).contains(&text.len()) && text.chars().all(allowed);
    valid.then(|| text.into()).ok_or("use 1 to 63 letters, digits, '-', '_' and '.'")
}

fn token_label(text: &str) -> Result<String, &'static str> {
    (1..=32).contains(&text.len()).then(|| text.into()).ok_or("use 1 to 32 bytes")
}
