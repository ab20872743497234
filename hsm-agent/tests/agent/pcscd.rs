//! The agent's own pcscd: the real one, in namespaces where it sees no reader and no other pcscd.

use std::{fs, os::unix::net::UnixStream};

use anyhow::{Context, Result, ensure};
use hsm_testkit::{Signal, eventually, tools};
use rustix::process::{Pid, kill_process};

use crate::rig::Rig;

fn rig() -> Result<Rig> {
    tools::PCSCD.locate()?;
    let mut rig = Rig::softhsm(&["one"])?;
    fs::create_dir_all(rig.file("run/pcscd"))?;
    let enter = r#"
        mount --bind run /run
        mount -t tmpfs tmpfs /sys
        if [ -d /etc/reader.conf.d ]; then mount -t tmpfs tmpfs /etc/reader.conf.d; fi
        exec "$@"
    "#;
    rig.wrapper = vec!["unshare", "--map-root-user", "--mount", "sh", "-ec", enter, "sh"];
    Ok(rig)
}

/// The id of the pcscd that listens.
fn listener(rig: &Rig) -> Result<i32> {
    UnixStream::connect(rig.file("run/pcscd/pcscd.comm"))?;
    let noted = fs::read_to_string(rig.file("run/pcscd/pcscd.pid"))?;
    let pid = noted.trim_matches(['\n', '\0']).parse()?;
    ensure!(fs::read_to_string(format!("/proc/{pid}/comm"))? == "pcscd\n");
    Ok(pid)
}

#[tokio::test(flavor = "multi_thread")]
async fn pcscd_is_restarted_and_ends_with_the_agent_however_that_ends() -> Result<()> {
    let rig = rig()?;
    let agent = rig.start(&["--pcscd"])?;
    let first = listener(&rig)?;
    kill_process(Pid::from_raw(first).context("no process")?, Signal::KILL)?;
    eventually("another pcscd listens", || {
        ensure!(listener(&rig)? != first);
        Ok(())
    })?;
    assert!(rig.refusal(&["--pcscd"])?.contains("in use by another process"));

    rig.kill(agent)?;
    eventually("pcscd is gone", || {
        ensure!(UnixStream::connect(rig.file("run/pcscd/pcscd.comm")).is_err());
        Ok(())
    })?;

    // As in a restarted container, the id that was left behind is a live process's.
    rig.write("run/pcscd/pcscd.pid", &format!("{}\n", std::process::id()))?;
    let mut agent = rig.start(&["--pcscd"])?;
    let last = listener(&rig)?;
    assert!(agent.process.terminate()?.success(), "{}", agent.process.log());
    eventually("pcscd is gone", || {
        ensure!(fs::read(format!("/proc/{last}/cmdline")).unwrap_or_default().is_empty());
        Ok(())
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_socket_that_another_daemon_holds_is_left_alone() -> Result<()> {
    let rig = rig()?;
    let _other = std::os::unix::net::UnixListener::bind(rig.file("run/pcscd/pcscd.comm"))?;
    assert!(rig.refusal(&["--pcscd"])?.contains("another pcscd listens"));
    UnixStream::connect(rig.file("run/pcscd/pcscd.comm"))?;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn opensc_with_no_reader_provisions_nothing_and_has_pcscd_look_again() -> Result<()> {
    let mut rig = rig()?;
    rig.module = "opensc-pkcs11.so".into();
    let mut agent = rig.launch(&["--pcscd", "--provision=stick", "--wait-for-token"])?;
    agent.await_readiness(503, "no token matches")?;
    let first = eventually("pcscd listens", || listener(&rig))?;
    eventually("another pcscd looks for readers", || {
        ensure!(listener(&rig)? != first);
        Ok(())
    })?;
    assert!(!rig.file("state/provisioning").exists());
    Ok(())
}
