//! Asking whether secrets would fit the devices, before any is written.

use anyhow::{Result, bail};
use hsm_client::Code;
use hsm_core::{Record, SecretPath, Stamp, Versioned};

use crate::{api::Api, output::note};

/// The bytes of the record that a secret would become.
pub(super) fn encoded_length(path: &SecretPath, content: Versioned) -> u64 {
    let Versioned { secret, version, written_at_ms, .. } = content;
    let stamp = Stamp { epoch: Default::default(), counter: 0 };
    Record::new_secret(path.clone(), stamp, secret, version, written_at_ms).encode().len() as u64
}

/// The rehearsal of a restore checks the room first, so its other refusals are of no concern.
pub(super) async fn check(api: &Api, sizes: &[(SecretPath, u64)]) -> Result<()> {
    match api.check_restore("room", sizes, &[]).await {
        Err(error) if error.is(Code::NoRoom) => {
            bail!("the secrets don't fit, so none is written; import fewer, or make room: {error}")
        }
        Err(error) if error.is(Code::Forbidden) => {
            note("the room is not checked, as that needs the right to administer");
        }
        _ => {}
    }
    Ok(())
}
