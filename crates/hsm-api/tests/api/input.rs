//! Paths and bodies, bad ones and oddly saved ones.

use anyhow::Result;
use hsm_testkit::ensure_hidden;
use serde_json::{Value, json};

use crate::Server;

#[test]
fn bad_input_is_named_and_changes_nothing() -> Result<()> {
    let server = Server::start()?;
    let revision = server.api.put("db", json!({ "k": "kept" }))?["revision"].clone();

    let long = "x".repeat(257);
    for (path, cause) in [
        ("a%20b", "' '"),
        ("a%2F%2Fb", "empty segment"),
        ("a%2F..%2Fdb", "'..'"),
        ("a%252Fb", "'%'"),
        ("%FF", "UTF-8"),
        (&long, "253"),
    ] {
        for method in ["GET", "PUT", "DELETE"] {
            let body = if method == "PUT" { r#"{"data":{"k":"v"}}"# } else { "" };
            let answer = server.api.send(method, &format!("/hsm/secrets/{path}"), body)?;
            assert_eq!(answer.error(), (400, "invalid_path"), "{method} {path}");
            assert!(answer.message().contains(cause), "{answer:?}");
        }
    }

    let sized = |bytes| json!({ "data": { "k": "x".repeat(bytes) } }).to_string().into_bytes();
    let many =
        json!({ "data": (0..1001).map(|key| (key.to_string(), json!(""))).collect::<Value>() });
    let (parse, invalid, large) =
        ((400, "parse_error"), (400, "invalid_secret"), (413, "too_large"));
    for (body, error, cause) in [
        (br#"{"data":{}}"#.to_vec(), invalid, "empty"),
        (br#"{"data":{"_metadata":"hunter2"}}"#.into(), invalid, "reserved"),
        (br#"{"data":{"k":"hunter2","k":"b"}}"#.into(), invalid, "twice"),
        (br#"{"data":{"k":"a"},"DATA":{"k":"hunter2"}}"#.into(), parse, "twice"),
        (br#"{"data":{"":"hunter2"}}"#.into(), invalid, "empty name"),
        (
            br#"{"data":{"k":"v"},"metadata":{"labels":{"sync.deleted":"true"}}}"#.into(),
            invalid,
            "reserved",
        ),
        (br#"{"binaryData":{"k":"hunter2"}}"#.into(), parse, "base64"),
        (br#"{"data":null}"#.into(), parse, "no data"),
        (br#"{"data":"hunter2"}"#.into(), parse, "object"),
        (br#""hunter2""#.into(), parse, "object"),
        (br#"{"data":{"k":["hunter2"]}}"#.into(), parse, r#""k" is not a string"#),
        (br#"{"data":{"k":"hunter2\ud800"}}"#.into(), parse, "escape"),
        (br#"{"data":{"k":"hunter2"}} {}"#.into(), parse, "line 1"),
        (b"{\"data\":\n{\"k\":hunter2}}".into(), parse, "line 2"),
        (b"{\"data\":{\"k\":\"hunter2\xe9\"}}".into(), parse, "UTF-8"),
        (b"".into(), parse, "object"),
        (["{\"data\":", &"[".repeat(500_000)].concat().into(), parse, "JSON"),
        (many.to_string().into(), large, "1000"),
        (sized((1 << 20) + 1), large, "1 MiB"),
        (sized(2 << 20), large, "2 MiB"),
    ] {
        let answer = server.api.secret("PUT", "db", body)?;
        assert_eq!(answer.error(), error, "{cause}");
        assert!(
            answer.message().contains(cause) && !answer.body.to_string().contains("hunter2"),
            "{answer:?}"
        );
    }
    assert_eq!(server.api.secret("GET", "db", "")?.data(200)?["revision"], revision);
    assert_eq!(server.api.get("/hsm/secrets")?.data(200)?["secrets"], json!(["db"]));
    ensure_hidden(&server.log()?, &["hunter2"])?;
    assert_eq!(server.api.secret("PUT", "largest", sized(1 << 20))?.status, 201);
    Ok(())
}

#[test]
fn a_body_saved_on_windows_reads_like_a_clean_one() -> Result<()> {
    let server = Server::start()?;
    let saved = "\u{feff}{\r\n\"data\": {\"clé\": \"naïve\"}\r\n}\r\n";
    for (path, body) in [
        ("utf-8", saved.into()),
        ("utf-16", saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()),
    ] {
        server.api.secret("PUT", path, body)?.data(201)?;
        assert_eq!(server.api.read(path)?, json!({ "clé": "naïve" }));
    }
    Ok(())
}
