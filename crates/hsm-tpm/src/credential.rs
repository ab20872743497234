//! TPM2_MakeCredential in software (TPM 2.0 Library, part 1, "Credential Protection").

use cfb_mode::cipher::KeyIvInit;
use ring::{agreement, digest, hmac, rand::SystemRandom};
use rsa::{pkcs8::DecodePublicKey, sha2::Sha256, traits::PaddingScheme};
use zeroize::Zeroizing;

use crate::{AttestationKey, EndorsementKey, Error, key::Material, marshal::sized};

const IDENTITY: &[u8] = b"IDENTITY\0";
const FIRST_BLOCK: &[u8] = &[0, 0, 0, 1];
const UNUSABLE: Error = Error::Key { what: "endorsement key", why: "it is no valid public key" };

/// A secret that only one TPM can unwrap, and only while it holds one attestation key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Credential {
    /// The TPM2B_ID_OBJECT, with its length.
    pub credential: Vec<u8>,
    /// The TPM2B_ENCRYPTED_SECRET, with its length.
    pub seed: Vec<u8>,
}

type Seed = Zeroizing<[u8; 32]>;

impl EndorsementKey {
    /// Wraps a secret for the TPM that holds both this key and `key`.
    pub fn make_credential(
        &self,
        key: &AttestationKey,
        secret: &[u8; 32],
    ) -> Result<Credential, Error> {
        let (seed, wrapped) = match &self.material {
            Material::Rsa(_) => rsa_seed(&self.der())?,
            Material::Ecc(point) => ecc_seed(point)?,
        };
        let storage = derive::<16>(&seed, b"STORAGE\0", &key.name);
        let integrity = derive::<32>(&seed, b"INTEGRITY\0", &[]);
        let mut sealed = sized(secret);
        cfb_mode::Encryptor::<aes::Aes128>::new((&*storage).into(), &[0; 16].into())
            .encrypt(&mut sealed);
        let mac = mac(&*integrity, &[&sealed, &key.name]);
        let credential = sized(&[sized(mac.as_ref()), sealed].concat());
        Ok(Credential { credential, seed: sized(&wrapped) })
    }
}

fn mac(key: &[u8], parts: &[&[u8]]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), &parts.concat())
}

/// KDFa, for no more than one block.
fn derive<const N: usize>(seed: &Seed, label: &[u8], context: &[u8]) -> Zeroizing<[u8; N]> {
    let block = mac(&**seed, &[FIRST_BLOCK, label, context, &(N as u32 * 8).to_be_bytes()]);
    let mut key = Zeroizing::new([0; N]);
    key.copy_from_slice(&block.as_ref()[..N]);
    key
}

fn rsa_seed(der: &[u8]) -> Result<(Seed, Vec<u8>), Error> {
    let key = rsa::PublicKey::from_public_key_der(der).map_err(|_| UNUSABLE)?;
    let mut seed = Seed::default();
    getrandom::fill(&mut *seed).map_err(|_| Error::Random)?;
    let padding = rsa::Oaep::<Sha256>::new_with_label(IDENTITY);
    let wrapped = padding.encrypt(&mut getrandom::SysRng, &key, &*seed).map_err(|_| UNUSABLE)?;
    Ok((seed, wrapped))
}

/// ECDH with a throw-away key, then KDFe.
fn ecc_seed(point: &[u8]) -> Result<(Seed, Vec<u8>), Error> {
    let curve = &agreement::ECDH_P256;
    let own = agreement::EphemeralPrivateKey::generate(curve, &SystemRandom::new());
    let own = own.map_err(|_| Error::Random)?;
    let public = own.compute_public_key().map_err(|_| Error::Random)?;
    let (x, y) = public.as_ref()[1..].split_at(32);
    let mut seed = Seed::default();
    agreement::agree_ephemeral(own, &agreement::UnparsedPublicKey::new(curve, point), |shared| {
        let input = Zeroizing::new([FIRST_BLOCK, shared, IDENTITY, x, &point[1..33]].concat());
        seed.copy_from_slice(digest::digest(&digest::SHA256, &input).as_ref());
    })
    .map_err(|_| UNUSABLE)?;
    Ok((seed, [sized(x), sized(y)].concat()))
}
