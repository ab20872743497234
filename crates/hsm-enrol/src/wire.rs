//! The messages, which are JSON.
//!
//! Each request is a `POST` of a [`Request`] to `/v1/METHOD/STEP`. The methods are `tpm` and `code`;
//! the steps are `challenge`, `join` and `secret`. A challenge must be answered on the connection
//! that it came on. A refusal is a [`Refused`], with 403 or 503.

use std::{collections::BTreeMap, fmt};

use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_core::SecretValue;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use zeroize::Zeroizing;

/// The most bytes in a request.
pub const REQUEST_BYTES: usize = 32 << 10;

/// Bytes that travel as base64, and never print.
#[derive(Clone, PartialEq, Eq)]
pub struct Blob(pub SecretValue);

/// What a machine sends.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Request<T> {
    /// The name of its Node.
    pub name: String,
    /// What the method needs for this step.
    pub evidence: T,
    /// For the step `secret`: which.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

/// The evidence of `tpm/challenge`. A key is its `TPM2B_PUBLIC`.
///
/// Beside these fields there may be `endorsementChain`: the certificate's CAs in DER, one after
/// another, as one [`Blob`].
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TpmKeys {
    /// The chip's identity.
    pub endorsement_key: Blob,
    /// Its maker's certificate, from the chip or from a file, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endorsement_certificate: Option<Blob>,
    /// The key that will sign the quote.
    pub attestation_key: Blob,
}

/// All the evidence of `tpm/challenge`. A new field in [`TpmKeys`] would break code that builds one.
#[cfg(any(feature = "client", feature = "server"))]
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TpmIdentity {
    #[serde(flatten)]
    pub(crate) keys: TpmKeys,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) endorsement_chain: Option<Blob>,
}

/// The answer to `tpm/challenge`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TpmChallenge {
    /// To quote over. It also names the challenge.
    pub nonce: Blob,
    /// The `TPM2B_ID_OBJECT` to activate.
    pub credential: Blob,
    /// The `TPM2B_ENCRYPTED_SECRET` that goes with it.
    pub seed: Blob,
    /// The PCRs of the SHA-256 bank to quote.
    pub pcrs: Vec<u8>,
}

/// The evidence of `tpm/join` and `tpm/secret`.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct TpmProof {
    /// The challenge's.
    pub nonce: Blob,
    /// What activating the credential gave.
    pub secret: Blob,
    /// The `TPMS_ATTEST`.
    pub quote: Blob,
    /// Its `TPMT_SIGNATURE`.
    pub signature: Blob,
    /// The values of the quoted PCRs, in their order.
    pub pcrs: Vec<Blob>,
}

/// The evidence of `code/join`.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct CodeProof {
    /// The code's text.
    pub code: Blob,
}

/// The answer to `join`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Bootstrap {
    /// The text of a bootstrap token.
    pub token: Blob,
    /// When it ends, in RFC 3339.
    pub expires: String,
    /// The authorities of the API server's certificate, as PEM.
    pub certificate_authority: String,
}

/// The answer to `secret`.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Values {
    /// By their keys.
    pub data: BTreeMap<String, Blob>,
}

/// Any other answer.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Refused {
    /// `denied`, `pending` or `unavailable`.
    pub outcome: String,
    /// The cause, and the way out.
    pub reason: String,
}

impl Blob {
    /// The bytes. Take care where they go.
    pub fn expose(&self) -> &[u8] {
        self.0.expose()
    }
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Blob(..)")
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&Zeroizing::new(STANDARD.encode(self.expose())))
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Zeroizing::new(String::deserialize(deserializer)?);
        STANDARD.decode(&*text).map(Self::from).map_err(|_| D::Error::custom("it is not base64"))
    }
}
