//! The protocol step by step, to send what the client never would.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use hsm_enrol::wire::{Blob, Bootstrap, TpmChallenge, TpmKeys, TpmProof};
use hsm_testkit::Swtpm;
use hsm_tpm::{Attester, KeyKind};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};

use super::site::{SERVER_NAME, Site};

pub(super) fn blob(bytes: &[u8]) -> Blob {
    bytes.to_vec().into()
}

pub(super) fn open(tpm: &Swtpm) -> Result<Attester> {
    Ok(Attester::open(&tpm.address(), KeyKind::Rsa)?)
}

pub(super) fn keys(attester: &Attester) -> TpmKeys {
    TpmKeys {
        endorsement_key: blob(attester.endorsement_key()),
        endorsement_certificate: None,
        attestation_key: blob(attester.attestation_key()),
    }
}

/// An answer with this secret, and a true quote of these PCRs.
pub(super) fn answer(
    attester: &mut Attester,
    challenge: &TpmChallenge,
    secret: &[u8],
    pcrs: &[u8],
) -> Result<TpmProof> {
    let quote = attester.quote(challenge.nonce.expose(), pcrs)?;
    Ok(TpmProof {
        nonce: challenge.nonce.clone(),
        secret: blob(secret),
        quote: quote.quote.into(),
        signature: quote.signature.into(),
        pcrs: quote.pcrs.iter().map(|value| blob(value)).collect(),
    })
}

impl Site {
    /// The error has the status and the body.
    pub(super) fn post(&self, route: &str, body: &str) -> Result<Value> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.file("server-ca.crt"))?)?;
        let provider = hsm_trust::provider();
        let config = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?;
        let config = Arc::new(config.with_root_certificates(roots).with_no_client_auth());
        let connection = rustls::ClientConnection::new(config, SERVER_NAME.try_into()?)?;
        let mut stream =
            rustls::StreamOwned::new(connection, TcpStream::connect(("127.0.0.1", self.port))?);
        let head = format!(
            "POST /v1/{route} HTTP/1.1\r\nhost: {SERVER_NAME}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        stream.write_all((head + body).as_bytes())?;
        // A server that has not read all may reset the connection after its answer.
        let mut answer = Vec::new();
        let ended = stream.read_to_end(&mut answer);
        let (head, body) = str::from_utf8(&answer)?
            .split_once("\r\n\r\n")
            .with_context(|| format!("no answer: {ended:?}"))?;
        ensure!(head.starts_with("HTTP/1.1 200"), "{} {body}", head.lines().next().unwrap_or(head));
        Ok(serde_json::from_str(body)?)
    }

    pub(super) fn challenge(&self, name: &str, keys: &TpmKeys) -> Result<TpmChallenge> {
        let request = json!({ "name": name, "evidence": keys }).to_string();
        Ok(serde_json::from_value(self.post("tpm/challenge", &request)?)?)
    }

    /// A true proof, but for these PCRs if any are given.
    pub(super) fn proof(
        &self,
        name: &str,
        attester: &mut Attester,
        pcrs: Option<&[u8]>,
    ) -> Result<TpmProof> {
        let challenge = self.challenge(name, &keys(attester))?;
        let secret = attester.activate(challenge.credential.expose(), challenge.seed.expose())?;
        answer(attester, &challenge, &secret, pcrs.unwrap_or(&challenge.pcrs))
    }

    /// Gives the token.
    pub(super) fn join(&self, name: &str, proof: &TpmProof) -> Result<String> {
        let request = json!({ "name": name, "evidence": proof }).to_string();
        let bootstrap: Bootstrap = serde_json::from_value(self.post("tpm/join", &request)?)?;
        let token = String::from_utf8(bootstrap.token.expose().into())?;
        self.keep_secret(&token);
        Ok(token)
    }

    pub(super) fn attest(&self, name: &str, tpm: &Swtpm) -> Result<String> {
        self.join(name, &self.proof(name, &mut open(tpm)?, None)?)
    }
}
