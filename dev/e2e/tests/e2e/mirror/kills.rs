//! SIGKILL on agents and the operator, in the middle of writes.

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use hsm_testkit::{Dev, Http, Signal, eventually, setting};
use serde_json::{Value, json};

use crate::{scratch, start};

const ROUNDS: u64 = 12;
const WRITERS: usize = 4;
const PATHS_EACH: usize = 3;

/// Small objects make most records span several, as on a card.
const AS_A_CARD: [&str; 2] = ["--profile=generic", "--object-bytes=512"];

/// A path that one writer alone writes to. 0 stands for an absence.
#[derive(Default)]
struct Path {
    name: String,
    /// The last write that was acknowledged or read.
    certain: u64,
    /// Later writes that got no clear answer.
    possible: Vec<u64>,
}

#[derive(Default)]
struct Tally {
    sent: AtomicU64,
    acknowledged: AtomicU64,
    unknown: AtomicU64,
}

/// Every byte follows from the number, so a mix of two writes shows.
fn content(number: u64) -> Value {
    let mut rng = Rng::with_seed(number);
    let length = rng.usize(..1500);
    let noise: String = std::iter::repeat_with(|| rng.alphanumeric()).take(length).collect();
    if number == 0 { Value::Null } else { json!({ "number": number.to_string(), "noise": noise }) }
}

impl Path {
    fn write(&mut self, api: &Http, number: u64, tally: &Tally) {
        let answer = match number {
            0 => api.secret("DELETE", &self.name, ""),
            _ => api.secret("PUT", &self.name, json!({ "data": content(number) }).to_string()),
        };
        match answer {
            Ok(answer) if answer.body["success"] == true => {
                (self.certain, self.possible) = (number, Vec::new());
                tally.acknowledged.fetch_add(1, Relaxed);
            }
            Ok(answer) if answer.error().1 != "outcome_unknown" => {}
            _ => {
                self.possible.push(number);
                tally.unknown.fetch_add(1, Relaxed);
            }
        }
    }

    fn check(&mut self, api: &Http) -> Result<()> {
        let held = eventually("the path can be read", || api.read(&self.name))?;
        let number = held["number"].as_str().map_or(Ok(0), str::parse)?;
        ensure!(held == content(number), "{} is torn", self.name);
        let Self { name, certain, possible } = self;
        ensure!(
            number == *certain || possible.contains(&number),
            "{name} holds {number}, not {certain} or one of {possible:?}"
        );
        *certain = number;
        Ok(())
    }
}

/// Kills the chosen processes while writes are in flight. The last of the four is the operator.
fn strike(
    dev: &mut Dev,
    paths: &mut [Path],
    victims: [bool; 4],
    rng: &mut Rng,
    tally: &Tally,
) -> Result<()> {
    let (done, enough) =
        (&AtomicBool::new(false), tally.acknowledged.load(Relaxed) + rng.u64(1..20));
    thread::scope(|scope| {
        for paths in paths.chunks_mut(PATHS_EACH) {
            let (api, mut rng) = (dev.api.clone(), rng.fork());
            scope.spawn(move || {
                while !done.load(Relaxed) {
                    let number =
                        if rng.u8(..4) == 0 { 0 } else { tally.sent.fetch_add(1, Relaxed) + 1 };
                    let path = &mut paths[rng.usize(..PATHS_EACH)];
                    let doubts = path.possible.len();
                    path.write(&api, number, tally);
                    // With the operator gone, further writes would only be more doubts.
                    if path.possible.len() > doubts {
                        return;
                    }
                }
            });
        }
        let mut kill = || {
            eventually("writes are flowing", || {
                (tally.acknowledged.load(Relaxed) >= enough).then_some(()).context("too few")
            })?;
            for at in (0..4).filter(|at| victims[*at]) {
                // Not a wait for anything: it moves the kill to another point of a write.
                thread::sleep(Duration::from_micros(rng.u64(..3000)));
                if at == 3 { dev.process.signal(Signal::KILL)? } else { dev.kill_agent(at)? }
            }
            Ok(())
        };
        let killed = kill();
        done.store(true, Relaxed);
        killed
    })
}

#[test]
fn kills_in_mid_write_lose_tear_and_resurrect_nothing() -> Result<()> {
    let (seed, rounds) = (setting("HSM_SEED").unwrap_or(0), setting("HSM_KILLS").unwrap_or(ROUNDS));
    let (mut rng, tally, directory) = (Rng::with_seed(seed), Tally::default(), scratch()?);
    let paths = (0..WRITERS * PATHS_EACH)
        .map(|number| Path { name: format!("app-{number}"), ..Path::default() });
    let mut paths: Vec<_> = paths.collect();
    let mut dev = start(&directory, &[])?;
    // Until the set is formed, any missing device is an outage.
    paths[0].write(&dev.api, tally.sent.fetch_add(1, Relaxed) + 1, &tally);
    for round in 0..rounds {
        let chosen = rng.u8(1..16);
        let victims = [0, 1, 2, 3].map(|at| chosen >> at & 1 == 1);
        strike(&mut dev, &mut paths, victims, &mut rng, &tally)?;
        if victims[3] {
            (0..3).try_for_each(|at| dev.kill_agent(at))?;
            drop(dev);
            dev = start(&directory, &[])?;
        }
        for at in (0..3).filter(|at| victims[*at]) {
            dev.kill_agent(at)?;
            dev.revive_agent(at, if rng.bool() { &AS_A_CARD } else { &[] })?;
        }

        // Once with all devices, and once with any two of them.
        let context = || format!("round {round} of seed {seed}");
        paths.iter_mut().try_for_each(|path| path.check(&dev.api)).with_context(context)?;
        let pulled = rng.usize(..3);
        dev.kill_agent(pulled)?;
        paths.iter_mut().try_for_each(|path| path.check(&dev.api)).with_context(context)?;
        dev.revive_agent(pulled, &AS_A_CARD)?;
    }
    dev.await_caught_up()?;
    let live = paths.iter().filter(|path| path.certain != 0).count();
    assert_eq!(dev.api.get("/hsm/secrets")?.data(200)?["count"], live);
    let (acknowledged, unknown) = (tally.acknowledged.into_inner(), tally.unknown.into_inner());
    println!("{rounds} rounds: {acknowledged} writes acknowledged, {unknown} cut short");
    assert!(rounds < ROUNDS || unknown > 0, "no kill has hit a write");
    Ok(())
}
