//! The protobuf messages inside an encoded record. Field numbers are part of the format.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;
use prost::{
    Message,
    encoding::{WireType, decode_key, decode_varint},
};

use super::{
    DecodeError::{self, Malformed},
    RecordFormat,
};
use crate::{
    DeviceId, Group, Metadata, Policy, Record, RecordKey, Revision, Secret, SecretValue, SetConfig,
    Stamp, Versioned, record::Body,
};

/// The most revisions in a history.
pub(crate) const REVISIONS: usize = 255;

/// Room for the ids of thousands of devices.
const SET_BYTES: usize = 64 << 10;

/// Exactly one of `secret`, `tombstone` and `set` is present.
#[derive(Message)]
#[prost(skip_debug)]
pub(super) struct WireRecord {
    #[prost(string, tag = "1")]
    path: String,
    #[prost(message, optional, tag = "2")]
    secret: Option<WireSecret>,
    #[prost(message, optional, tag = "3")]
    tombstone: Option<WireTombstone>,
    #[prost(message, optional, tag = "4")]
    set: Option<WireSet>,
}

#[derive(Message)]
#[prost(skip_debug)]
struct WireSecret {
    #[prost(bytes = "vec", tag = "1")]
    revision: Vec<u8>,
    #[prost(uint64, tag = "2")]
    version: u64,
    #[prost(uint64, tag = "3")]
    written_at_ms: u64,
    #[prost(btree_map = "string, bytes", tag = "4")]
    data: BTreeMap<String, Bytes>,
    #[prost(btree_map = "string, string", tag = "5")]
    labels: BTreeMap<String, String>,
    #[prost(string, tag = "6")]
    description: String,
    #[prost(string, tag = "7")]
    format: String,
    #[prost(string, tag = "8")]
    data_type: String,
    #[prost(string, tag = "9")]
    created_at: String,
    #[prost(string, tag = "10")]
    source: String,
    #[prost(message, repeated, tag = "11")]
    history: Vec<WireSecret>,
    #[prost(uint64, optional, tag = "12")]
    deleted_at_ms: Option<u64>,
}

#[derive(Message)]
#[prost(skip_debug)]
struct WireTombstone {
    #[prost(uint64, tag = "1")]
    version: u64,
    #[prost(uint64, tag = "2")]
    deleted_at_ms: u64,
    #[prost(message, repeated, tag = "11")]
    trash: Vec<WireSecret>,
}

#[derive(Message)]
#[prost(skip_debug)]
struct WireSet {
    #[prost(bytes = "vec", tag = "1")]
    id: Vec<u8>,
    #[prost(message, optional, tag = "2")]
    voters: Option<WireGroup>,
    #[prost(bytes = "bytes", tag = "3")]
    checksum_key: Bytes,
    #[prost(message, optional, tag = "4")]
    previous: Option<WireGroup>,
    #[prost(bytes = "vec", optional, tag = "5")]
    joining: Option<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "6")]
    lost: Vec<Vec<u8>>,
    #[prost(uint32, tag = "7")]
    history: u32,
    #[prost(bool, tag = "8")]
    migrating: bool,
    #[prost(string, optional, tag = "9")]
    restoring: Option<String>,
    #[prost(uint32, tag = "10")]
    losses: u32,
    #[prost(string, repeated, tag = "11")]
    annex: Vec<String>,
    #[prost(uint32, tag = "12")]
    trash_seconds: u32,
}

#[derive(Message)]
struct WireGroup {
    #[prost(bytes = "vec", repeated, tag = "1")]
    members: Vec<Vec<u8>>,
    #[prost(uint32, tag = "2")]
    policy: u32,
}

/// Checks, before anything is built, that no list is out of all proportion. Two bytes can stand for
/// an entry that takes hundreds in memory.
pub(super) fn check_shape(body: &[u8]) -> Option<()> {
    let (mut revisions, mut set_bytes) = (0, 0);
    each_message(body, |tag, message| match tag {
        2 | 3 => each_message(message, |tag, earlier| {
            revisions += usize::from(tag == 11);
            if tag == 11 {
                each_message(earlier, |tag, _| (tag != 11).then_some(()))
            } else {
                Some(())
            }
        }),
        _ => {
            set_bytes += if tag == 4 { message.len() } else { 0 };
            Some(())
        }
    })?;
    (revisions <= REVISIONS && set_bytes <= SET_BYTES).then_some(())
}

/// Visits each field that has a length. This format has no others but varints.
fn each_message(mut bytes: &[u8], mut visit: impl FnMut(u32, &[u8]) -> Option<()>) -> Option<()> {
    while !bytes.is_empty() {
        let ((tag, kind), number) = (decode_key(&mut bytes).ok()?, decode_varint(&mut bytes).ok()?);
        match kind {
            WireType::Varint => {}
            WireType::LengthDelimited => {
                visit(tag, bytes.split_off(..usize::try_from(number).ok()?)?)?
            }
            _ => return None,
        }
    }
    Some(())
}

impl From<&Record> for WireRecord {
    fn from(record: &Record) -> Self {
        let mut wire = Self { path: record.key.as_str().into(), ..Self::default() };
        match &record.body {
            Body::Secret(versioned) => wire.secret = Some(versioned.as_ref().into()),
            Body::Set(config) => wire.set = Some(config.as_ref().into()),
            &Body::Tombstone { version, deleted_at_ms, ref trash } => {
                let trash = trash.iter().map(WireSecret::from).collect();
                wire.tombstone = Some(WireTombstone { version, deleted_at_ms, trash });
            }
        }
        wire
    }
}

