//! A TLS connection through memory.

use std::{
    io::{Read, Write},
    sync::Arc,
    time::SystemTime,
};

use hsm_trust::{Identity, Role};
use rustls::{
    ClientConfig, ClientConnection, Connection, Error, ServerConfig, ServerConnection,
    pki_types::{CertificateDer, UnixTime, pem::PemObject},
    time_provider::TimeProvider,
};

pub(crate) struct Link {
    pub(crate) client: Connection,
    pub(crate) server: Connection,
}

#[derive(Debug)]
struct Clock(SystemTime);

impl TimeProvider for Clock {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(self.0.duration_since(SystemTime::UNIX_EPOCH).ok()?))
    }
}

fn carry(from: &mut Connection, to: &mut Connection) -> Result<(), Error> {
    let mut bytes = Vec::new();
    while from.wants_write() {
        from.write_tls(&mut bytes).unwrap();
    }
    let mut bytes = bytes.as_slice();
    while !bytes.is_empty() {
        to.read_tls(&mut bytes).unwrap();
        to.process_new_packets()?;
    }
    Ok(())
}

/// Whether a peer showed this identity's certificate to `side`.
pub(crate) fn saw(side: &Connection, identity: &Identity) -> bool {
    let expected = CertificateDer::from_pem_slice(identity.certificate().as_bytes()).unwrap();
    side.peer_certificates().unwrap()[0] == expected
}

impl Link {
    pub(crate) fn open(client: &ClientConfig, server: &ServerConfig) -> Result<Self, Error> {
        Self::at(SystemTime::now(), client.clone(), server.clone(), Role::Agent.name())
    }

    pub(crate) fn at(
        now: SystemTime,
        mut client: ClientConfig,
        mut server: ServerConfig,
        name: &'static str,
    ) -> Result<Self, Error> {
        client.time_provider = Arc::new(Clock(now));
        server.time_provider = Arc::new(Clock(now));
        let mut link = Self {
            client: ClientConnection::new(client.into(), name.try_into().unwrap())?.into(),
            server: ServerConnection::new(server.into())?.into(),
        };
        link.talk()?;
        Ok(link)
    }

    pub(crate) fn talk(&mut self) -> Result<(), Error> {
        self.client.writer().write_all(b"ping").unwrap();
        for _ in 0..3 {
            carry(&mut self.client, &mut self.server)?;
            carry(&mut self.server, &mut self.client)?;
        }
        let mut heard = [0; 4];
        self.server.reader().read_exact(&mut heard).unwrap();
        assert_eq!(&heard, b"ping");
        Ok(())
    }
}
