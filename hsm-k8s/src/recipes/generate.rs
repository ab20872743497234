//! Random values.

use std::{collections::BTreeSet, error::Error};

use base64::{Engine, prelude::BASE64_STANDARD};
use hsm_core::SecretValue;
use ring::signature::{Ed25519KeyPair, KeyPair};
use rsa::pkcs8::{EncodePrivateKey, EncodePublicKey, LineEnding};
use ssh_key::{private, public};
use zeroize::Zeroizing;

use crate::{BytesEncoding, GeneratedKey, GeneratedType as Type, KeyCurve, names::is_secret_key};

const LETTERS_AND_DIGITS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";

/// A value, and then its public half if it has one.
type Made = Result<Vec<SecretValue>, Box<dyn Error>>;

impl GeneratedKey {
    /// What is wrong, if anything, with the way out.
    pub(crate) fn check(&self) -> Result<(), String> {
        let kind = self.kind.unwrap_or_default();
        let is_alphabet = |text: &str| {
            text.len() >= 2
                && text.bytes().all(|it| matches!(it, b' '..=b'~'))
                && BTreeSet::from_iter(text.bytes()).len() == text.len()
        };
        let rules = [
            (
                self.names().iter().all(|it| is_secret_key(it)),
                "a Secret can't have that key; use up to 253 letters, digits, '-', '_' and '.'",
            ),
            (
                self.length.is_none() || matches!(kind, Type::Password | Type::Bytes),
                "length is only for Password and Bytes; remove it",
            ),
            (
                self.characters.is_none() || kind == Type::Password,
                "characters is only for Password; remove it",
            ),
            (self.encoding.is_none() || kind == Type::Bytes, "encoding needs type Bytes"),
            (self.bits.is_none() || kind == Type::Rsa, "bits needs type RSA"),
            (self.curve.is_none() || kind == Type::Ec, "curve needs type EC"),
            (matches!(self.length, None | Some(8..=1024)), "length must be from 8 to 1024"),
            (
                matches!(self.bits, None | Some(2048 | 3072 | 4096)),
                "bits must be 2048, 3072 or 4096",
            ),
            (
                self.characters.as_deref().is_none_or(is_alphabet),
                "characters must list two or more printable ASCII characters, each once",
            ),
        ];
        match rules.iter().find(|(holds, _)| !holds) {
            Some((_, cause)) => Err(format!("generated key {:?}: {cause}", self.key)),
            None => Ok(()),
        }
    }

    /// The keys that it makes: `key`, and then that of a public half, if it has one.
    pub(crate) fn names(&self) -> Vec<String> {
        match self.kind.unwrap_or_default() {
            Type::Password | Type::Bytes => vec![self.key.clone()],
            Type::Ssh | Type::Rsa | Type::Ec => vec![self.key.clone(), format!("{}.pub", self.key)],
        }
    }

    /// A new value for each of its names. It may take seconds.
    pub(crate) fn make(&self) -> Result<Vec<(String, SecretValue)>, String> {
        self.check()?;
        let length = self.length.unwrap_or(32) as usize;
        let made = match self.kind.unwrap_or_default() {
            Type::Password => password(
                length,
                self.characters.as_deref().unwrap_or(LETTERS_AND_DIGITS).as_bytes(),
            ),
            Type::Bytes => bytes(length, self.encoding.unwrap_or_default()),
            Type::Ssh => ssh_pair(),
            Type::Rsa => rsa_pair(self.bits.unwrap_or(3072)),
            Type::Ec => ec_pair(self.curve.unwrap_or_default()),
        };
        let made =
            made.map_err(|cause| format!("{:?} could not be generated: {cause}", self.key))?;
        Ok(self.names().into_iter().zip(made).collect())
    }
}

/// None for the highest bytes, which would favour the first characters.
fn pick(characters: &[u8], random: u8) -> Option<u8> {
    let (random, count) = (usize::from(random), characters.len());
    (random < 256 - 256 % count).then(|| characters[random % count])
}

fn password(length: usize, characters: &[u8]) -> Made {
    let mut password = Zeroizing::new(Vec::with_capacity(length));
    let mut random = Zeroizing::new([0; 64]);
    while password.len() < length {
        getrandom::fill(&mut *random)?;
        let missing = length - password.len();
        password.extend(random.iter().filter_map(|it| pick(characters, *it)).take(missing));
    }
    Ok(vec![password.as_slice().into()])
}

fn bytes(length: usize, encoding: BytesEncoding) -> Made {
    let mut random = Zeroizing::new(vec![0; length]);
    getrandom::fill(&mut random)?;
    Ok(vec![match encoding {
        BytesEncoding::Raw => random.as_slice().into(),
        BytesEncoding::Hex => hex::encode(&*random).into(),
        BytesEncoding::Base64 => BASE64_STANDARD.encode(&*random).into(),
    }])
}

