//! Speaking to one replica, through a port-forward.

use std::fs;

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_testkit::{Forward, Http, eventually, tools};
use serde_json::{Value, json};

use super::{
    NAMESPACE, RELEASE, items, name, ours,
    site::{ADMIN, Site},
    text,
};
use crate::scratch;

pub(super) const SERVER_SECRET: &str = "hsm-manager-server-tls";

/// An administrator's client of `/api/v1`.
pub(super) struct Session {
    pub(super) api: Http,
    _forward: Forward,
}

impl Site {
    pub(super) fn token(&self, account: &str) -> Result<String> {
        Ok(self.here(&["create", "token", account])?.trim().into())
    }

    pub(super) fn session(&self, pod: &Value) -> Result<Session> {
        let _forward = self.forward(&ours(name(pod)), 8090)?;
        let http = Http::new(format!("http://127.0.0.1:{}/api/v1", _forward.port));
        Ok(Session { api: self.log_in(&http)?, _forward })
    }

    /// A client that goes through the Service, as applications do. It needs `api.allowPlainHttp`.
    pub(super) fn through_service(&self) -> Result<Http> {
        let service = self.get("service", &ours(&format!("{RELEASE}-api")))?;
        let http = Http::new(format!("http://{}:8090/api/v1", text(&service["spec"]["clusterIP"])));
        eventually("the Service answers", || self.log_in(&http))
    }

    fn log_in(&self, http: &Http) -> Result<Http> {
        let login = json!({ "k8s_token": self.token(ADMIN)? }).to_string();
        let answer = http.send("POST", "/auth/token", login)?;
        let token = answer.body["token"].as_str().with_context(|| format!("{answer:?}"))?;
        Ok(http.with("Authorization", &format!("Bearer {token}")))
    }

    /// One key of a Secret in the operator's namespace.
    pub(super) fn secret_text(&self, secret: &str, key: &str) -> Result<String> {
        let secret = self.get("secret", &ours(secret))?;
        Ok(String::from_utf8(STANDARD.decode(text(&secret["data"][key]))?)?)
    }

    /// The status and the body of a GET, on a new connection that trusts only the published CA.
    pub(super) fn https(
        &self,
        pod: &Value,
        port: u16,
        path: &str,
        token: Option<&str>,
    ) -> Result<(u16, String)> {
        let (forward, directory) = (self.forward(&ours(name(pod)), port)?, scratch()?);
        let authority = directory.path().join("ca.crt");
        fs::write(&authority, self.secret_text(SERVER_SECRET, "ca.crt")?)?;
        let arguments = [
            "--silent",
            "--show-error",
            "--max-time",
            "30",
            "--header",
            "@-",
            "--write-out",
            "\n%{http_code}",
            "--cacert",
            &authority.to_string_lossy(),
            "--connect-to",
            &format!("::127.0.0.1:{}", forward.port),
            &format!("https://{RELEASE}-api.{NAMESPACE}.svc{path}"),
        ];
        let header = token.map(|token| format!("Authorization: Bearer {token}"));
        let answer = self.run(tools::CURL.locate()?, &arguments, &header.unwrap_or_default())?;
        let (body, status) = answer.rsplit_once('\n').context("no status")?;
        Ok((status.parse()?, body.into()))
    }

    pub(super) fn metrics(&self, pod: &Value) -> Result<String> {
        let (status, body) = self.https(pod, 8080, "/metrics", Some(&self.token(ADMIN)?))?;
        ensure!(status == 200, "{status}: {body}");
        Ok(body)
    }
}

impl Session {
    /// Waits until the owner reaches so many members, and none of them is behind.
    pub(super) fn await_members(&self, count: usize) -> Result<()> {
        eventually(&format!("{count} members are in step"), || {
            let report = self.api.get("/hsm/devices")?.data(200)?;
            let in_step =
                |it: &&Value| it["present"] == true && it["standing"] == "member" && it["lag"] == 0;
            ensure!(items(&report["devices"]).iter().filter(in_step).count() == count, "{report}");
            ensure!(report["set"]["changing"] == false, "{report}");
            Ok(())
        })
    }
}

/// The value of a series, named with its labels.
pub(super) fn sample(metrics: &str, series: &str) -> Result<f64> {
    let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    Ok(value.with_context(|| format!("there is no {series} in:\n{metrics}"))?.parse()?)
}
