//! Why a backup can't be made or opened.

use crate::{
    LIMIT,
    header::{HEADER_BYTES, RECIPIENTS, WORK_FACTOR},
};

/// Why a backup can't be made or opened. It never holds a value or a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A recipient is not a public key.
    #[error(
        "a recipient is not an age public key; give one that starts with age1, from \
         `age-keygen -y`, or the line of an SSH key's .pub file"
    )]
    Recipient,
    /// A file of identities is malformed.
    #[error(
        "it is not a file of age identities; give the one that `age-keygen` or a plugin wrote, or \
         a private SSH key"
    )]
    Identity,
    /// The key is of the wrong kind for this step.
    #[error(
        "a backup is made with recipients or a passphrase, and opened with an identity or a passphrase"
    )]
    KindOfKey,
    /// The key does not open the backup.
    #[error("the key or passphrase does not open this backup; give the one that it was made for")]
    WrongKey,
    /// The file is not whole.
    #[error("the file is cut short, damaged, or not in the age format; use another copy")]
    Damaged,
    /// What is inside is not a backup that this release can read, for the reason given.
    #[error("the file opens, but is no backup that this release can read: {0}")]
    Content(String),
    /// The file is of another kind. [`Backup::decrypt`](crate::Backup::decrypt) says
    /// [`Error::Damaged`] instead.
    #[error(
        "the file is not in the age format; give the backup as it was written, still encrypted"
    )]
    NotAge,
    /// The file is past [`LIMIT`].
    #[error("the backup is past the limit of {} GiB", LIMIT >> 30)]
    TooLarge,
    /// The passphrase would be stretched with this scrypt work factor.
    #[error(
        "the file asks for the scrypt work factor {0}, and the limit is {WORK_FACTOR} (2 GiB of \
         memory); if you trust it, decrypt it with `age` and encrypt it again"
    )]
    TooMuchWork(u64),
    /// There are too many recipients.
    #[error("there are more recipients than the limit of {RECIPIENTS}; encrypt it to fewer")]
    TooManyRecipients,
    /// The header is too long.
    #[error("the file's header is past the limit of {} MiB; encrypt it to fewer recipients", HEADER_BYTES >> 20)]
    HeaderTooLarge,
    /// Some recipients would undo what the others promise.
    #[error(
        "these recipients can't be mixed, as some are post-quantum (age1pq1…) or otherwise \
         stricter than the others; make one backup for each kind"
    )]
    MixedRecipients,
    /// One line holds several keys.
    #[error("one line holds several keys; put each on a line of its own")]
    SeveralKeys,
    /// An SSH key can't be used, for the reason given.
    #[error("the SSH key can't be used: {0}")]
    SshKey(String),
    /// The program of a plugin is not installed.
    #[error("this key needs the program {0}, which is not on PATH; install it")]
    MissingPlugin(String),
    /// A plugin has failed, in these words of its own.
    #[error("an age plugin has failed: {0}")]
    Plugin(String),
}