fn ssh_pair() -> Made {
    let mut seed = Zeroizing::new([0; 32]);
    getrandom::fill(&mut *seed)?;
    let derived = Ed25519KeyPair::from_seed_unchecked(&*seed).map_err(|it| it.to_string())?;
    let pair = private::Ed25519Keypair {
        public: public::Ed25519PublicKey::try_from(derived.public_key().as_ref())?,
        private: private::Ed25519PrivateKey::from_bytes(&seed),
    };
    let key = ssh_key::PrivateKey::new(pair.into(), "")?;
    let public = key.public_key().to_openssh()? + "\n";
    Ok(vec![key.to_openssh(ssh_key::LineEnding::LF)?.as_str().into(), public.into()])
}

fn rsa_pair(bits: i32) -> Made {
    let key = rsa::PrivateKey::new(&mut getrandom::SysRng, bits.try_into()?)?;
    let public = key.to_public_key().to_public_key_pem(LineEnding::LF)?;
    Ok(vec![key.to_pkcs8_pem(LineEnding::LF)?.as_str().into(), public.into()])
}

fn ec_pair(curve: KeyCurve) -> Made {
    let key = Zeroizing::new(rcgen::KeyPair::generate_for(match curve {
        KeyCurve::P256 => &rcgen::PKCS_ECDSA_P256_SHA256,
        KeyCurve::P384 => &rcgen::PKCS_ECDSA_P384_SHA384,
    })?);
    Ok(vec![key.serialize_pem().into(), key.public_key_pem().into()])
}

#[cfg(test)]
mod tests {
    use std::{io::Write, process::Command};

    use hsm_testkit::tools::{OPENSSL, Package, SSH_KEYGEN};
    use serde_json::{Value, json};

    use super::*;

    fn make(mut spec: Value) -> Result<Vec<(String, SecretValue)>, String> {
        spec["key"] = "k".into();
        serde_json::from_value::<GeneratedKey>(spec).expect("a spec").make()
    }

    fn read(tool: &Package, arguments: &[&str], key: &SecretValue) -> String {
        let mut file = tempfile::NamedTempFile::new().expect("a file");
        file.write_all(key.expose()).expect("written");
        let output = Command::new(tool.locate().expect("installed"))
            .args(arguments)
            .arg(file.path())
            .output()
            .expect("it runs");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).expect("text")
    }

    #[test]
    fn openssl_and_ssh_keygen_derive_the_same_public_halves() {
        for (spec, size) in [
            (json!({"type": "RSA", "bits": 2048}), "(2048 bit"),
            (json!({"type": "RSA"}), "(3072 bit"),
            (json!({"type": "EC"}), "P-256"),
            (json!({"type": "EC", "curve": "P-384"}), "P-384"),
        ] {
            let made = make(spec).expect("made");
            assert!(read(&OPENSSL, &["pkey", "-check", "-text", "-in"], &made[0].1).contains(size));
            assert_eq!(
                read(&OPENSSL, &["pkey", "-pubout", "-in"], &made[0].1).as_bytes(),
                made[1].1.expose()
            );
        }
        let made = make(json!({"type": "SSH"})).expect("made");
        assert_eq!(made[1].0, "k.pub");
        assert_eq!(read(&SSH_KEYGEN, &["-y", "-f"], &made[0].1).as_bytes(), made[1].1.expose());
    }

    #[test]
    fn every_character_is_as_likely_as_any_other() {
        let characters = LETTERS_AND_DIGITS.as_bytes();
        for wanted in characters {
            assert_eq!((0..=255).filter(|it| pick(characters, *it) == Some(*wanted)).count(), 4);
        }
    }

    #[test]
    fn options_are_followed_or_refused() {
        let value = |spec| make(spec).expect("made")[0].1.expose().to_vec();
        assert_ne!(value(json!({})), value(json!({})));
        assert_eq!(
            BTreeSet::from_iter(value(json!({"characters": "ab", "length": 999}))),
            BTreeSet::from(*b"ab")
        );
        assert_eq!(value(json!({})).len(), 32);
        for (encoding, length) in [("Raw", 32), ("Hex", 64), ("Base64", 44)] {
            assert_eq!(value(json!({"type": "Bytes", "encoding": encoding})).len(), length);
        }
        for spec in [
            json!({"length": -1}),
            json!({"characters": ""}),
            json!({"characters": "aab"}),
            json!({"bits": 2048}),
            json!({"type": "RSA", "bits": 1024}),
        ] {
            assert!(make(spec).is_err());
        }
    }
}
