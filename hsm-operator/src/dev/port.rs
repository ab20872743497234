//! The ports of the agents of `dev`.

use std::{
    fs,
    net::{Ipv4Addr, TcpListener, UdpSocket},
    ops::Range,
    path::Path,
};

use anyhow::{Context, Result};
use hsm_core::random_bytes;
use hsm_daemon::write_private;

/// Below the ports that the kernel hands out, so that a killed agent finds its own still free.
const PORTS: Range<u16> = 20_000..32_000;

/// A TCP port on loopback that no `dev` on this machine picks again, even while nothing listens.
pub(super) struct Port {
    number: u16,
    /// The UDP port of the same number, which one socket alone can have.
    _claim: Option<UdpSocket>,
}

impl Port {
    /// The port in a file, unless something but a surviving agent has taken it; then a new one.
    pub(super) fn keep(file: &Path, survivor: Option<u32>) -> Result<Self> {
        let kept = fs::read_to_string(file).ok().and_then(|text| text.trim().parse().ok());
        if let Some(number) = kept.filter(|_| survivor.is_some()) {
            return Ok(Self {
                number,
                _claim: UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok(),
            });
        }
        let random =
            || PORTS.start + u16::from_ne_bytes(random_bytes()) % (PORTS.end - PORTS.start);
        let mut candidates = kept.into_iter().chain(std::iter::repeat_with(random).take(1000));
        let port = candidates.find_map(Self::claim).context("no port is free on loopback")?;
        if Some(port.number) != kept {
            write_private(file, port.number.to_string().as_bytes())?;
        }
        Ok(port)
    }

    fn claim(number: u16) -> Option<Self> {
        let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        Some(Self { number, _claim: Some(claim) })
    }

    pub(super) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_kept_but_never_given_out_twice() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let first = Port::keep(file.path(), None).unwrap();
        let second = Port::keep(file.path(), None).unwrap();
        assert_ne!(first.address(), second.address());
        assert_eq!(Port::keep(file.path(), Some(1)).unwrap().address(), second.address());
    }
}
