//! Reading a token with no operator.

use std::fs;

use anyhow::{Result, ensure};
use hsm_core::{Record, Secret};
use hsm_testkit::tools;

use crate::{
    owner::{EPOCH, record, stamp},
    rig::{AGENT, PIN, Rig},
};

/// Whether it has succeeded, its output, and what it has said.
fn run(rig: &Rig, line: &str) -> Result<(bool, Vec<u8>, String)> {
    let mut command = rig.command(AGENT);
    command.args(line.split(' ')).env("HOME", rig.file("home")).env_remove("XDG_STATE_HOME");
    let output = command.arg("--pin-file=pin").arg("--pkcs11-library").arg(&rig.module).output()?;
    Ok((output.status.success(), output.stdout, String::from_utf8(output.stderr)?))
}

fn printed(rig: &Rig, line: &str) -> Result<Vec<u8>> {
    let (succeeded, output, said) = run(rig, line)?;
    ensure!(succeeded && said.contains("may lack the latest writes"), "{line}: {said}");
    Ok(output)
}

fn refuses(rig: &Rig, line: &str, cause: &str) -> Result<Vec<u8>> {
    let (succeeded, output, said) = run(rig, line)?;
    ensure!(!succeeded && said.contains(cause), "{line}: {said}");
    Ok(output)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_value_is_read_from_one_token_and_a_lost_one_is_never_called_absent() -> Result<()> {
    let rig = Rig::softhsm(&["one"])?;
    let agent = rig.start(&[])?;
    agent.promise(EPOCH).await?;
    let keys = Secret::new([("key", &b"\0\xff\n"[..]), ("name", b"edge")])?;
    agent.store(&Record::new_secret("nodes/edge".parse()?, stamp(), keys, 1, 0)).await?;
    agent.store(&Record::new_tombstone("deleted".parse()?, stamp(), 1, 0)).await?;
    agent.store(&record("db", 5000)?).await?;
    refuses(&rig, "get --state-dir=state", "in use")?;
    rig.kill(agent)?;

    assert_eq!(printed(&rig, "get")?, b"db\nnodes/edge\n");
    assert_eq!(printed(&rig, "get nodes/edge --key=key")?, b"\0\xff\n");
    assert_eq!(printed(&rig, "get db")?.len(), 5000);
    refuses(&rig, "get nodes/edge", r#"["key", "name"]; pick one with --key"#)?;
    refuses(&rig, "get db --key=other", "has no key")?;
    refuses(&rig, "get deleted", "holds no secret")?;

    fs::write(rig.largest_object()?, "")?;
    let files = rig.token_files()?;
    assert_eq!(refuses(&rig, "get", "may have lost")?, b"nodes/edge\n");
    assert_eq!(printed(&rig, "get nodes/edge --key=name")?, b"edge");
    for line in ["get db", "get never", "get db --state-dir=state"] {
        refuses(&rig, line, "may have lost")?;
    }
    refuses(&rig, "get never --state-dir=state", "holds no secret")?;
    let recipient = "age1rvyzfpzyekc5xw3j55gjg0csh035kyr8mpuhamy2kdql8chpc9dsaw5jad";
    let export = format!("export --device-name=a --state-dir=other --output=a.age -r {recipient}");
    refuses(&rig, &export, "may have lost")?;
    assert!(rig.file("a.age").exists() && rig.token_files()? == files);
    Ok(())
}

#[test]
fn a_value_of_the_go_operator_is_read_too() -> Result<()> {
    let rig = Rig::softhsm(&["one"])?;
    rig.write("value", "hunter2")?;
    let mut write = rig.command(tools::PKCS11_TOOL.locate()?);
    write.args(["--login", "--pin", PIN, "--write-object=value", "--type=data", "--private"]);
    write.args(["--label=db/password", "--application-label=hsm-secrets-operator"]);
    let output = write.arg("--module").arg(&rig.module).output()?;
    ensure!(output.status.success(), "{output:?}");
    assert_eq!(printed(&rig, "get db --key=password")?, b"hunter2");
    Ok(())
}

/// openCryptoki locks after three wrong PINs, as a card does.
#[test]
fn a_wrong_pin_is_tried_once_with_no_directory_given() -> Result<()> {
    let rig = Rig::opencryptoki()?;
    rig.initialize("one")?;
    rig.write("pin", "000000")?;
    for _ in 0..3 {
        refuses(&rig, "get", "wrong PIN")?;
    }
    rig.write("pin", PIN)?;
    assert_eq!(printed(&rig, "get")?, b"");
    Ok(())
}
