//! The machine's side: making the evidence.

mod link;
mod template;
mod tpm;

use std::{collections::BTreeMap, ops::RangeInclusive};

use zeroize::Zeroizing;

use self::tpm::{Command, PASSWORD, RESPONSE, Response, Tpm};
use crate::{
    EndorsementKey, Error, KeyKind, Quote,
    certificate::{CHAIN_BYTES, chain_in_chip, merge_file},
    marshal::{self, NULL, Reader, SHA256, sized, words},
    quote::Statement,
};

const OWNER: u32 = 0x4000_0001;
const NO_HANDLE: u32 = 0x4000_0007;
const ENDORSEMENT: u32 = 0x4000_000b;
const POLICY_SESSION: u8 = 1;
const NO_SUCH_INDEX: u32 = 0x18b;
const NV_AUTH_READ: u32 = 1 << 18;
const NV_WRITTEN: u32 = 1 << 29;
/// The least that a PC's TPM must be able to read at once.
const NV_CHUNK: u16 = 512;
/// Where the TCG EK Credential Profile puts the CAs of the endorsement certificates.
const CHAIN_INDICES: RangeInclusive<u32> = 0x01c0_0100..=0x01c0_01ff;
const LIST_HANDLES: u32 = 1;
/// More indices than a chain needs, and few enough for one answer.
const MOST_INDICES: u32 = 32;
const QUOTE_TRIES: usize = 5;

/// A TPM with its endorsement key and a new attestation key loaded. Dropping it unloads them.
///
/// Its calls block, on a slow chip for many seconds. It stores nothing in the TPM. The endorsement
/// hierarchy must have no password.
pub struct Attester {
    tpm: Tpm,
    endorsement: Loaded,
    attestation: Loaded,
    certificate: Option<Vec<u8>>,
    chain: Vec<u8>,
}

struct Loaded {
    handle: u32,
    public: Vec<u8>,
}

impl Attester {
    /// `tpm` is a device such as /dev/tpmrm0, or `swtpm:HOST:PORT`.
    pub fn open(tpm: &str, kind: KeyKind) -> Result<Self, Error> {
        let mut tpm = Tpm::open(tpm)?;
        let certificate = read_index(&mut tpm, template::certificate_index(kind))?;
        let chain = read_chain(&mut tpm)?;

        let template = template::endorsement_key(kind);
        let made = tpm.run(Command::CreatePrimary, &[ENDORSEMENT], &[PASSWORD], &[&template])?;
        let endorsement = Loaded { handle: made.handle, public: sized(made.reader()?.sized()?) };

        let (parent, template) = ([endorsement.handle], template::attestation_key(kind));
        let made = endorsed(&mut tpm, |tpm, session| {
            tpm.run(Command::Create, &parent, &[session], &[&template])
        })?;
        let mut reader = made.reader()?;
        let (private, public) = (sized(reader.sized()?), sized(reader.sized()?));
        let loaded = endorsed(&mut tpm, |tpm, session| {
            tpm.run(Command::Load, &parent, &[session], &[&private, &public])
        })?;
        let attestation = Loaded { handle: loaded.handle, public };
        Ok(Self { tpm, endorsement, attestation, certificate, chain })
    }

    /// Its TPM2B_PUBLIC.
    pub fn endorsement_key(&self) -> &[u8] {
        &self.endorsement.public
    }

    /// The one that was [added](Self::add_certificates), or else this key's as it is in the chip.
    pub fn endorsement_certificate(&self) -> Option<&[u8]> {
        self.certificate.as_deref()
    }

    /// The CAs that are in the chip or were added, in DER, one after another. Many chips have none.
    pub fn endorsement_chain(&self) -> &[u8] {
        &self.chain
    }

    /// Takes the contents of a file, in DER or PEM and in any order. A certificate for this key is
    /// used in place of the chip's, and CAs join the chain. Nothing is written to the TPM.
    pub fn add_certificates(&mut self, file: &[u8]) -> Result<(), Error> {
        let key = EndorsementKey::parse(self.endorsement_key())?;
        let (own, chain) = merge_file(&key, file, &self.chain)?;
        if own.is_none() && self.certificate.is_none() {
            return Err(Error::CertificateFile(
                "it holds only CAs, and the TPM has no certificate for this key; add that one",
            ));
        }
        self.certificate = own.or(self.certificate.take());
        self.chain = chain;
        Ok(())
    }

    /// Its TPM2B_PUBLIC.
    pub fn attestation_key(&self) -> &[u8] {
        &self.attestation.public
    }

    /// Unwraps the secret of a [`Credential`](crate::Credential).
    pub fn activate(
        &mut self,
        credential: &[u8],
        seed: &[u8],
    ) -> Result<Zeroizing<Vec<u8>>, Error> {
        marshal::unwrap_sized("credential", credential)?;
        marshal::unwrap_sized("credential's seed", seed)?;
        let keys = [self.attestation.handle, self.endorsement.handle];
        let response = endorsed(&mut self.tpm, |tpm, session| {
            tpm.run(Command::ActivateCredential, &keys, &[PASSWORD, session], &[credential, seed])
        })?;
        Ok(response.reader()?.sized()?.to_vec().into())
    }

