//! What no real operator does on demand. `hsm-api` tests the client against the real routes.

use std::{collections::VecDeque, sync::Mutex};

use async_trait::async_trait;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use crate::{
    Client, Code, Condition, Error, Event, Secret,
    http::{Connector, Stream},
};

/// Each connection gets the next of these answers, a few bytes at a time, and is then closed.
struct Script(Mutex<VecDeque<String>>);

#[async_trait]
impl Connector for Script {
    async fn connect(&self) -> Result<Box<dyn Stream>, Error> {
        let answer = self.0.lock().unwrap().pop_front();
        let answer = answer.ok_or_else(|| Error::Unreachable("it".into(), "no script".into()))?;
        let (ours, mut theirs) = duplex(1 << 16);
        tokio::spawn(async move {
            assert!(theirs.read(&mut [0; 1 << 12]).await.unwrap() > 0);
            for piece in answer.as_bytes().chunks(7) {
                drop(theirs.write_all(piece).await);
                tokio::task::yield_now().await;
            }
        });
        Ok(Box::new(ours))
    }
}

fn client(answers: &[&str]) -> Client {
    let script = Script(Mutex::new(answers.iter().map(|it| format!("HTTP/1.1 {it}")).collect()));
    Client::builder("http://operator").connector(script).token("t").build().unwrap()
}

#[tokio::test]
async fn only_the_operators_own_word_is_an_absence() {
    let refusal =
        |code| format!(r#"404 X{END}{{"success":false,"error":{{"code":"{code}","message":""}}}}"#);
    let client = client(&[
        &refusal("secret_not_found"),
        &refusal("from_the_future"),
        &format!("404 Not Found{END}<html>"),
        &format!(r#"200 OK{END}{{"success":true,"message":"","data":"hunter2"}}"#),
    ]);
    let get = async || client.get(&"db".parse().unwrap()).await;
    assert_eq!(get().await.unwrap(), None);
    assert!(get().await.unwrap_err().is(Code::Unrecognised("from_the_future".into())));
    assert!(matches!(get().await, Err(Error::Garbled(status)) if status == 404));
    let garbled = get().await.unwrap_err();
    assert_eq!(
        format!("{garbled} {garbled:?}"),
        "the answer, 200 OK, is not this API's Garbled(200)"
    );
}

const END: &str = "\r\nconnection: close\r\n\r\n";

#[tokio::test]
async fn a_write_whose_answer_is_cut_is_not_sent_again() {
    let client = client(&[
        "201 Created\r\ncontent-length: 99\r\n\r\n{",
        "200 OK\r\ncontent-length: 99999999999\r\n\r\n",
    ]);
    let (path, secret) = ("db".parse().unwrap(), Secret::new([("k", "v")]).unwrap());
    let put = async || client.put(&path, &secret, Condition::Always).await;
    assert!(matches!(put().await, Err(Error::Lost(_))));
    assert!(matches!(put().await, Err(Error::TooLarge(_))));
    assert!(matches!(put().await, Err(Error::Unreachable(..))));
}

#[tokio::test(start_paused = true)]
async fn a_watch_outlives_its_connections() {
    let events = |lines: &str| format!("200 OK\r\ncontent-type: text/event-stream{END}{lines}");
    let mut watch = client(&[
        &events(":\n\ndata: {\"type\":\"written\",\"path\":\"a\"}\r\n\r\ndata: {\"type\":\"dele"),
        &format!("502 Bad Gateway{END}"),
        &events("data: {\"type\":\"from_the_future\",\"path\":\"a\"}\n\n"),
    ])
    .watch("");
    assert_eq!(watch.next().await.unwrap(), Event::Written { path: "a".parse().unwrap() });
    assert!(matches!(watch.next().await, Err(Error::Garbled(status)) if status == 502));
    assert_eq!(watch.next().await.unwrap(), Event::Resync);
    assert!(matches!(watch.next().await, Err(Error::Unreachable(..))));
}

#[test]
fn a_url_that_could_leak_a_token_is_refused() {
    for url in ["http://127.0.0.1:1", "http://localhost/api/v1/", "http://[::1]:1"] {
        assert!(Client::new(url, "t").is_ok(), "{url}");
    }
    for url in
        ["", "host:1", "ftp://host", "https://u:p@host", "http://localhost:99999", "https://:1"]
    {
        assert!(matches!(Client::new(url, "t"), Err(Error::Url)), "{url}");
    }
    assert!(matches!(Client::new("http://192.0.2.1", "t"), Err(Error::PlainHttp)));
    assert!(Client::builder("http://192.0.2.1").allow_plain_http().build().is_ok());
    let trusting_nobody = Client::builder("https://host").authorities(b"no PEM").build();
    assert!(matches!(trusting_nobody, Err(Error::NoAuthority)));
}
