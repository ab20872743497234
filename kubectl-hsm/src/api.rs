//! The operator's API.

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use hsm_core::{Metadata, Secret, SecretPath, SecretValue, Versioned};
use hyper::{Request, header::AUTHORIZATION};
use serde_json::{Value, json};
use zeroize::Zeroizing;

use crate::{
    cli::Globals,
    cluster,
    output::{items, word},
    transport::{Target, Transport},
};

pub(crate) struct Api {
    transport: Transport,
    token: Option<Zeroizing<String>>,
    /// Where new tokens come from, unless the user has given one.
    issuer: Option<kube::Client>,
    pub(crate) namespace: String,
    verbose: bool,
}

/// The operator has refused.
#[derive(Debug, thiserror::Error)]
#[error("API error ({code}): {message}")]
pub(crate) struct Refusal {
    code: String,
    message: String,
}

/// A secret, as it was read.
pub(crate) struct Stored {
    pub(crate) content: Versioned,
    pub(crate) revision: String,
    pub(crate) copies: u64,
    pub(crate) stale: bool,
}

/// The names of secrets, as they were listed.
pub(crate) struct Listing {
    pub(crate) names: Vec<String>,
    pub(crate) stale: bool,
    /// Says which secrets no list can name.
    pub(crate) omission: Option<String>,
}

/// What must hold for a write to go ahead.
#[derive(Clone, Copy)]
pub(crate) enum Guard<'a> {
    None,
    Absent,
    Present,
    Revision(&'a str),
}

impl<'a> Guard<'a> {
    /// That the path still is as it was read.
    pub(crate) fn unchanged(read: Option<&'a Stored>) -> Self {
        read.map_or(Self::Absent, |stored| Self::Revision(&stored.revision))
    }
}

pub(crate) fn is_refusal(error: &anyhow::Error, code: &str) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == code)
}

pub(crate) fn is_any_refusal(error: &anyhow::Error, codes: &[&str]) -> bool {
    codes.iter().any(|code| is_refusal(error, code))
}

pub(crate) fn escaped(text: &str) -> String {
    let escape = |byte: u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"-_".contains(&byte) => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(escape).collect()
}

pub(crate) fn route(name: &str) -> Result<String> {
    SecretPath::from_stored(name).with_context(|| format!("{name:?} can't be a secret's name"))?;
    Ok(format!("/hsm/secrets/{}", escaped(name)))
}

/// Keys in a request's body; `None` removes one.
pub(crate) fn body_of<'a>(
    pairs: impl IntoIterator<Item = (&'a str, Option<&'a SecretValue>)>,
) -> Value {
    let mut body = json!({ "data": {} });
    for (key, value) in pairs {
        // Escaped control characters would take more room than base64.
        let is_plain = |text: &&str| {
            text.len() < 4096
                || text.bytes().filter(|byte| *byte < 32 || b"\"\\".contains(byte)).count()
                    < text.len() / 16
        };
        match value.map(|value| (value, str::from_utf8(value.expose()).ok().filter(is_plain))) {
            None => body["data"][key] = Value::Null,
            Some((_, Some(text))) => body["data"][key] = text.into(),
            Some((value, None)) => body["binaryData"][key] = STANDARD.encode(value.expose()).into(),
        }
    }
    body
}

/// The body that writes a whole secret.
pub(crate) fn whole(secret: &Secret) -> Value {
    let mut body = body_of(secret.iter().map(|(key, value)| (key, Some(value))));
    body["metadata"] = metadata_of(secret);
    body
}

/// The field `metadata` of such a body.
pub(crate) fn metadata_of(secret: &Secret) -> Value {
    let Metadata { description, labels, format, data_type, created_at, source, .. } =
        secret.metadata();
    json!({
        "description": description, "labels": labels, "format": format,
        "dataType": data_type, "createdAt": created_at, "source": source,
    })
}

fn parse_secret(data: &Value) -> Option<Stored> {
    let text = |field: &str| data["metadata"][field].as_str().unwrap_or_default().to_owned();
    let mut metadata = Metadata::default();
    (metadata.description, metadata.format, metadata.source) =
        (text("description"), text("format"), text("source"));
    (metadata.data_type, metadata.created_at) = (text("dataType"), text("createdAt"));
    metadata.labels = serde_json::from_value(data["metadata"]["labels"].clone()).ok()?;
    let version = metadata.labels.remove(Versioned::VERSION_LABEL)?.parse().ok()?;
    let time: jiff::Timestamp = metadata.labels.remove(Versioned::TIMESTAMP_LABEL)?.parse().ok()?;
    let pairs = data["data"]
        .as_object()?
        .iter()
        .map(|(key, value)| Some((key.clone(), STANDARD.decode(value.as_str()?).ok()?.into())));
    let secret = Secret::from_stored(pairs.collect::<Option<_>>()?, metadata).ok()?;
    let content = Versioned::imported(secret, version, time.as_millisecond().try_into().ok()?);
    Some(Stored {
        content,
        revision: word(&data["revision"]),
        copies: data["deviceCount"].as_u64()?,
        stale: data["stale"] == true,
    })
}

