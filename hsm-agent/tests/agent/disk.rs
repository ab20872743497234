//! SoftHSM on a disk that fills up, or loses power.

use std::{fs, os::unix::fs::symlink};

use anyhow::{Result, bail};
use hsm_core::{Blindspots, DeviceError, Epoch, HsmClient, Record};
use hsm_testkit::{SmallDisk, tools};

use crate::{
    owner::{EPOCH, record, stamp},
    rig::{PIN, Rig},
};

fn disk_full(outcome: Result<(), DeviceError>) -> Result<String> {
    match outcome {
        Err(DeviceError::DiskFull(cause)) => Ok(cause),
        other => bail!("the disk is full, and the answer is {other:?}"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_disk_is_named_and_loses_nothing() -> Result<()> {
    let (rig, disk) = (Rig::softhsm(&[])?, SmallDisk::mount()?);
    fs::remove_dir(rig.file("tokens"))?;
    for name in ["tokens", "state"] {
        fs::create_dir(disk.path().join(name))?;
        symlink(disk.path().join(name), rig.file(name))?;
    }
    rig.initialize("one")?;
    let (agent, db, doomed) = (rig.start(&[])?, record("db", 10)?, record("doomed", 10)?);
    agent.promise(EPOCH).await?;
    agent.store(&db).await?;
    agent.store(&doomed).await?;

    let files = rig.token_files()?;
    disk.fill_but(4096)?;
    for refused in [record("db", 5000)?, record("new", 10)?] {
        let cause = disk_full(agent.store(&refused).await)?;
        let folder = format!("{:?}", rig.token_folder()?);
        assert!(cause.contains(&folder) && cause.contains("4096 bytes free"), "{cause}");
    }
    assert_eq!(rig.token_files()?, files);
    let tombstone = Record::new_tombstone("doomed".parse()?, stamp(), 2, 0);
    agent.store(&tombstone).await?;

    disk.fill_but(0)?;
    disk_full(agent.promise(Epoch { number: 2, ..EPOCH }).await)?;
    rig.kill(agent)?;
    let agent = rig.start(&[])?;
    assert!(agent.holds(&db).await && agent.holds(&tombstone).await);
    assert_eq!(agent.device.inventory(None).await?.blindspots, Blindspots::None);
    assert_eq!(rig.token_files()?.len(), files.len());

    disk.make_room()?;
    Ok(agent.store(&record("db", 5000)?).await?)
}

/// A limit on the size of files stands for a disk that fills after its free space was checked.
#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_cut_without_a_word_does_not_replace_the_old_one() -> Result<()> {
    let mut rig = Rig::softhsm(&["one"])?;
    rig.wrapper = vec!["sh", "-c", r#"trap "" XFSZ; exec prlimit --fsize=4096 "$@""#, "sh"];
    let (agent, db) = (rig.start(&[])?, record("db", 10)?);
    agent.promise(EPOCH).await?;
    agent.store(&db).await?;
    let files = rig.token_files()?;
    // SoftHSM answers OK for the first, and with a general error for the second.
    for bytes in [5000, 50_000] {
        let cause = disk_full(agent.store(&record("db", bytes)?).await)?;
        assert!(cause.contains("took 4096 bytes"), "{cause}");
        assert_eq!(rig.token_files()?, files);
    }
    rig.kill(agent)?;
    assert!(rig.start(&[])?.holds(&db).await);
    Ok(())
}

/// The syncs and removals in the trace from this line on, each with the kind of its file.
fn calls(rig: &Rig, from: usize) -> Result<Vec<String>> {
    let folder = format!("{}>", rig.token_folder()?.display());
    let kinds = [
        ("/token.object", "token"),
        (".object", "object"),
        ("/census-", "census"),
        (&folder, "folder"),
        ("/tokens>", "tokens"),
    ];
    let trace = fs::read_to_string(rig.file("trace"))?;
    let calls = trace.lines().skip(from).filter_map(|line| {
        let (_, kind) = kinds.iter().find(|(name, _)| line.contains(name))?;
        Some(format!("{} {kind}", if line.contains("sync(") { "sync" } else { "remove" }))
    });
    Ok(calls.collect())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_new_object_is_on_disk_before_the_old_goes_and_both_before_the_answer() -> Result<()> {
    tools::STRACE.locate()?;
    let mut rig = Rig::softhsm(&[])?;
    let traced = "--trace=/^(fsync|fdatasync|unlink|unlinkat)$";
    rig.wrapper = vec!["strace", "-D", "-f", "-y", "--seccomp-bpf", "--output=trace", traced];
    rig.initialize("one")?;
    assert!(calls(&rig, 0)?.join(", ").ends_with("sync folder, sync tokens"));
    assert!(calls(&rig, 0)?.contains(&"sync token".into()));

    let agent = rig.start(&[])?;
    assert_eq!(calls(&rig, 0)?, ["sync token", "sync folder"]);
    agent.promise(EPOCH).await?;
    let lines = || anyhow::Ok(fs::read_to_string(rig.file("trace"))?.lines().count());
    let before = lines()?;
    agent.store(&record("db", 5000)?).await?;
    assert_eq!(calls(&rig, before)?, ["sync object", "sync folder", "sync census"]);

    let before = lines()?;
    agent.store(&record("db", 5000)?).await?;
    assert_eq!(
        calls(&rig, before)?,
        ["sync object", "sync folder", "remove object", "sync folder"]
    );
    let synced = format!("<{}>", rig.largest_object()?.display());
    assert!(fs::read_to_string(rig.file("trace"))?.contains(&synced));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_outlives_a_cut_in_its_login_and_keeps_no_former_pin() -> Result<()> {
    let rig = Rig::softhsm(&["one"])?;
    let (agent, db) = (rig.start(&[])?, record("db", 10)?);
    agent.promise(EPOCH).await?;
    agent.store(&db).await?;
    rig.write("previousPin", PIN)?;
    rig.write("pin", "246810")?;
    agent.device.change_pin(&PIN.into(), &"246810".into()).await?;
    rig.kill(agent)?;

    fs::remove_file(rig.file("previousPin"))?;
    fs::write(rig.token_folder()?.join("token.object"), "")?;
    assert!(rig.start(&["--provision=one"])?.holds(&db).await);
    Ok(())
}
