//! Overwrites, each on disk before its answer, beside Vault's and beside bare tokens.

use std::{thread, time::Instant};

use anyhow::{Result, anyhow, ensure};
use hsm_testkit::Http;
use serde_json::Value;

use crate::{
    figures::compare,
    floor::BareTokens,
    product::{content, name},
    rest::SECRETS,
    vault::Vault,
};

/// For one writer. Each of several makes a quarter as many.
const WRITES: usize = 200;

pub(crate) fn measure(api: &Http, vault: &Vault, rounds: u8) -> Result<()> {
    let mut tokens = BareTokens::start()?;
    for (writers, writes, target) in [(1, WRITES, "0.5 or more"), (16, WRITES / 4, "1 or more")] {
        let (mut us, mut them, mut floor) = (Vec::new(), Vec::new(), Vec::new());
        for round in 0..rounds {
            let value = |number| content(format!("{writers}-{round}-{number}"));
            let change = |number| (name(number % SECRETS), value(number));
            us.push(rate(api, writers, writes, |api, number| overwrite(api, change(number)))?);
            them.push(rate(&vault.api, writers, writes, |api, number| {
                let (path, data) = change(number);
                Vault::put_through(api, &path, data)
            })?);
            ensure!(writers > 1 || api.read(&change(writes - 1).0)? == value(writes - 1));
            let began = Instant::now();
            (0..WRITES).try_for_each(|_| tokens.overwrite())?;
            floor.push(WRITES as f64 / began.elapsed().as_secs_f64());
        }
        let what = format!("overwrites on {writers} connections");
        compare(&what, "a second", &us, ("Vault", &them), target);
        compare("  the same", "a second", &us, ("bare tokens, one at a time", &floor), "none");
    }
    Ok(())
}

fn overwrite(api: &Http, (path, data): (String, Value)) -> Result<()> {
    ensure!(api.put(&path, data)?["changed"] == true);
    Ok(())
}

/// The writes in a second, when each writer has a connection of its own.
fn rate(
    api: &Http,
    writers: usize,
    writes: usize,
    write: impl Fn(&Http, usize) -> Result<()> + Sync,
) -> Result<f64> {
    let (began, write) = (Instant::now(), &write);
    thread::scope(|scope| {
        let start = |writer| {
            let (api, mut numbers) =
                (api.reconnected(), (writer..writers * writes).step_by(writers));
            scope.spawn(move || numbers.try_for_each(|number| write(&api, number)))
        };
        let threads: Vec<_> = (0..writers).map(start).collect();
        threads
            .into_iter()
            .try_for_each(|it| it.join().map_err(|_| anyhow!("a writer has panicked"))?)
    })?;
    Ok((writers * writes) as f64 / began.elapsed().as_secs_f64())
}