    /// Quotes PCRs of the SHA-256 bank. It tries again if one changes between the quote and the read.
    pub fn quote(&mut self, nonce: &[u8], pcrs: &[u8]) -> Result<Quote, Error> {
        let mask =
            marshal::mask(pcrs.iter().copied()).ok_or(Error::Pcrs("they go from 0 to 23"))?;
        if nonce.len() > 64 {
            return Err(Error::Malformed { what: "nonce", why: "it is too large" });
        }
        let parameters = [sized(nonce), words(&[NULL]), marshal::selection(mask)].concat();
        for _ in 0..QUOTE_TRIES {
            let key = [self.attestation.handle];
            let response = self.tpm.run(Command::Quote, &key, &[PASSWORD], &[&parameters])?;
            let mut reader = response.reader()?;
            let (quote, signature) = (reader.sized()?.to_vec(), reader.rest().to_vec());
            let values = (0..24).filter(|pcr| pcrs.contains(pcr));
            let values = values.map(|pcr| Ok((pcr, self.read_pcr(pcr)?)));
            let values = values.collect::<Result<BTreeMap<_, _>, Error>>()?;
            if Statement::parse(&quote)?.covers(&values) {
                let pcrs = pcrs.iter().filter_map(|pcr| values.get(pcr).copied()).collect();
                return Ok(Quote { quote, signature, pcrs });
            }
        }
        Err(Error::Pcrs("they keep changing; leave out those that do, such as PCR 10"))
    }

    fn read_pcr(&mut self, pcr: u8) -> Result<[u8; 32], Error> {
        let response =
            self.tpm.run(Command::PcrRead, &[], &[], &[&marshal::selection(1 << pcr)])?;
        let mut reader = response.reader()?;
        let _updates = reader.u32()?;
        if reader.selection()? != Some(1 << pcr) || reader.u32()? != 1 {
            return Err(Error::Pcrs("the SHA-256 bank is off; turn it on in the firmware"));
        }
        reader.sized()?.try_into().map_err(|_| reader.malformed("a PCR is not 32 bytes long"))
    }
}

/// Runs a command with a session that satisfies the endorsement key's policy.
fn endorsed(
    tpm: &mut Tpm,
    command: impl FnOnce(&mut Tpm, u32) -> Result<Response, Error>,
) -> Result<Response, Error> {
    // The session has no HMAC, so its nonce protects nothing. There is no salt and no cipher.
    let start =
        [sized(&[0; 32]), sized(&[]), vec![POLICY_SESSION], words(&[NULL, SHA256])].concat();
    let session = tpm.run(Command::StartAuthSession, &[NO_HANDLE; 2], &[], &[&start])?.handle;
    // No nonce, command hash, policy reference or expiry.
    let outcome = tpm
        .run(Command::PolicySecret, &[ENDORSEMENT, session], &[PASSWORD], &[&[0; 10]])
        .and_then(|_| command(tpm, session));
    tpm.flush(session);
    outcome
}

/// A machine that is listed by its fingerprint needs no chain, so a refusal here must not stop it.
fn read_chain(tpm: &mut Tpm) -> Result<Vec<u8>, Error> {
    let query = [LIST_HANDLES, *CHAIN_INDICES.start(), MOST_INDICES].map(u32::to_be_bytes);
    let response = match tpm.run(Command::GetCapability, &[], &[], &[query.as_flattened()]) {
        Err(Error::Command { .. }) => return Ok(Vec::new()),
        outcome => outcome?,
    };
    let mut list = response.reader()?;
    let (_more, _capability, count) = (list.u8()?, list.u32()?, list.u32()?);
    // A certificate may go on in the next index, so they are joined before they are parsed.
    let mut memory = Vec::new();
    for _ in 0..count.min(MOST_INDICES) {
        let index = list.u32()?;
        if !CHAIN_INDICES.contains(&index) || memory.len() >= CHAIN_BYTES {
            break;
        }
        match read_index(tpm, index) {
            Err(Error::Command { .. }) => {}
            outcome => memory.extend(outcome?.unwrap_or_default()),
        }
    }
    Ok(chain_in_chip(&memory))
}

fn read_index(tpm: &mut Tpm, index: u32) -> Result<Option<Vec<u8>>, Error> {
    let response = match tpm.run(Command::NvReadPublic, &[index], &[], &[]) {
        Err(Error::Command { code: NO_SUCH_INDEX, .. }) => return Ok(None),
        outcome => outcome?,
    };
    let mut public = Reader::new(RESPONSE, response.reader()?.sized()?)?;
    let (_index, _hash, attributes) = (public.u32()?, public.u16()?, public.u32()?);
    let (_policy, size) = (public.sized()?, public.u16()?);
    if attributes & NV_WRITTEN == 0 {
        return Ok(None);
    }
    let handles = [if attributes & NV_AUTH_READ == 0 { OWNER } else { index }, index];
    let mut contents = Vec::new();
    for offset in (0..size).step_by(NV_CHUNK.into()) {
        let range = words(&[NV_CHUNK.min(size - offset), offset]);
        contents
            .extend(tpm.run(Command::NvRead, &handles, &[PASSWORD], &[&range])?.reader()?.sized()?);
    }
    Ok(Some(contents))
}
