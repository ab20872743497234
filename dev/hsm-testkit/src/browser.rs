//! Headless Chromium, driven by WebDriver as a user would: by what the page says.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Http, Process, eventually, free_port, scratch, tools};

/// Keys that are no characters, as WebDriver writes them.
#[allow(missing_docs, reason = "their names say it")]
pub mod keys {
    pub const TAB: char = '\u{e004}';
    pub const ENTER: char = '\u{e007}';
    pub const ESCAPE: char = '\u{e00c}';
    pub const END: char = '\u{e010}';
    pub const LEFT: char = '\u{e012}';
    pub const RIGHT: char = '\u{e014}';
    pub const DOWN: char = '\u{e015}';
}

/// With the last, no name resolves, so nothing can leave loopback.
const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// Finds the last control with a name, in the dialog if one is open.
const FIND: &str = "
    const name = (it) => it.ariaLabel ?? (it.labels?.[0]?.firstChild ?? it.firstChild)?.textContent;
    const all = (document.querySelector('dialog[open]') ?? document).querySelectorAll(arguments[1]);
    return [...all].findLast((it) => name(it) === arguments[0] && (it.type === 'file' || it.checkVisibility()));";

/// A browser with one tab and a new profile. It ends when dropped.
pub struct Browser {
    session: Http,
    _driver: Process,
    directory: TempDir,
}

fn value_of(http: &Http, path: &str, body: Value) -> Result<Value> {
    let mut answer = http.send("POST", path, body.to_string())?;
    ensure!(answer.status == 200, "{}", answer.body["value"]["message"]);
    Ok(answer.body["value"].take())
}

