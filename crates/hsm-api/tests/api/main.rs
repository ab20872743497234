//! The API on a real socket, over devices in memory.

mod client;
mod editing;
mod input;
mod limits;

use std::{
    fs,
    sync::{Arc, LazyLock},
};

use anyhow::Result;
use hsm_api::Api;
use hsm_core::MemoryClient;
use hsm_store::Store;
use hsm_testkit::Http;
use tempfile::NamedTempFile;
use tokio::{net::TcpListener, runtime::Runtime};
use tokio_util::sync::CancellationToken;

const TOKEN: &str = "a-long-random-word";

/// All that every server of this process has logged, at the most detailed level.
static LOG: LazyLock<NamedTempFile> = LazyLock::new(|| {
    let file = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).expect("a file");
    let writer = Arc::new(file.reopen().expect("a file"));
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(writer).init();
    file
});

struct Server {
    runtime: Runtime,
    url: String,
    api: Http,
}

impl Server {
    fn start() -> Result<Self> {
        LazyLock::force(&LOG);
        let runtime = Runtime::new()?;
        let devices = ["device-1", "device-2", "device-3"].into_iter();
        let store = devices.fold(Store::builder(), |store, name| {
            store.device(name, Arc::new(MemoryClient::new()))
        });
        let api = Api::new(runtime.block_on(store.start())).bearer_token(TOKEN);
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let url = format!("http://{}", listener.local_addr()?);
        runtime.spawn(hsm_api::serve(listener, api.into_router(), None, CancellationToken::new()));
        let api =
            Http::new(format!("{url}/api/v1")).with("Authorization", &format!("Bearer {TOKEN}"));
        Ok(Self { runtime, url, api })
    }

    fn log(&self) -> Result<String> {
        let log = fs::read_to_string(LOG.path())?;
        anyhow::ensure!(log.contains(hsm_api::AUDIT), "nothing is logged");
        Ok(log)
    }
}
