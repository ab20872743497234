//! A card allows three tries, and each must be spent with care.

use std::sync::{Arc, Mutex};

use hsm_core::{DeviceError, HsmClient};
use tempfile::TempDir;

use super::{
    bench::{open_with, until},
    card::{Card, Cut, PIN},
};
use crate::{OpenError, PinSource, Pins, Pkcs11Client, Pkcs11Config};

const NEW: &str = "246810";

/// An agent's PIN files and its state, which outlive its restarts.
struct Host {
    pins: Files,
    state: TempDir,
}

#[derive(Clone)]
struct Files(Arc<Mutex<Pins>>);

impl PinSource for Files {
    fn pins(&self) -> Result<Pins, Box<dyn std::error::Error + Send + Sync>> {
        Ok(self.0.lock().unwrap().clone())
    }
}

impl Host {
    fn new(pin: &str, previous: Option<&str>) -> Self {
        let host = Self {
            pins: Files(Arc::new(Mutex::new(Pins::new(pin.into())))),
            state: TempDir::new().unwrap(),
        };
        host.set(pin, previous);
        host
    }

    fn set(&self, pin: &str, previous: Option<&str>) {
        *self.pins.0.lock().unwrap() =
            Pins::new(pin.into()).with_previous(previous.map(Into::into));
    }

    async fn start(&self, card: &Card) -> Result<Pkcs11Client, OpenError> {
        let mut config = Pkcs11Config::new("fake", self.pins.clone());
        config.attempts_file = Some(self.state.path().join("attempts"));
        open_with(card, config).await
    }

    async fn start_and_stop(&self, card: &Card) -> Result<(), OpenError> {
        self.start(card).await?.close().await.unwrap();
        Ok(())
    }
}

/// Runs `scenario` once for each call at which it can be cut, before and after the call's effect.
async fn with_each_cut(scenario: impl AsyncFn(&Card) -> Host, check: impl AsyncFn(&Card, &Host)) {
    for cut in [Cut::Before, Cut::After] {
        for call in 0.. {
            let card = Card::new();
            card.chip().cut = Some((call, cut));
            let host = scenario(&card).await;
            if card.chip().cut.take().is_some() {
                break;
            }
            card.chip().plugged = true;
            check(&card, &host).await;
        }
    }
}

#[tokio::test]
async fn a_wrong_pin_costs_one_try_however_often_and_wherever_the_agent_restarts() {
    let scenario = async |card: &Card| {
        let host = Host::new("000000", None);
        let opened = host.start_and_stop(card).await;
        assert!(
            matches!(
                opened,
                Err(OpenError::WrongPin | OpenError::Token(_) | OpenError::NoToken { .. })
            ),
            "{opened:?}"
        );
        host
    };
    with_each_cut(scenario, async |card, host| {
        for _ in 0..10 {
            assert_eq!(host.start_and_stop(card).await, Err(OpenError::WrongPin));
        }
        assert_eq!(card.chip().counts.refused_pins, 1);
        host.set(PIN, None);
        assert_eq!(host.start_and_stop(card).await, Ok(()));
    })
    .await;
}

#[tokio::test]
async fn a_crash_during_a_login_does_not_condemn_the_right_pin() {
    let scenario = async |card: &Card| {
        let host = Host::new(PIN, None);
        drop(host.start_and_stop(card).await);
        let record =
            std::fs::read_to_string(host.state.path().join("attempts")).unwrap_or_default();
        assert!(!record.contains("refused"), "nothing may be derived from a right PIN");
        host
    };
    with_each_cut(scenario, async |card, host| assert_eq!(host.start_and_stop(card).await, Ok(())))
        .await;
}

#[tokio::test]
async fn a_stick_from_a_drawer_gets_the_new_pin_wherever_that_is_cut_short() {
    let scenario = async |card: &Card| {
        let host = Host::new(NEW, Some(PIN));
        drop(host.start_and_stop(card).await);
        host
    };
    with_each_cut(scenario, async |card, host| {
        assert_eq!(host.start_and_stop(card).await, Ok(()));
        let chip = card.chip();
        // A second try is spent only once a good login has given the first one back.
        assert!(chip.pin == NEW.into() && chip.tries == 3 && chip.counts.refused_pins <= 2);
    })
    .await;
}

#[tokio::test]
async fn a_change_by_a_caller_survives_a_cut_at_any_call() {
    let scenario = async |card: &Card| {
        let (host, cut) = (Host::new(PIN, None), card.chip().cut.take());
        let client = host.start(card).await.unwrap();
        card.chip().cut = cut;
        drop(client.change_pin(&PIN.into(), &NEW.into()).await);
        client.close().await.unwrap();
        host.set(NEW, Some(PIN));
        host
    };
    with_each_cut(scenario, async |card, host| {
        assert_eq!(host.start_and_stop(card).await, Ok(()));
        assert_eq!(card.chip().pin, NEW.into());
    })
    .await;
}

