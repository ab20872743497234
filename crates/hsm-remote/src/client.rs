//! The client of an agent.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use hsm_core::{
    Cursor, DeviceError, DeviceInfo, Fence, HsmClient, Inventory, LegacyObject, Pin, Record,
    RecordKey, Stamp,
};
use rustls::{ClientConfig, pki_types::ServerName};
use tonic::{
    Response, Status,
    transport::{Channel, Uri},
};

use crate::{
    MESSAGE_BYTES,
    polls::Poller,
    proto::{self, device_client::DeviceClient},
    root_cause, tls_channel,
    wire::{check, copied, decode_read, encode_record, one_for_each},
};

const QUERY_DEADLINE: Duration = Duration::from_secs(3);
const CHANGE_DEADLINE: Duration = Duration::from_secs(60);
const SCRUB_DEADLINE: Duration = Duration::from_secs(600);

/// So many of the largest records fit one message.
const STORES_IN_A_CALL: usize = 16;

/// A device behind an agent. It connects when first used, and again whenever it must.
///
/// A query has 3 seconds, a change 60 and a scrub or a renewal 600.
#[derive(Clone, Debug)]
pub struct RemoteClient {
    device: DeviceClient<Channel>,
    polls: Arc<Poller>,
}

/// Text that is not the address of an agent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an address; write it as HOST:PORT")]
pub struct InvalidAddress(String);

impl RemoteClient {
    /// The agent at `HOST:PORT`, whose certificate must carry `name`.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn new(
        address: &str,
        name: ServerName<'static>,
        tls: ClientConfig,
    ) -> Result<Self, InvalidAddress> {
        let uri = format!("http://{address}").parse::<Uri>().ok().filter(|uri| {
            uri.port().is_some()
                && uri.host().is_some_and(|host| !host.is_empty())
                && uri.authority().is_some_and(|it| it == address && !address.contains('@'))
        });
        let polls = Poller::new(address, name.clone(), tls.clone()).into();
        let channel = tls_channel(uri.ok_or_else(|| InvalidAddress(address.into()))?, name, tls);
        Ok(Self {
            device: DeviceClient::new(channel).max_decoding_message_size(MESSAGE_BYTES),
            polls,
        })
    }
}

async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, DeviceError> {
    let status = match tokio::time::timeout(deadline, call).await {
        Ok(Ok(response)) => return Ok(response.into_inner()),
        Ok(Err(status)) if status.code() == tonic::Code::Unimplemented => {
            return Err(DeviceError::Failed("its agent is too old for this; upgrade it".into()));
        }
        Ok(Err(status)) => status,
        Err(_) => return Err(DeviceError::Timeout),
    };
    Err(out_of_reach(root_cause(&status)))
}

fn store_request(fence: Fence, record: &Record) -> proto::StoreRequest {
    proto::StoreRequest { fence: Some(fence.into()), record: encode_record(record) }
}

fn out_of_reach(cause: impl std::fmt::Display) -> DeviceError {
    DeviceError::Unavailable(format!("its agent can't be reached: {cause}"))
}

#[async_trait]
impl HsmClient for RemoteClient {
    async fn info(&self) -> Result<DeviceInfo, DeviceError> {
        let mut reply =
            within(QUERY_DEADLINE, self.device.clone().info(proto::InfoRequest {})).await?;
        check(reply.failure.take()).map(|()| reply.into())
    }

    async fn inventory(&self, since: Option<Cursor>) -> Result<Inventory, DeviceError> {
        let request = proto::InventoryRequest { since: since.map(Into::into) };
        let polled = tokio::time::timeout(QUERY_DEADLINE, self.polls.poll(&request)).await;
        let mut reply = match polled.map_err(|_| DeviceError::Timeout)?.map_err(out_of_reach)? {
            Some(reply) => reply,
            // Boxed, since each poll would otherwise carry the room for this.
            None => {
                Box::pin(within(QUERY_DEADLINE, self.device.clone().inventory(request))).await?
            }
        };
        check(reply.failure.take())?;
        Ok(reply.try_into()?)
    }

    async fn read(&self, key: &RecordKey) -> Result<Option<Record>, DeviceError> {
        let request = proto::ReadRequest { key: key.as_str().into() };
        decode_read(within(QUERY_DEADLINE, self.device.clone().read(request)).await?)
    }

    async fn promise(&self, fence: Fence) -> Result<(), DeviceError> {
        let request = proto::Fence::from(fence);
        check(within(CHANGE_DEADLINE, self.device.clone().promise(request)).await?.failure)
    }

    async fn store(&self, fence: Fence, record: Record) -> Result<(), DeviceError> {
        let request = store_request(fence, &record);
        check(within(CHANGE_DEADLINE, self.device.clone().store(request)).await?.failure)
    }

    async fn store_many(&self, records: Vec<(Fence, Record)>) -> Vec<Result<(), DeviceError>> {
        let mut answers = Vec::new();
        for records in records.chunks(STORES_IN_A_CALL) {
            let stores = records.iter().map(|(fence, record)| store_request(*fence, record));
            let request = proto::StoreManyRequest { stores: stores.collect() };
            let reply = within(CHANGE_DEADLINE, self.device.clone().store_many(request)).await;
            match reply.and_then(|reply| one_for_each(reply, records.len())) {
                Ok(done) => answers.extend(done.into_iter().map(|done| check(done.failure))),
                Err(error) => answers.extend(records.iter().map(|_| Err(error.clone()))),
            }
        }
        answers
    }

    async fn renew(&self) -> Result<(), DeviceError> {
        let request = proto::RenewRequest {};
        check(within(SCRUB_DEADLINE, self.device.clone().renew(request)).await?.failure)
    }

    async fn purge(&self, fence: Fence, key: &RecordKey, stamp: Stamp) -> Result<(), DeviceError> {
        let stamp = Bytes::copy_from_slice(&stamp.to_bytes());
        let request =
            proto::PurgeRequest { fence: Some(fence.into()), key: key.as_str().into(), stamp };
        check(within(CHANGE_DEADLINE, self.device.clone().purge(request)).await?.failure)
    }

    async fn scrub(&self) -> Result<(), DeviceError> {
        check(
            within(SCRUB_DEADLINE, self.device.clone().scrub(proto::ScrubRequest {}))
                .await?
                .failure,
        )
    }

    async fn legacy_objects(&self, name: Option<String>) -> Result<Vec<LegacyObject>, DeviceError> {
        let request = proto::LegacyRequest { name };
        let reply = within(QUERY_DEADLINE, self.device.clone().legacy_objects(request)).await?;
        check(reply.failure).map(|()| reply.objects.into_iter().map(Into::into).collect())
    }

    async fn discard_legacy(&self, name: &str) -> Result<(), DeviceError> {
        let request = proto::DiscardRequest { name: name.into() };
        check(within(CHANGE_DEADLINE, self.device.clone().discard_legacy(request)).await?.failure)
    }

    async fn change_pin(&self, old: &Pin, new: &Pin) -> Result<(), DeviceError> {
        let [old_pin, new_pin] = [old, new].map(|pin| copied(pin.expose().as_bytes()));
        let request = proto::ChangePinRequest { old_pin, new_pin };
        check(within(CHANGE_DEADLINE, self.device.clone().change_pin(request)).await?.failure)
    }
}
