//! The calls that reach a token, as pkcs11-spy logs them.

use std::{collections::BTreeMap, fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use hsm_testkit::tools;

use crate::product::{Devices, Product, content, name};

/// Once a second, whatever else happens, an agent asks whether its token is still there.
const HEARTBEAT: [&str; 2] = ["C_GetSlotInfo", "C_GetSessionInfo"];

struct Spy {
    log: PathBuf,
    read_up_to: usize,
}

impl Spy {
    fn new_calls(&mut self) -> Result<BTreeMap<String, usize>> {
        let (log, mut calls) = (fs::read(&self.log)?, BTreeMap::new());
        for line in String::from_utf8_lossy(&log[self.read_up_to..]).lines() {
            if let Some((number, call)) = line.split_once(": ")
                && number.parse::<u64>().is_ok()
                && !HEARTBEAT.contains(&call)
            {
                *calls.entry(call.into()).or_default() += 1;
            }
        }
        self.read_up_to = log.len();
        Ok(calls)
    }
}

pub(crate) fn measure() -> Result<()> {
    let mut product = Product::start(Devices::SoftHsm, None, 1000)?;
    let (dev, mut spy) =
        (&mut product.dev, Spy { log: product.directory.path().join("spy.log"), read_up_to: 0 });
    dev.kill_agent(0)?;
    (0..10).try_for_each(|number| dev.api.put(&name(number), content("missed")).map(drop))?;
    let agent = &mut dev.manifest.devices[0];
    let module = agent
        .command
        .iter_mut()
        .skip_while(|word| *word != "--pkcs11-library")
        .nth(1)
        .context("no module")?;
    let real = std::mem::replace(module, tools::PKCS11_SPY.locate()?.display().to_string());
    agent.env.extend([
        ("PKCS11SPY".into(), real),
        ("PKCS11SPY_OUTPUT".into(), spy.log.display().to_string()),
    ]);
    dev.revive_agent(0, &[])?;
    dev.await_caught_up()?;
    let created = spy.new_calls()?.get("C_CreateObject").copied().unwrap_or(0);
    println!("catching up on 10 of 1,000 secrets: {created} objects created; target: 10 at most");

    let mut count = |what: &str, target: &str, request: &dyn Fn(usize) -> Result<()>| {
        for number in 0..100 {
            request(number)?;
            dev.await_caught_up()?;
        }
        let calls = spy.new_calls()?;
        println!(
            "PKCS#11 calls for {what}: {} (in 100: {calls:?}); target: {target}",
            calls.values().sum::<usize>() as f64 / 100.0
        );
        anyhow::Ok(())
    };
    let write = |number| dev.api.put(&name(number), content("new")).map(drop);
    count("an overwrite", "4, unless a record moves", &write)?;
    count("a write that changes nothing", "0", &write)?;
    count("a read", "0", &|number| {
        ensure!(dev.api.read(&name(number + 500))? == content(number + 500));
        Ok(())
    })
}
