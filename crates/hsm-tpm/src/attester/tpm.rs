//! Framing commands, and unloading what they loaded.

use std::time::Duration;

use zeroize::Zeroizing;

use super::link::Link;
use crate::{
    Error,
    marshal::{Reader, sized},
};

/// The session for an empty password.
pub(super) const PASSWORD: u32 = 0x4000_0009;
pub(super) const RESPONSE: &str = "TPM's response";

const NO_SESSIONS: u16 = 0x8001;
const SESSIONS: u16 = 0x8002;
const CONTINUE_SESSION: u8 = 1;
/// TPM_RC_YIELDED, TPM_RC_TESTING and TPM_RC_RETRY.
const BUSY: [u32; 3] = [0x908, 0x90a, 0x922];
const RETRIES: u32 = 10;

#[derive(Clone, Copy, Debug)]
pub(super) enum Command {
    CreatePrimary = 0x131,
    ActivateCredential = 0x147,
    NvRead = 0x14e,
    PolicySecret = 0x151,
    Create = 0x153,
    Load = 0x157,
    Quote = 0x158,
    FlushContext = 0x165,
    NvReadPublic = 0x169,
    StartAuthSession = 0x176,
    GetCapability = 0x17a,
    PcrRead = 0x17e,
}

impl Command {
    fn name(self) -> &'static str {
        match self {
            Self::CreatePrimary => "CreatePrimary",
            Self::ActivateCredential => "ActivateCredential",
            Self::NvRead => "NV_Read",
            Self::PolicySecret => "PolicySecret",
            Self::Create => "Create",
            Self::Load => "Load",
            Self::Quote => "Quote",
            Self::FlushContext => "FlushContext",
            Self::NvReadPublic => "NV_ReadPublic",
            Self::StartAuthSession => "StartAuthSession",
            Self::GetCapability => "GetCapability",
            Self::PcrRead => "PCR_Read",
        }
    }
}

pub(super) struct Response {
    /// What the command loaded, or zero.
    pub(super) handle: u32,
    parameters: Zeroizing<Vec<u8>>,
}

impl Response {
    pub(super) fn reader(&self) -> Result<Reader<'_>, Error> {
        Reader::new(RESPONSE, &self.parameters)
    }
}

pub(super) struct Tpm {
    name: String,
    link: Link,
    loaded: Vec<u32>,
}

impl Tpm {
    pub(super) fn open(name: &str) -> Result<Self, Error> {
        let link =
            Link::open(name).map_err(|cause| Error::Unreachable { tpm: name.into(), cause })?;
        Ok(Self { name: name.into(), link, loaded: Vec::new() })
    }

    /// The sessions authorise the handles, in order.
    pub(super) fn run(
        &mut self,
        command: Command,
        handles: &[u32],
        sessions: &[u32],
        parameters: &[&[u8]],
    ) -> Result<Response, Error> {
        let request = frame(command, handles, sessions, parameters);
        let mut tries = 0;
        loop {
            let response = self.link.exchange(&request);
            let response =
                response.map_err(|cause| Error::Unreachable { tpm: self.name.clone(), cause })?;
            let mut reader = Reader::new(RESPONSE, &response)?;
            let (tag, _size, code) = (reader.u16()?, reader.u32()?, reader.u32()?);
            if BUSY.contains(&code) && tries < RETRIES {
                std::thread::sleep(Duration::from_millis(5 << tries));
                tries += 1;
                continue;
            }
            if code != 0 {
                return Err(Error::Command { command: command.name(), code });
            }
            let mut handle = 0;
            if matches!(command, Command::CreatePrimary | Command::Load | Command::StartAuthSession)
            {
                handle = reader.u32()?;
                self.loaded.push(handle);
            }
            let length = if tag == SESSIONS { reader.u32()? as usize } else { reader.rest().len() };
            return Ok(Response { handle, parameters: reader.take(length)?.to_vec().into() });
        }
    }

    /// A failure is ignored: the work is done by now, and there is no other way to unload.
    pub(super) fn flush(&mut self, handle: u32) {
        self.loaded.retain(|loaded| *loaded != handle);
        drop(self.run(Command::FlushContext, &[handle], &[], &[]));
    }
}

impl Drop for Tpm {
    fn drop(&mut self) {
        while let Some(handle) = self.loaded.pop() {
            self.flush(handle);
        }
    }
}

fn frame(command: Command, handles: &[u32], sessions: &[u32], parameters: &[&[u8]]) -> Vec<u8> {
    let mut body = (command as u32).to_be_bytes().to_vec();
    body.extend(handles.iter().flat_map(|handle| handle.to_be_bytes()));
    if !sessions.is_empty() {
        // No nonce, and no password or HMAC.
        let rest = [sized(&[]), vec![CONTINUE_SESSION], sized(&[])].concat();
        let area: Vec<_> =
            sessions.iter().flat_map(|it| [&it.to_be_bytes()[..], &rest].concat()).collect();
        body.extend((area.len() as u32).to_be_bytes());
        body.extend(area);
    }
    body.extend(parameters.concat());
    let tag = if sessions.is_empty() { NO_SESSIONS } else { SESSIONS };
    [&tag.to_be_bytes()[..], &(body.len() as u32 + 6).to_be_bytes(), &body].concat()
}
