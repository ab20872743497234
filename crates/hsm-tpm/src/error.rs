//! Why evidence was refused, or could not be made.

/// Why evidence was refused, or could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are not the structure that they should be.
    #[error("the {what} is malformed: {why}")]
    Malformed {
        /// The structure.
        what: &'static str,
        /// Its fault.
        why: &'static str,
    },
    /// The key is of another kind than those supported, or unfit for its job.
    #[error("the {what} is refused: {why}")]
    Key {
        /// Which key.
        what: &'static str,
        /// Its fault.
        why: &'static str,
    },
    /// The quote does not prove what it should.
    #[error("the quote is refused: {0}")]
    Quote(&'static str),
    /// The certificate does not vouch for the key.
    #[error("the endorsement certificate is refused: {0}")]
    Certificate(&'static str),
    /// A file of certificates can't be used with this TPM.
    #[error("the certificate file is refused: {0}")]
    CertificateFile(&'static str),
    /// The TPM is out of reach.
    #[error("can't talk to the TPM at {tpm}: {cause}; check that it is there and may be opened")]
    Unreachable {
        /// Its device or address.
        tpm: String,
        /// What the system said.
        cause: std::io::Error,
    },
    /// The TPM refused a command.
    #[error("the TPM refused {command} with code {code:#x}: {}", explain(*.code))]
    Command {
        /// The command's name.
        command: &'static str,
        /// The response code.
        code: u32,
    },
    /// The PCRs can't be quoted.
    #[error("can't quote the PCRs: {0}")]
    Pcrs(&'static str),
    /// The system has no random bytes to give.
    #[error("the system's random number generator failed")]
    Random,
}

fn explain(code: u32) -> &'static str {
    // With bit 7 set, the upper bits only say which argument was at fault.
    match if code & 0x80 == 0 { code } else { code & 0xbf } {
        0x8e | 0xa2 => "it wants a password; the endorsement hierarchy must have none",
        0x9f => "the credential is for another key or another TPM",
        0x902 | 0x903 => "it has no room left; use /dev/tpmrm0, or unload other keys",
        0x921 => "it is locked after wrong passwords; wait, or run `tpm2_dictionarylockout -c`",
        _ => "`tpm2_rc_decode` explains the code",
    }
}