impl Api {
    pub(crate) async fn connect(globals: &Globals) -> Result<Self> {
        let (url, token) = (
            cluster::variable("HSM_API_URL"),
            cluster::variable("HSM_API_TOKEN").map(Zeroizing::new),
        );
        let mut namespace = cluster::named_namespace(globals).unwrap_or_else(|| "-".into());
        let (target, client) = match url {
            Some(url) if token.is_some() => (Target::parse(&url)?, None),
            Some(url) => (Target::parse(&url)?, Some(cluster::connect(globals).await?)),
            None => {
                let client = cluster::connect(globals)
                    .await
                    .context("HSM_API_URL is not set, so a cluster is needed")?;
                let (found, pod) = cluster::find_operator(&client, globals).await?;
                namespace = found;
                (
                    Target::Pod(kube::Api::namespaced(client.clone(), &namespace).into(), pod),
                    Some(client),
                )
            }
        };
        let issuer = client.filter(|_| token.is_none());
        Ok(Self {
            transport: Transport::new(target),
            token,
            issuer,
            namespace,
            verbose: globals.verbose,
        })
    }

    /// The operator's namespace, unless it was reached by its URL and the user has named none.
    pub(crate) fn known_namespace(&self) -> Option<&str> {
        Some(&*self.namespace).filter(|namespace| *namespace != "-")
    }

    /// The way to the operator, and a token that it accepts now.
    pub(crate) async fn access(&mut self) -> Result<(Target, Zeroizing<String>)> {
        self.get("/auth/whoami").await?;
        Ok((self.transport.target().clone(), self.token.clone().context("there is no token")?))
    }

    pub(crate) async fn get(&mut self, route: &str) -> Result<Value> {
        self.call("GET", route, Guard::None, Value::Null).await
    }

    /// The `data` of the answer. A token that has expired is replaced once.
    pub(crate) async fn call(
        &mut self,
        method: &str,
        route: &str,
        guard: Guard<'_>,
        body: Value,
    ) -> Result<Value> {
        if self.token.is_some() || route == "/health" {
            match self.send(method, route, guard, &body).await {
                Err(error) if self.issuer.is_some() && is_refusal(&error, "INVALID_TOKEN") => {
                    self.token = None
                }
                answer => return Ok(answer?["data"].take()),
            }
        }
        let credential =
            cluster::request_token(self.issuer.as_ref().context("there is no token")?).await?;
        let issued = self
            .send("POST", "/auth/token", Guard::None, &json!({ "k8s_token": *credential }))
            .await?;
        self.token = Some(word(&issued["token"]).into());
        Ok(self.send(method, route, guard, &body).await?["data"].take())
    }

    async fn send(
        &mut self,
        method: &str,
        route: &str,
        guard: Guard<'_>,
        body: &Value,
    ) -> Result<Value> {
        let mut request = Request::builder().method(method).uri(format!("/api/v1{route}"));
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {}", **token));
        }
        request = match guard {
            Guard::None => request,
            Guard::Absent => request.header("If-None-Match", "*"),
            Guard::Present => request.header("If-Match", "*"),
            Guard::Revision(revision) => request.header("If-Match", format!("\"{revision}\"")),
        };
        let body = if body.is_null() {
            Bytes::new()
        } else {
            Bytes::from_owner(Zeroizing::new(serde_json::to_vec(body)?))
        };
        let request =
            request.body(body.into()).context("HSM_API_TOKEN is not one line of ASCII")?;
        let (status, answer) = self.transport.send(request).await?;
        if self.verbose {
            eprintln!("{method} {route}: {status}");
        }
        let answer: Value = serde_json::from_slice(&answer).ok().with_context(|| {
            format!("the answer, {status}, is not this API's; check HSM_API_URL")
        })?;
        if !status.is_success() {
            return Err(Refusal {
                code: word(&answer["error"]["code"]),
                message: word(&answer["error"]["message"]),
            }
            .into());
        }
        Ok(answer)
    }

    /// For building on: it fails rather than be stale. `None` is a proven absence, never a failure.
    pub(crate) async fn read(&mut self, name: &str) -> Result<Option<Stored>> {
        match self.fetch(name, "?stale=false").await {
            Err(error) if is_refusal(&error, "secret_not_found") => Ok(None),
            stored => stored.map(Some),
        }
    }

    /// A secret that must exist. If it may be outdated, a note says so.
    pub(crate) async fn fetch(&mut self, name: &str, query: &str) -> Result<Stored> {
        let stored = self.fetch_quietly(name, query).await?;
        if stored.stale {
            crate::output::note(&format!("too few devices answer to prove that {name} is current"));
        }
        Ok(stored)
    }

    /// The same with no note, for a caller that looks at [`Stored::stale`].
    pub(crate) async fn fetch_quietly(&mut self, name: &str, query: &str) -> Result<Stored> {
        parse_secret(&self.get(&(route(name)? + query)).await?)
            .context("the answer is no secret of this API; is the Go operator still running?")
    }

    pub(crate) async fn names(&mut self, query: &str) -> Result<Vec<String>> {
        let Listing { names, stale, omission } = self.list(query).await?;
        if stale {
            crate::output::note(
                "the list may be incomplete: too few devices answer, or a restore is under way",
            );
        }
        omission.iter().for_each(|omission| crate::output::note(omission));
        Ok(names)
    }

    pub(crate) async fn list(&mut self, query: &str) -> Result<Listing> {
        let data = self.get(&format!("/hsm/secrets?{query}")).await?;
        let omission = data["unfit"].as_u64().map(|count| {
            format!("{count} of the Go operator's secrets are left out, for their name or size; `kubectl hsm migrate --dry-run` names them")
        });
        let names = items(&data["secrets"]).iter().map(word).collect();
        Ok(Listing { names, stale: data["stale"] == true, omission })
    }
}