#[tokio::test]
async fn the_final_try_is_never_spent_and_locked_is_told_from_wrong() {
    let (card, host) = (Card::new(), Host::new("000000", Some("111111")));
    assert_eq!(host.start_and_stop(&card).await, Err(OpenError::WrongPin));
    host.set("222222", Some(PIN));
    assert_eq!(host.start_and_stop(&card).await, Err(OpenError::FinalTry));
    assert_eq!(card.chip().tries, 1);
    card.chip().tries = 0;
    assert_eq!(host.start_and_stop(&card).await, Err(OpenError::Locked));
    assert_eq!(card.chip().counts.logins, 2);

    // Unblocked, and given a PIN that it once refused.
    card.chip().tries = 3;
    card.chip().pin = "000000".into();
    host.set("000000", None);
    assert_eq!(host.start_and_stop(&card).await, Ok(()));
}

#[tokio::test]
async fn no_try_is_spent_on_a_pin_of_the_wrong_length_or_without_a_record() {
    let (card, host) = (Card::new(), Host::new("12345", None));
    assert_eq!(host.start_and_stop(&card).await, Err(OpenError::PinLength { min: 6, max: 15 }));
    host.set("000000", None);
    std::fs::remove_dir_all(host.state.path()).unwrap();
    assert!(matches!(host.start_and_stop(&card).await, Err(OpenError::Attempts { .. })));
    assert_eq!(card.chip().counts.logins, 0);
}

#[tokio::test]
async fn a_running_agent_follows_its_files_and_its_callers_without_a_wrong_try() {
    let (card, host) = (Card::new(), Host::new(PIN, None));
    let client = host.start(&card).await.unwrap();
    host.set(NEW, Some(PIN));
    until(async || card.chip().pin == NEW.into()).await;

    let change = async |old: &str, new: &str| client.change_pin(&old.into(), &new.into()).await;
    assert!(matches!(change(PIN, "135791").await, Err(DeviceError::PinRefused(_))));
    assert!(matches!(change(NEW, "short").await, Err(DeviceError::PinRefused(_))));
    // The files have not caught up with this one when the next login comes.
    assert_eq!((change(NEW, "135791").await, change(NEW, "135791").await), (Ok(()), Ok(())));
    client.scrub().await.unwrap();
    let chip = card.chip();
    assert_eq!((&chip.pin, chip.counts.refused_pins), (&"135791".into(), 0));
}

const OLDER: &str = "112233";
const THIRD: &str = "135791";

/// Each state of the Secret, as the operator changes the PIN to each of `pins` in turn.
fn secret_states(pins: &[&'static str]) -> Vec<(&'static str, Option<&'static str>)> {
    let changes = pins.windows(2).flat_map(|pair| [(pair[1], Some(pair[0])), (pair[1], None)]);
    [(pins[0], None)].into_iter().chain(changes).collect()
}

#[tokio::test]
async fn files_that_lag_behind_the_callers_undo_nothing_and_cost_no_try() {
    for pins in [&[PIN, NEW][..], &[PIN, NEW, THIRD], &[PIN, NEW, PIN]] {
        let (states, last) = (secret_states(pins), pins[pins.len() - 1]);
        // The mount may skip any of the states.
        for shown in 0..1 << (states.len() - 1) {
            let (card, host) = (Card::new(), Host::new(PIN, Some(OLDER)));
            let client = host.start(&card).await.unwrap();
            for pair in pins.windows(2) {
                client.change_pin(&pair[0].into(), &pair[1].into()).await.unwrap();
            }
            for (index, (pin, previous)) in states.iter().enumerate() {
                if shown & (1 << index) != 0 || index == states.len() - 1 {
                    host.set(pin, *previous);
                }
                // A scrub logs in again, and follows the files.
                assert_eq!(client.scrub().await, Ok(()), "{pins:?} {shown:b} {index}");
                let chip = card.chip();
                assert_eq!((&chip.pin, chip.counts.refused_pins), (&last.into(), 0));
            }
            client.close().await.unwrap();
            assert_eq!(host.start_and_stop(&card).await, Ok(()));
        }
    }
}

#[tokio::test]
async fn a_change_that_only_the_files_bring_is_followed_right_after_a_callers() {
    for next in [PIN, THIRD] {
        let (card, host) = (Card::new(), Host::new(PIN, None));
        let client = host.start(&card).await.unwrap();
        client.change_pin(&PIN.into(), &NEW.into()).await.unwrap();
        host.set(next, Some(NEW));
        client.scrub().await.unwrap();
        let chip = card.chip();
        assert_eq!((&chip.pin, chip.counts.refused_pins), (&next.into(), 0));
    }
}

#[tokio::test]
async fn a_restart_on_lagging_files_costs_one_try_and_the_token_opens_later() {
    let (card, host) = (Card::new(), Host::new(PIN, Some(OLDER)));
    let client = host.start(&card).await.unwrap();
    client.change_pin(&PIN.into(), &NEW.into()).await.unwrap();
    client.change_pin(&NEW.into(), &THIRD.into()).await.unwrap();
    client.close().await.unwrap();

    assert_eq!(host.start_and_stop(&card).await, Err(OpenError::PinJustChanged));
    for (pin, previous) in secret_states(&[PIN, NEW, THIRD]) {
        host.set(pin, previous);
        drop(host.start_and_stop(&card).await);
    }
    assert_eq!(card.chip().counts.refused_pins, 1);

    let marker = std::fs::File::open(host.state.path().join("attempts.changed")).unwrap();
    marker.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(host.start_and_stop(&card).await, Ok(()));
    let chip = card.chip();
    assert_eq!((&chip.pin, chip.tries), (&THIRD.into(), 3));
}
