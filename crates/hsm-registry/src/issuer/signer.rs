//! The keys of the token service, and what they sign.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use hsm_core::{Secret, SecretValue, random_bytes};
use jiff::Timestamp;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, KeyUsagePurpose};
use ring::{
    hmac,
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, pem::PemObject};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use zeroize::Zeroizing;

use crate::Error;

/// The registry's `auth.token.issuer`.
pub(super) const ISSUER: &str = "hsm-secrets";
const PREFIX: &str = "hsmpull1.";

/// Signs tokens for a registry, and passwords that buy them.
pub struct Signer {
    key: EcdsaKeyPair,
    certificate: CertificateDer<'static>,
    passwords: hmac::Key,
}

/// What a password says.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(super) struct Rights {
    pub(super) service: String,
    pub(super) user: String,
    pub(super) pull: Vec<String>,
    pub(super) push: Vec<String>,
    pub(super) expires: i64,
}

impl Signer {
    /// A new one, as it is stored. A registry reads its certificate only when it starts, so that does not end.
    pub fn generate() -> Result<Secret, Error> {
        let make = || {
            let (key, mut params) = (
                Zeroizing::new(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?),
                CertificateParams::default(),
            );
            params.distinguished_name.push(DnType::CommonName, "hsm-secrets registry tokens");
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages =
                vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign];
            let certificate = params.self_signed(&*key)?.pem();
            let pairs = [
                ("certificate", certificate),
                ("key", key.serialize_pem()),
                ("password-key", hex::encode(random_bytes::<32>())),
            ];
            Ok::<_, Box<dyn std::error::Error>>(Secret::new(pairs)?)
        };
        make().map_err(|error| Error::Invalid(format!("no signing key can be made: {error}")))
    }

    /// The one that [`Signer::generate`] has made.
    pub fn from_secret(stored: &Secret) -> Result<Self, Error> {
        let read = || {
            let key = Zeroizing::new(
                PrivatePkcs8KeyDer::from_pem_slice(stored.get("key")?.expose()).ok()?,
            );
            Some(Self {
                key: EcdsaKeyPair::from_pkcs8(
                    &ECDSA_P256_SHA256_FIXED_SIGNING,
                    key.secret_pkcs8_der(),
                    &SystemRandom::new(),
                )
                .ok()?,
                certificate: CertificateDer::from_pem_slice(stored.get("certificate")?.expose())
                    .ok()?,
                passwords: hmac::Key::new(
                    hmac::HMAC_SHA256,
                    Some(stored.get("password-key")?.expose()).filter(|it| it.len() >= 32)?,
                ),
            })
        };
        read().ok_or_else(|| {
            Error::Invalid(format!(
                "{} holds no signer; delete it, and a new one is made",
                super::SIGNER_PATH
            ))
        })
    }

    pub(super) fn password(&self, rights: &Rights) -> SecretValue {
        let stated = format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(json!(rights).to_string()));
        format!(
            "{stated}.{}",
            URL_SAFE_NO_PAD.encode(hmac::sign(&self.passwords, stated.as_bytes()))
        )
        .into()
    }

    /// What a password allows, if it is ours and has not ended.
    pub(super) fn open(&self, password: &str, now: Timestamp) -> Option<Rights> {
        let (stated, mac) = password.rsplit_once('.')?;
        hmac::verify(&self.passwords, stated.as_bytes(), &URL_SAFE_NO_PAD.decode(mac).ok()?)
            .ok()?;
        let rights: Rights =
            serde_json::from_slice(&URL_SAFE_NO_PAD.decode(stated.strip_prefix(PREFIX)?).ok()?)
                .ok()?;
        (now.as_second() < rights.expires).then_some(rights)
    }

    /// Distribution 2 and 3 disagree about `kid`, but both take `x5c`.
    pub(super) fn token(&self, claims: &Value) -> Option<Zeroizing<String>> {
        let header =
            json!({ "typ": "JWT", "alg": "ES256", "x5c": [STANDARD.encode(&self.certificate)] });
        let signed =
            [&header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = self.key.sign(&SystemRandom::new(), signed.as_bytes()).ok()?;
        Some(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_opens_only_unchanged_in_time_and_under_its_key() {
        let [ours, other] =
            [(); 2].map(|()| Signer::from_secret(&Signer::generate().unwrap()).unwrap());
        let rights = Rights {
            service: "s".into(),
            user: "u".into(),
            pull: vec!["a/b".into()],
            push: Vec::new(),
            expires: 100,
        };
        let password = String::from_utf8(ours.password(&rights).expose().into()).unwrap();
        let at = |second| Timestamp::from_second(second).unwrap();
        assert_eq!(
            [
                ours.open(&password, at(99)),
                ours.open(&password, at(100)),
                other.open(&password, at(0))
            ],
            [Some(rights), None, None]
        );
        for place in 0..password.len() {
            let mut forged = password.clone();
            forged.replace_range(
                place..=place,
                if &password[place..=place] == "A" { "Q" } else { "A" },
            );
            assert_eq!(ours.open(&forged, at(0)), None);
        }
    }
}