impl Browser {
    /// Starts one with a laptop's screen, in the light.
    pub fn start() -> Result<Self> {
        let (directory, port) = (scratch("hsm-browser-")?, free_port()?);
        let mut command = Command::new(tools::CHROMEDRIVER.locate()?);
        command.arg(format!("--port={port}")).env("HOME", directory.path());
        let mut driver = Process::spawn(&mut command, &directory.path().join("driver.log"))?;
        let base = format!("http://127.0.0.1:{port}");
        eventually("chromedriver is up", || {
            driver.check_running().and(Http::new(&base).get("/status"))
        })?;

        let mut flags = Vec::from(FLAGS.map(String::from));
        flags.push(format!("--user-data-dir={}", directory.path().join("profile").display()));
        // As root, Chromium does not start without it.
        flags.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let options = json!({
            "binary": tools::CHROMIUM.locate()?,
            "args": flags,
        });
        let wanted =
            json!({ "goog:chromeOptions": options, "goog:loggingPrefs": { "browser": "ALL" } });
        let made = value_of(
            &Http::new(&base),
            "/session",
            json!({ "capabilities": { "alwaysMatch": wanted } }),
        )?;
        let id = made["sessionId"].as_str().context("there is no session")?;
        let browser =
            Self { session: Http::new(format!("{base}/session/{id}")), _driver: driver, directory };
        browser.devtools(
            "Browser.grantPermissions",
            json!({ "permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"] }),
        )?;
        let downloads = json!({ "behavior": "allow", "downloadPath": browser.directory.path() });
        browser.devtools("Browser.setDownloadBehavior", downloads)?;
        browser.emulate((1180, 720), "light")?;
        Ok(browser)
    }

    fn devtools(&self, command: &str, parameters: Value) -> Result<()> {
        value_of(
            &self.session,
            "/goog/cdp/execute",
            json!({ "cmd": command, "params": parameters }),
        )
        .map(drop)
    }

    /// Sets the size of the screen, and the colour scheme: `light` or `dark`.
    pub fn emulate(&self, (width, height): (u32, u32), scheme: &str) -> Result<()> {
        let screen =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", screen)?;
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        )
    }

    /// Goes to an address.
    pub fn open(&self, url: &str) -> Result<()> {
        value_of(&self.session, "/url", json!({ "url": url })).map(drop)
    }

    /// Runs the body of a function in the page. It fails if the page has opened an alert.
    pub fn run(&self, script: &str) -> Result<Value> {
        value_of(&self.session, "/execute/sync", json!({ "script": script, "args": [] }))
    }

    /// What can be read on the page.
    pub fn text(&self) -> Result<String> {
        Ok(self.run("return document.body.innerText")?.as_str().unwrap_or_default().into())
    }

    /// Waits until the page says this.
    pub fn sees(&self, text: &str) -> Result<()> {
        self.await_text(&format!("the page says {text:?}"), |page| page.contains(text))
    }

    /// Waits until it does not.
    pub fn sees_no(&self, text: &str) -> Result<()> {
        self.await_text(&format!("the page does not say {text:?}"), |page| !page.contains(text))
    }

    fn await_text(&self, what: &str, test: impl Fn(&str) -> bool) -> Result<()> {
        eventually(what, || {
            let page = self.text()?;
            ensure!(test(&page), "it says:\n{page:.3000}");
            Ok(())
        })
    }

    /// It tries again, as the page may be drawn anew between finding the control and using it.
    fn on_control(&self, kinds: &str, name: &str, actions: &[(&str, Value)]) -> Result<()> {
        eventually(&format!("the control {name:?} can be used"), || {
            let found = value_of(
                &self.session,
                "/execute/sync",
                json!({ "script": FIND, "args": [name, kinds] }),
            )?;
            let id = found.as_object().and_then(|it| it.values().next()?.as_str());
            let id = id.with_context(|| {
                format!("the page says:\n{:.3000}", self.text().unwrap_or_default())
            })?;
            actions.iter().try_for_each(|(action, body)| {
                value_of(&self.session, &format!("/element/{id}/{action}"), body.clone()).map(drop)
            })
        })
    }

    /// Clicks the last link, button, box or row of a tree with this name.
    pub fn click(&self, name: &str) -> Result<()> {
        self.on_control(
            "a, button, [role=treeitem], [type=checkbox]",
            name,
            &[("click", json!({}))],
        )
    }

    /// Types over the last field with this name.
    pub fn fill(&self, name: &str, text: &str) -> Result<()> {
        self.on_control(
            "input, textarea",
            name,
            &[("clear", json!({})), ("value", json!({ "text": text }))],
        )
    }

    /// Picks a new file for the button with this name.
    pub fn upload(&self, name: &str, file_name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let file = self.directory.path().join("uploads").join(file_name);
        fs::create_dir_all(self.directory.path().join("uploads"))?;
        fs::write(&file, content)?;
        self.on_control("[type=file]", name, &[("value", json!({ "text": file }))])
    }

    /// Where a download of this name goes.
    pub fn download(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Presses keys, wherever the focus is.
    pub fn press(&self, keys: impl IntoIterator<Item = char>) -> Result<()> {
        let strokes = keys
            .into_iter()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({ "type": it, "value": key })));
        let keyboard =
            json!({ "type": "key", "id": "keyboard", "actions": Value::from_iter(strokes) });
        value_of(&self.session, "/actions", json!({ "actions": [keyboard] })).map(drop)
    }

    /// Saves a picture of the screen as a PNG.
    pub fn screenshot(&self, file: &Path) -> Result<()> {
        let answer = self.session.get("/screenshot")?;
        Ok(fs::write(file, STANDARD.decode(answer.body["value"].as_str().context("no picture")?)?)?)
    }

    /// Errors of scripts and breaches of the page's policy, since the last call.
    pub fn errors(&self) -> Result<Vec<Value>> {
        let lines: Vec<Value> = serde_json::from_value(value_of(
            &self.session,
            "/se/log",
            json!({ "type": "browser" }),
        )?)?;
        Ok(lines
            .into_iter()
            .filter(|it| it["level"] == "SEVERE" && it["source"] != "network")
            .collect())
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Killing the driver alone would leave Chromium running.
        drop(self.session.send("DELETE", "", ""));
    }
}