impl WireRecord {
    pub(super) fn without_revision(mut self) -> Self {
        self.secret.iter_mut().for_each(|secret| secret.revision.clear());
        self
    }

    pub(super) fn into_record(
        self,
        format: RecordFormat,
        stamp: Stamp,
    ) -> Result<Record, DecodeError> {
        let key = RecordKey::parse(&self.path).map_err(|_| Malformed("path"))?;
        let body = match (&key, self.secret, self.tombstone, self.set) {
            (RecordKey::Path(_), Some(mut secret), None, None) => {
                if secret.revision.is_empty() && format > RecordFormat::V1 {
                    secret.revision = stamp.to_bytes().into();
                }
                Body::Secret(Arc::new(secret.try_into()?))
            }
            (RecordKey::Path(_), None, Some(tombstone), None) => {
                let WireTombstone { version, deleted_at_ms, trash } = tombstone;
                let trash = trash.into_iter().map(Versioned::try_from).collect::<Result<_, _>>()?;
                Body::Tombstone { version, deleted_at_ms, trash }
            }
            (RecordKey::Set, None, None, Some(set)) => {
                Body::Set(Arc::new(SetConfig { format, ..set.try_into()? }))
            }
            _ => return Err(Malformed("kind")),
        };
        Ok(Record::new(key, stamp, body))
    }
}

impl From<&Versioned> for WireSecret {
    fn from(versioned: &Versioned) -> Self {
        let Metadata { description, labels, format, data_type, created_at, source } =
            versioned.secret.metadata.clone();
        Self {
            revision: versioned.revision.0.to_bytes().into(),
            version: versioned.version,
            written_at_ms: versioned.written_at_ms,
            data: versioned.secret.iter().map(|(k, v)| (k.to_owned(), v.0.clone())).collect(),
            labels,
            description,
            format,
            data_type,
            created_at,
            source,
            history: versioned.history.iter().map(Self::from).collect(),
            deleted_at_ms: versioned.deleted_at_ms,
        }
    }
}

impl TryFrom<WireSecret> for Versioned {
    type Error = DecodeError;

    /// The limits on new secrets are not applied: what was once stored must always open.
    fn try_from(wire: WireSecret) -> Result<Self, DecodeError> {
        let WireSecret { description, labels, format, data_type, created_at, source, .. } = wire;
        Ok(Self {
            secret: Secret {
                data: wire.data.into_iter().map(|(key, value)| (key, SecretValue(value))).collect(),
                metadata: Metadata { description, labels, format, data_type, created_at, source },
            },
            revision: Revision(Stamp::from_bytes(&wire.revision).ok_or(Malformed("revision"))?),
            version: wire.version,
            written_at_ms: wire.written_at_ms,
            deleted_at_ms: wire.deleted_at_ms,
            history: wire.history.into_iter().map(Self::try_from).collect::<Result<_, _>>()?,
        })
    }
}

impl From<&SetConfig> for WireSet {
    fn from(config: &SetConfig) -> Self {
        Self {
            id: config.id.as_bytes().into(),
            voters: Some((&config.voters).into()),
            checksum_key: config.checksum_key.0.clone(),
            previous: config.previous.as_ref().map(WireGroup::from),
            joining: config.joining.map(|id| id.as_bytes().into()),
            lost: encode_ids(&config.lost),
            history: config.history,
            trash_seconds: config.trash_seconds,
            migrating: config.migrating,
            restoring: config.restoring.clone(),
            losses: config.losses,
            annex: config.annex.iter().map(ToString::to_string).collect(),
        }
    }
}

impl TryFrom<WireSet> for SetConfig {
    type Error = DecodeError;

    fn try_from(wire: WireSet) -> Result<Self, DecodeError> {
        let annex: Result<_, _> = wire.annex.iter().map(|pattern| pattern.parse()).collect();
        Ok(Self {
            id: wire.id.as_slice().try_into().map_err(|_| Malformed("set id"))?,
            voters: wire.voters.ok_or(Malformed("member list"))?.try_into()?,
            previous: wire.previous.map(Group::try_from).transpose()?,
            joining: decode_ids(wire.joining.as_slice())?.pop_first(),
            lost: decode_ids(&wire.lost)?,
            history: wire.history,
            trash_seconds: wire.trash_seconds,
            migrating: wire.migrating,
            format: RecordFormat::V1,
            restoring: wire.restoring,
            losses: wire.losses,
            annex: annex.map_err(|_| Malformed("annex"))?,
            checksum_key: SecretValue(wire.checksum_key),
        })
    }
}

impl From<&Group> for WireGroup {
    fn from(group: &Group) -> Self {
        let policy = match group.policy {
            Policy::Majority => 0,
            Policy::Any => 1,
        };
        Self { members: encode_ids(&group.members), policy }
    }
}

impl TryFrom<WireGroup> for Group {
    type Error = DecodeError;

    fn try_from(wire: WireGroup) -> Result<Self, DecodeError> {
        let policy = match wire.policy {
            0 => Policy::Majority,
            1 => Policy::Any,
            _ => return Err(Malformed("policy")),
        };
        if wire.members.is_empty() {
            return Err(Malformed("member list"));
        }
        Ok(Self { members: decode_ids(&wire.members)?, policy })
    }
}

fn encode_ids(ids: &BTreeSet<DeviceId>) -> Vec<Vec<u8>> {
    ids.iter().map(|id| id.as_bytes().into()).collect()
}

fn decode_ids(ids: &[Vec<u8>]) -> Result<BTreeSet<DeviceId>, DecodeError> {
    ids.iter().map(|id| id.as_slice().try_into().map_err(|_| Malformed("device id"))).collect()
}
