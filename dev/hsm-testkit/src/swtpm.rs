//! A TPM in software, on loopback.

use std::{
    fs,
    net::{Ipv4Addr, TcpStream},
    path::PathBuf,
    process::Command,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{Process, eventually, free_port, scratch, tools};

/// A new TPM 2.0 with no resource manager: it has room for three loaded keys.
pub struct Swtpm {
    _process: Process,
    directory: TempDir,
    port: u16,
    maker: String,
    serial: String,
}

fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("starting {command:?}"))?;
    let (out, error) = (&output.stdout, String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{command:?}: {}{error}", String::from_utf8_lossy(out));
    Ok(String::from_utf8_lossy(out).into())
}

impl Swtpm {
    /// One whose RSA endorsement key has a certificate, from a maker of its own.
    pub fn start() -> Result<Self> {
        let directory = scratch("swtpm")?;
        let (file, home) = (|name| directory.path().join(name), directory.path().display());
        let setup = format!(
            "create_certs_tool = {}\ncreate_certs_tool_config = {home}/ca.conf\n\
             create_certs_tool_options = {home}/ca.options\n",
            tools::SWTPM_LOCALCA.locate()?.display()
        );
        let authority = format!(
            "statedir = {home}\nsigningkey = {home}/signkey.pem\n\
             issuercert = {home}/issuercert.pem\ncertserial = {home}/certserial\n"
        );
        let options = "--platform-manufacturer test\n--platform-version 1\n--platform-model test\n";
        fs::write(file("setup.conf"), setup)?;
        fs::write(file("ca.conf"), authority)?;
        fs::write(file("ca.options"), options)?;
        // Each maker would otherwise count from the same number.
        fs::write(file("certserial"), free_port()?.to_string())?;
        run(Command::new(tools::SWTPM_SETUP.locate()?)
            .args(["--tpm2", "--create-ek-cert", "--pcr-banks", "sha256", "--config"])
            .arg(file("setup.conf"))
            .arg("--tpmstate")
            .arg(directory.path()))?;
        let maker = fs::read_to_string(file("swtpm-localca-rootca-cert.pem"))?
            + &fs::read_to_string(file("issuercert.pem"))?;

        let tpm = Self::serve(directory)?;
        tpm.tool(&["tpm2_nvread", "0x1c00002", "-oek.der"])?;
        let serial = run(Command::new(tools::OPENSSL.locate()?)
            .args(["x509", "-inform", "der", "-noout", "-serial", "-in"])
            .arg(tpm.file("ek.der")))?;
        Ok(Self { maker, serial: serial.trim().replace("serial=", "").to_lowercase(), ..tpm })
    }

    /// One like many firmware TPMs. It starts much faster.
    pub fn without_certificate() -> Result<Self> {
        Self::serve(scratch("swtpm")?)
    }

    fn serve(directory: TempDir) -> Result<Self> {
        // tpm2-tools looks for the control channel on the next port.
        let port = eventually("two ports in a row are free", || {
            let port = free_port()?;
            ensure!(free_port()? == port + 1);
            Ok(port)
        })?;
        let mut command = Command::new(tools::SWTPM.locate()?);
        command
            .args(["socket", "--tpm2", "--tpmstate=dir=.", "--flags=not-need-init,startup-clear"])
            .arg(format!("--server=type=tcp,bindaddr=127.0.0.1,port={port}"))
            .arg(format!("--ctrl=type=tcp,bindaddr=127.0.0.1,port={}", port + 1))
            .current_dir(&directory);
        let mut process = Process::spawn(&mut command, &directory.path().join("swtpm.log"))?;
        eventually("the TPM listens", || {
            process.check_running()?;
            TcpStream::connect((Ipv4Addr::LOCALHOST, port + 1))?;
            Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port))?)
        })?;
        Ok(Self { _process: process, directory, port, maker: String::new(), serial: String::new() })
    }

    /// What `--tpm` takes.
    pub fn address(&self) -> String {
        format!("swtpm:127.0.0.1:{}", self.port)
    }

    /// Its maker's root and intermediate, in PEM. Empty if it has no certificate.
    pub fn maker(&self) -> String {
        self.maker.clone()
    }

    /// The serial number of its certificate, in hex. Empty if it has none.
    pub fn serial(&self) -> String {
        self.serial.clone()
    }

    /// A file where the tools run. `ek.der` is the certificate.
    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Runs one of tpm2-tools and gives its output. Then it unloads all keys, whoever loaded them.
    pub fn tool(&self, words: &[&str]) -> Result<String> {
        let output = self.run(words);
        let flushed = self.run(&["tpm2_flushcontext", "-t"]);
        output.and_then(|output| flushed.map(|_| output))
    }

    /// Measures up to 1024 bytes into a PCR. Loaded keys stay.
    pub fn extend(&self, pcr: u8, bytes: &[u8]) -> Result<()> {
        fs::write(self.file("event"), bytes)?;
        self.run(&["tpm2_pcrevent", &pcr.to_string(), "event"]).map(drop)
    }

    fn run(&self, words: &[&str]) -> Result<String> {
        let (program, arguments) = words.split_first().context("no tool is named")?;
        run(Command::new(tools::TPM2_TOOLS.locate()?.with_file_name(program))
            .args(arguments)
            .env("TPM2TOOLS_TCTI", format!("swtpm:host=127.0.0.1,port={}", self.port))
            .current_dir(&self.directory))
    }
}
