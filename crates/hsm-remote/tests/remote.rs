//! A client and a server, over mutual TLS on loopback.

use std::{collections::BTreeSet, num::NonZeroU64, sync::Arc};

use hsm_core::{
    Blindspots, Capacity, Cursor, DeviceError, DeviceState, Epoch, HsmClient, Inventory,
    MemoryClient, MockHsmClient, RecordKey, SessionId, Tagger, conformance,
};
use hsm_remote::{RemoteClient, serve};
use hsm_trust::{Authority, Identity, Role};
use tokio::net::{TcpListener, TcpStream};

type TestResult = Result<(), Box<dyn std::error::Error>>;

async fn agent(identity: &Identity, device: impl HsmClient + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port");
    let address = listener.local_addr().expect("an address").to_string();
    let tls = identity.server_config().expect("TLS");
    tokio::spawn(serve(Arc::new(device), listener, tls, std::future::pending()));
    address
}

fn client(identity: &Identity, address: &str) -> RemoteClient {
    let tls = identity.client_config().expect("TLS");
    RemoteClient::new(address, Role::Agent.server_name(), tls).expect("an address")
}

async fn remote(device: impl HsmClient + 'static) -> RemoteClient {
    let authority = Authority::generate().expect("an authority");
    let [ours, theirs] =
        [Role::Operator, Role::Agent].map(|it| authority.issue(it).expect("issued"));
    client(&ours, &agent(&theirs, device).await)
}

#[tokio::test]
async fn conforms() {
    conformance::run(&remote(MemoryClient::new()).await).await;
}

#[tokio::test]
async fn every_error_arrives_as_it_was_given() {
    for error in [
        DeviceError::Unavailable("pulled".into()),
        DeviceError::Timeout,
        DeviceError::Failed("worn".into()),
        DeviceError::Fenced(Epoch { number: 1, owner: 2 }),
        DeviceError::Full { needed: 3, free: 2 },
        DeviceError::Unreadable,
        DeviceError::ReadOnly,
        DeviceError::PinRefused("short".into()),
    ] {
        let mut device = MockHsmClient::new();
        device.expect_read().return_const(Err(error.clone()));
        assert_eq!(remote(device).await.read(&RecordKey::Set).await, Err(error));
    }
}

#[tokio::test]
async fn doubts_and_limits_arrive_as_they_were_given() {
    let tags = Blindspots::Tags(Tagger::new("key".into()), BTreeSet::from([[7; 10]]));
    for (state, blindspots) in [(DeviceState::Blank, tags), (DeviceState::Damaged, Blindspots::All)]
    {
        let mut inventory =
            Inventory::new(Cursor { session: SessionId::random(), position: 9 }, state);
        inventory.legacy = state == DeviceState::Blank;
        let mut room = Capacity::new(120, NonZeroU64::MIN, 28);
        (room.free, room.largest) = (5, 3);
        (inventory.blindspots, inventory.capacity) = (blindspots, Some(room));
        let mut device = MockHsmClient::new();
        device.expect_inventory().return_const(Ok(inventory.clone()));
        assert_eq!(remote(device).await.inventory(None).await, Ok(inventory));
    }
}

#[tokio::test]
async fn an_agent_and_the_operator_accept_only_each_other() -> TestResult {
    let (ours, theirs) = (Authority::generate()?, Authority::generate()?);
    let (operator, an_agent) = (ours.issue(Role::Operator)?, ours.issue(Role::Agent)?);
    let address = agent(&an_agent, MemoryClient::new()).await;
    let refused = |answer| matches!(answer, Err(DeviceError::Unavailable(_)));

    let _silent = TcpStream::connect(&address).await?;
    assert!(client(&operator, &address).info().await.is_ok());

    let stranger = theirs.issue(Role::Operator)?;
    let stranger =
        Identity::from_pem(stranger.certificate(), stranger.expose_key(), operator.authority());
    assert!(refused(client(&stranger, &address).info().await));
    assert!(refused(client(&an_agent, &address).info().await));
    for intruder in [&stranger, &an_agent] {
        assert!(matches!(
            client(intruder, &address).inventory(None).await,
            Err(DeviceError::Unavailable(_))
        ));
    }
    for impostor in [theirs.issue(Role::Agent)?, ours.issue(Role::Operator)?] {
        let impostor =
            Identity::from_pem(impostor.certificate(), impostor.expose_key(), operator.authority());
        let address = agent(&impostor, MemoryClient::new()).await;
        assert!(refused(client(&operator, &address).info().await));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_call_to_a_silent_agent_ends() -> TestResult {
    let silent = TcpListener::bind("127.0.0.1:0").await?;
    let operator = Authority::generate()?.issue(Role::Operator)?;
    let answer = client(&operator, &silent.local_addr()?.to_string()).inventory(None).await;
    assert_eq!(answer, Err(DeviceError::Timeout));
    Ok(())
}

#[tokio::test]
async fn an_address_is_a_host_and_a_port() -> TestResult {
    let tls = Authority::generate()?.issue(Role::Operator)?.client_config()?;
    let accepts =
        |address| RemoteClient::new(address, Role::Agent.server_name(), tls.clone()).is_ok();
    assert!(["agent.example.test:9090", "127.0.0.1:1", "[::1]:1"].into_iter().all(accepts));
    assert!(
        !["", "host", ":1", "https://host:1", "host:1/x", "a@host:1", "host:x"]
            .into_iter()
            .any(accepts)
    );
    Ok(())
}
