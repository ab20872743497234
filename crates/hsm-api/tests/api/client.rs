//! `hsm-client` against the real routes.

use anyhow::{Context, Result};
use hsm_client::{Client, Code, Condition, Error, Event, Secret, Staleness};
use hsm_core::SecretPath;
use hsm_testkit::ensure_hidden;

use crate::{Server, TOKEN};

#[test]
fn it_reads_writes_conditionally_and_watches() -> Result<()> {
    let server = Server::start()?;
    server.runtime.block_on(async {
        let client = Client::new(&server.url, TOKEN)?;
        // The API has routes that end like this path.
        let path: SecretPath = "shop/history".parse()?;
        let mut watch = client.watch("shop/");
        assert_eq!(watch.next().await?, Event::Resync);
        assert!(client.get(&path).await?.is_none());

        let secret = Secret::new([("a/b", &b"hunter2\xff"[..]), ("empty", b"")])?;
        client.put(&path, &secret, Condition::Absent).await?;
        let first = client.get(&path).await?.context("it was not written")?;
        assert_eq!(first.secret, secret);
        ensure_hidden(&format!("{first:?}"), &["hunter2"])?;
        let unchanged = || Condition::unchanged(Some(&first));
        let nameless = client.delete_key(&path, "", Condition::Always).await;
        assert!(matches!(nameless, Err(Error::EmptyName)));
        client.delete_key(&path, "a/b", unchanged()).await?;
        for condition in [Condition::Absent, unchanged()] {
            let refused = client.put(&path, &secret, condition).await;
            assert!(refused.is_err_and(|error| error.is(Code::PreconditionFailed)));
        }

        let moved: SecretPath = "elsewhere".parse()?;
        client.rename(&path, &moved).await?;
        assert_eq!(client.list("", Staleness::Refuse).await?.secrets, [moved]);
        while watch.next().await? != (Event::Deleted { path: path.clone() }) {}

        let stranger = Client::new(&server.url, "a-guess")?.get(&path).await;
        assert!(stranger.is_err_and(|error| error.is(Code::InvalidToken)));
        Ok(())
    })
}
