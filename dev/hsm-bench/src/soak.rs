//! Mixed load, while one agent after another is killed.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use hsm_testkit::Http;
use serde_json::{Value, json};

use crate::{
    figures::memory,
    product::{Devices, Product, content},
};

/// Has ten paths to itself, so it knows what each may hold. Gives its answers, and those that were a 503.
fn client(api: &Http, number: u64, stop: &AtomicBool) -> Result<(u64, u64)> {
    let (mut rng, mut possible) = (fastrand::Rng::with_seed(number), vec![vec![Value::Null]; 10]);
    let (mut answers, mut unavailable) = (0, 0);
    while !stop.load(Ordering::Relaxed) {
        let at = rng.usize(..possible.len());
        let (path, held) = (format!("client-{number}/{at}"), &mut possible[at]);
        let (method, next) = match rng.u8(..20) {
            0 => ("DELETE", Value::Null),
            1..4 => ("PUT", content(answers)),
            _ => ("GET", Value::Null),
        };
        answers += 1;
        if method == "GET" {
            match api.read(&path) {
                Ok(found) => {
                    ensure!(held.contains(&found), "{path} holds {found}, and not one of {held:?}")
                }
                Err(_) => unavailable += 1,
            }
            continue;
        }
        let body =
            if method == "PUT" { json!({ "data": next }).to_string() } else { String::new() };
        match api.secret(method, &path, body)?.error() {
            (200..300, _) => *held = vec![next],
            (503, code) => {
                unavailable += 1;
                held.extend((code == "outcome_unknown").then_some(next));
            }
            other => anyhow::bail!("{method} {path} got {other:?}"),
        }
        thread::sleep(Duration::from_millis(20));
    }
    Ok((answers, unavailable))
}

pub(crate) fn run(minutes: u64) -> Result<()> {
    let mut product = Product::start(Devices::SoftHsm, None, 1)?;
    let (api, stop, began) = (product.dev.api.clone(), AtomicBool::new(false), Instant::now());
    let (mut kills, mut sizes) = (0, Vec::new());
    let mut kill_in_turn = || {
        while began.elapsed() < Duration::from_mins(minutes) {
            product.dev.kill_agent(kills % 3)?;
            thread::sleep(Duration::from_secs(1));
            product.dev.revive_agent(kills % 3, &[])?;
            thread::sleep(Duration::from_secs(2));
            kills += 1;
            if began.elapsed().as_secs() / 60 > sizes.len() as u64 {
                sizes.push(format!("{:.1}", memory(product.dev.process.id(), "VmRSS")?));
            }
        }
        anyhow::Ok(())
    };
    let counts = thread::scope(|scope| {
        let (api, stop) = (&api, &stop);
        let clients: Vec<_> = (0..4)
            .map(|number| scope.spawn(move || client(&api.reconnected(), number, stop)))
            .collect();
        let killed = kill_in_turn();
        stop.store(true, Ordering::Relaxed);
        killed?;
        clients
            .into_iter()
            .map(|it| it.join().map_err(|_| anyhow!("a client has panicked"))?)
            .collect::<Result<Vec<_>>>()
    })?;
    let (answers, unavailable) = counts.iter().fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    println!(
        "soak: {kills} kills, {answers} answers, none wrong, {unavailable} unavailable; MiB each minute: {}",
        sizes.join(" ")
    );
    Ok(())
}
