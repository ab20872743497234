//! An operator's API, with the connections to it that are idle.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use hyper::{
    Request, Response,
    body::Incoming,
    header::{HOST, HeaderValue},
};
use tokio::time::{Instant, timeout};

use super::{Connection, Connector, read_body};
use crate::Error;

/// The operator closes an idle connection after 10 seconds, and a write must not race with that.
const REUSE: Duration = Duration::from_secs(5);

/// Longer than the operator gives a write.
const ANSWER_DEADLINE: Duration = Duration::from_secs(150);

/// Room for a list of 200,000 of the longest paths.
const ANSWER_BYTES: usize = 64 << 20;

/// Sends requests to one operator, on as many connections as are needed at once.
pub struct Endpoint {
    connector: Box<dyn Connector>,
    host: HeaderValue,
    /// What a proxy puts before each route.
    base: String,
    idle: Mutex<Vec<(Connection, Instant)>>,
}

impl Endpoint {
    pub(crate) fn new(connector: Box<dyn Connector>, host: HeaderValue, base: &str) -> Self {
        Self { connector, host, base: base.into(), idle: Mutex::default() }
    }

    /// Sends a request, and reads its whole answer.
    pub async fn fetch(&self, request: Request<Bytes>) -> Result<Response<Bytes>, Error> {
        let (request, mut connection) = (self.addressed(request)?, self.connection().await?);
        let exchange = async { read_body(connection.send(request).await?, ANSWER_BYTES).await };
        let answer = in_time(exchange).await?;
        self.idle().push((connection, Instant::now()));
        Ok(answer)
    }

    /// Sends a request whose answer has no end, and leaves the connection to it.
    pub async fn stream(&self, request: Request<Bytes>) -> Result<Response<Incoming>, Error> {
        let request = self.addressed(request)?;
        in_time(self.connection().await?.send(request)).await
    }

    fn addressed(&self, mut request: Request<Bytes>) -> Result<Request<Bytes>, Error> {
        let route = format!("{}{}", self.base, request.uri());
        *request.uri_mut() = route.parse().map_err(|_| Error::Url)?;
        request.headers_mut().insert(HOST, self.host.clone());
        Ok(request)
    }

    async fn connection(&self) -> Result<Connection, Error> {
        while let Some(mut connection) = self.take_idle() {
            if connection.is_usable().await {
                return Ok(connection);
            }
        }
        Connection::open(&*self.connector).await
    }

    fn take_idle(&self) -> Option<Connection> {
        let mut idle = self.idle();
        idle.retain(|(_, since)| since.elapsed() < REUSE);
        idle.pop().map(|(connection, _)| connection)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Connection, Instant)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn in_time<T>(exchange: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(ANSWER_DEADLINE, exchange).await.map_err(|late| Error::Lost(late.into()))?
}
