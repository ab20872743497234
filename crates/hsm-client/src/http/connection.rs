//! One connection.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response,
    body::{Body, Incoming},
    client::conn::http1::{SendRequest, handshake},
};
use hyper_util::rt::TokioIo;
use zeroize::Zeroizing;

use super::Connector;
use crate::Error;

/// An HTTP/1 connection. It closes once it and the last answer's body are dropped.
pub struct Connection(SendRequest<Full<Bytes>>);

impl Connection {
    /// Connects. After an error, nothing was sent.
    pub async fn open(connector: &(impl Connector + ?Sized)) -> Result<Self, Error> {
        let opened = handshake(TokioIo::new(connector.connect().await?)).await;
        let (sender, connection) =
            opened.map_err(|error| Error::Unreachable("the server".into(), error.into()))?;
        // Its failure reaches the request that it cuts off.
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    /// Waits until it can take a request; false if it has closed.
    pub(super) async fn is_usable(&mut self) -> bool {
        self.0.ready().await.is_ok()
    }

    /// Sends a request, and gives the head of its answer. The caller sets the deadline.
    pub async fn send(&mut self, request: Request<Bytes>) -> Result<Response<Incoming>, Error> {
        let exchange = async {
            self.0.ready().await?;
            self.0.send_request(request.map(Full::new)).await
        };
        exchange.await.map_err(|error| Error::Lost(error.into()))
    }
}

/// The whole answer, with up to `limit` bytes in a body that is wiped when dropped.
pub async fn read_body(answer: Response<Incoming>, limit: usize) -> Result<Response<Bytes>, Error> {
    let (head, mut body) = answer.into_parts();
    let announced = usize::try_from(body.size_hint().lower()).ok().filter(|it| *it <= limit);
    let mut bytes = Zeroizing::new(Vec::with_capacity(announced.ok_or(Error::TooLarge(limit))?));
    while let Some(frame) = body.frame().await {
        let data =
            frame.map_err(|error| Error::Lost(error.into()))?.into_data().unwrap_or_default();
        if bytes.len() + data.len() > limit {
            return Err(Error::TooLarge(limit));
        }
        bytes.extend_from_slice(&data);
    }
    Ok(Response::from_parts(head, Bytes::from_owner(bytes)))
}
