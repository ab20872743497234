//! What the relay and the operator give to someone who has not signed in.

use anyhow::{Context, Result};
use hsm_testkit::{Http, ensure_hidden, ensure_refused, free_port};
use serde_json::json;

use super::{Console, Relay};
use crate::{scratch, start};

#[test]
fn the_relay_serves_only_whoever_opened_its_link_first() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &["--devices=1"])?;
    dev.api.put("db", json!({ "k": "v" }))?;
    let port = free_port()?;
    let mut relay = Relay::of(&dev, port)?;
    let link = relay.link()?;
    let (base, code) = link.split_once("/open/").context("no link")?;
    let (stranger, open) = (Http::new(base), format!("/open/{code}"));
    let page =
        |path: &str| anyhow::Ok(stranger.get(path)?.headers["location"].to_str()?.to_owned());
    assert_eq!(page("/open/guess")?, "/web/");
    let key = page(&open)?.strip_prefix("/web/#token=").context("no key")?.to_owned();
    assert!(page(&open)? == "/web/" && relay.link()? != link && key != dev.manifest.token);

    let bearer =
        |http: &Http, token: &str| http.bare().with("Authorization", &format!("Bearer {token}"));
    let secret = "/api/v1/hsm/secrets/db";
    assert_eq!(bearer(&stranger, &key).get(secret)?.status, 200);
    assert_eq!(stranger.get(secret)?.error(), (401, "link_needed"));
    assert_eq!(bearer(&stranger, code).get(secret)?.status, 401);
    assert_eq!(stranger.get(&format!("/web/..{secret}"))?.status, 401);
    assert_eq!(bearer(&dev.api, &key).get("/hsm/secrets/db")?.status, 401);
    ensure_hidden(&relay.process.log(), &[&key])?;

    let mut console = Console::through(relay)?;
    assert_eq!(console.run("return location.hash")?, "#/");
    console.sees("1 secret")?;
    console.click("db")?;
    console.click("Edit")?;
    console.fill("Description", "unsaved")?;
    console.relay.take();
    console.sees("The list is not current")?;
    console.click("Save")?;
    console.sees("Who uses it can’t be told")?;
    console.click("Save it")?;
    console.sees("Saving is not confirmed")?;

    let mut relay = Relay::of(&dev, port)?;
    console.fill("Link", &link)?;
    console.click("Sign in")?;
    console.sees("a link works once")?;
    console.inspect("link")?;
    console.fill("Link", &relay.link()?)?;
    console.click("Sign in")?;
    console.sees_no("Sign in")?;
    console.click("Save")?;
    console.sees("unsaved\n\nVersion 2")?;

    let key = console.run("return sessionStorage.getItem('hsm-token')")?;
    console.click("Sign out")?;
    console.sees("Each link works once")?;
    assert_eq!(bearer(&stranger, key.as_str().context("no key")?).get(secret)?.status, 401);
    Ok(())
}

#[test]
fn the_pages_allow_no_markup_and_no_other_host() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &["--devices=1"])?;
    let stranger = Http::new(&dev.manifest.url);
    assert_eq!(stranger.get("/")?.headers["location"], "/web/");
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../crates/hsm-api/web"))?
    {
        let name = file?.file_name().to_string_lossy().replace("index.html", "");
        let answer = stranger.get(&format!("/web/{name}"))?;
        assert!(
            answer.headers["content-security-policy"].to_str()?.starts_with("default-src 'none'"),
            "{name}"
        );
    }
    for route in ["GET machines", "POST machines/a", "POST files/keys", "POST files/secrets"] {
        let (method, path) = route.split_once(' ').context("no route")?;
        assert_eq!(
            stranger.send(method, &format!("/console/v1/{path}"), "")?.status,
            401,
            "{route}"
        );
    }

    let console = Console::open(&dev)?;
    ensure_refused(console.run("document.body.innerHTML = '<b>'"), "TrustedHTML")?;
    let elsewhere = format!(
        "return fetch('{}/api/v1/health', {{ mode: 'no-cors' }}).then(() => true, () => false)",
        dev.manifest.url
    );
    assert_eq!(console.run(&elsewhere)?, false);
    Ok(())
}
