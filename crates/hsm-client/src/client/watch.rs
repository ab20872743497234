//! Following changes, which come as server-sent events.

use std::time::Duration;

use futures::Stream;
use http_body_util::BodyExt;
use hyper::{Method, StatusCode, body::Incoming, header::CONTENT_TYPE};
use tokio::time::{Instant, sleep_until, timeout};

use super::{Call, Client, call::refusal};
use crate::{
    Error, Event,
    http::read_body,
    wire::{Query, Text},
};

/// The operator sends a comment every 15 seconds, so a longer silence is a dead connection.
const SILENCE: Duration = Duration::from_secs(60);
const BETWEEN_CONNECTIONS: Duration = Duration::from_secs(1);

/// Far above an event with the longest path, or a refusal.
const LONGEST_LINE: usize = 1 << 20;

/// The changes below a prefix. It has no end: it connects again by itself, and then reports
/// [`Event::Resync`].
pub struct Watch {
    client: Client,
    call: Call,
    body: Option<Incoming>,
    unread: Vec<u8>,
    not_before: Instant,
}

impl Client {
    /// Follows the paths that start with this text, and that the caller may list. It connects at
    /// the first [`Watch::next`]. Read what you need after each [`Event::Resync`], and nothing is missed.
    pub fn watch(&self, prefix: &str) -> Watch {
        let query = Query { prefix: prefix.into(), ..Query::default() };
        let call = Call::new(Method::GET, "/hsm/watch").query(&query);
        Watch {
            client: self.clone(),
            call,
            body: None,
            unread: Vec::new(),
            not_before: Instant::now(),
        }
    }

    async fn open_watch(&self, call: &Call, token: Option<Text>) -> Result<Incoming, Error> {
        let answer = self.endpoint.stream(call.request(token.as_ref())?).await?;
        self.observe(call, answer.status());
        let kind = answer.headers().get(CONTENT_TYPE);
        if kind.is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream")) {
            return Ok(answer.into_body());
        }
        let answer = timeout(SILENCE, read_body(answer, LONGEST_LINE)).await;
        Err(refusal(&answer.map_err(|late| Error::Lost(late.into()))??))
    }
}

impl Watch {
    /// Waits for the next event. After an error, the next call tries again, at most once a second.
    /// Dropping the future loses no event.
    pub async fn next(&mut self) -> Result<Event, Error> {
        let event = self.next_event().await;
        if event.is_err() {
            self.disconnect();
        }
        event
    }

    /// The same as a stream.
    pub fn into_stream(self) -> impl Stream<Item = Result<Event, Error>> + Send {
        futures::stream::unfold(self, |mut watch| async { Some((watch.next().await, watch)) })
    }

    async fn next_event(&mut self) -> Result<Event, Error> {
        loop {
            let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') else {
                self.read_more().await?;
                continue;
            };
            let line = Vec::from_iter(self.unread.drain(..=end));
            if let Some(data) = line.strip_prefix(b"data:") {
                return serde_json::from_slice(data).map_err(|_| Error::Garbled(StatusCode::OK));
            }
        }
    }

    async fn read_more(&mut self) -> Result<(), Error> {
        if self.unread.len() > LONGEST_LINE {
            return Err(Error::TooLarge(LONGEST_LINE));
        }
        let Some(body) = &mut self.body else {
            sleep_until(self.not_before).await;
            let (client, call) = (&self.client, &self.call);
            self.body = Some(client.logged_in(|token| client.open_watch(call, token)).await?);
            return Ok(());
        };
        match timeout(SILENCE, body.frame()).await {
            Ok(Some(Ok(frame))) => self.unread.extend(frame.into_data().unwrap_or_default()),
            // The operator ends a watch when it stops, or when the caller's rights change.
            _ => self.disconnect(),
        }
        Ok(())
    }

    fn disconnect(&mut self) {
        self.body = None;
        self.unread.clear();
        self.not_before = Instant::now() + BETWEEN_CONNECTIONS;
    }
}
