//! Taking mistakes back, with every default.

use anyhow::{Result, ensure};
use hsm_testkit::{ensure_hidden, eventually};
use serde_json::{Value, json};

use super::Shell;
use crate::{scratch, start};

#[test]
fn an_overwrite_a_delete_and_an_import_are_each_taken_back_by_one_command() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &[])?;
    let (shell, first) = (Shell::new(&dev)?, json!({ "password": "hunter2", "user": "app" }));
    let body = json!({ "data": first, "metadata": { "description": "mine" } });
    dev.api.secret("PUT", "db", body.to_string())?.data(201)?;
    assert_eq!(shell.json("hsm retention")?, json!({ "history": 10, "trashSeconds": 2_592_000 }));

    shell.ok("hsm create db --replace --from-literal password=oops")?;
    let shown = shell.ok("hsm diff db; hsm rollback db --dry-run")?;
    assert!(
        shown.contains("~ password\n- user\n- (the description)") && shown.contains("+ user"),
        "{shown}"
    );
    ensure_hidden(&shown, &["hunter2", "oops"])?;
    assert!(shell.ok("hsm diff db 1 2 --show-values")?.contains("    < hunter2\n    > oops\n"));
    assert_eq!(shell.ok("hsm get db --revision 1 --key password")?, "hunter2\n");
    shell.refuses("hsm rollback db 7 --yes", "there are the versions 1")?;
    shell.ok("hsm rollback db --yes")?;
    assert_eq!(dev.api.read("db")?, first);

    shell.ok("hsm update db --from-literal password=second --from-literal user=other")?;
    shell.ok("hsm rollback db --key password --yes")?;
    let second = json!({ "password": "hunter2", "user": "other" });
    assert_eq!(dev.api.read("db")?, second);

    assert!(shell.ok("hsm delete db --dry-run")?.contains("For 30 days"));
    assert!(shell.run("hsm delete db", "db\n")?.stderr.contains("kubectl hsm undelete db"));
    shell.refuses("hsm get db", "it is in the trash")?;
    shell.refuses("hsm rollback db --yes", "first `kubectl hsm undelete db`")?;
    assert_eq!(shell.json("hsm list")?["count"], 0);
    assert_eq!(dev.api.get("/hsm/secrets/db/history")?.status, 404);
    assert_eq!(shell.json("hsm trash")?["secrets"][0]["version"], 5);
    shell.ok("hsm undelete db")?;
    assert_eq!(dev.api.read("db")?, second);
    shell.refuses("hsm undelete db", "has nothing in the trash")?;
    shell.refuses("hsm undelete never", "reads a backup")?;

    shell.ok("hsm copy db other; hsm move db moved")?;
    assert_eq!(shell.ok("hsm get moved --revision 2 --key password")?, "oops\n");
    let secret = |name| format!("kind: Secret\nmetadata:\n  name: {name}\nstringData:\n  k: v\n");
    shell.write("all.yaml", ["moved", "other", "new"].map(secret).join("---\n"))?;
    let ran = shell.run("hsm import all.yaml --overwrite --yes", "")?;
    assert!(String::from_utf8(ran.stdout)?.contains("~ moved\n    + k\n    - password\n"));
    let (_, command) = ran.stderr.split_once("replaced: kubectl ").unwrap();
    shell.ok(&format!("{} --yes", command.trim()))?;
    assert_eq!([dev.api.read("moved")?, dev.api.read("other")?], [second.clone(), second]);

    // No command that changes something does so in a dry run.
    shell.ok("hsm delete new --yes")?;
    let everything =
        || shell.ok("for it in moved other new; do hsm history $it; done; hsm list; hsm retention");
    let before = everything()?;
    for line in [
        "create x --from-literal k=v",
        "update other --from-literal k=v",
        "delete other",
        "delete other --key user",
        "undelete new",
        "destroy other",
        "destroy new --deleted",
        "destroy other --revision 1",
        "move other x",
        "copy other x",
        "rename-key other user u",
        "rollback other",
        "retention --trash 0 --history 0",
    ] {
        assert!(
            shell.ok(&format!("hsm {line} --dry-run --yes"))?.ends_with("nothing was changed.\n"),
            "{line}"
        );
    }
    assert_eq!(everything()?, before);
    Ok(())
}

#[test]
fn what_is_destroyed_or_has_expired_leaves_every_annex_also_of_a_stick_that_was_away() -> Result<()>
{
    let directory = scratch()?;
    let mut dev = start(&directory, &[])?;
    for at in 0..3 {
        dev.kill_agent(at)?;
        dev.revive_agent(at, &["--profile", "pico-hsm"])?;
    }
    let shell = Shell::new(&dev)?;
    let files =
        || shell.ok(&format!("find '{}' -path '*/annex-*' -type f", directory.path().display()));
    let await_files = |count: usize| {
        eventually("the annexes follow", || {
            let files = files()?;
            ensure!(files.lines().count() == count, "{files}");
            Ok(())
        })
    };
    shell.ok("for it in a b c; do hsm create $it --from-literal k=1; hsm update $it --from-literal k=2; done")?;
    shell.ok("hsm delete b --yes; hsm delete c --yes; hsm create c --from-literal k=3")?;
    dev.await_caught_up()?;
    await_files(9)?;

    dev.kill_agent(2)?;
    shell.refuses("hsm destroy a --revision 2 --yes", "that is the current version")?;
    shell.refuses("hsm destroy a --revision 1", "not confirmed")?;
    assert!(
        shell
            .run("hsm destroy a --revision 1 --yes", "")?
            .stderr
            .contains("catches up when it returns")
    );
    shell.ok("hsm destroy c --deleted --yes")?;
    assert!(shell.ok("hsm retention --trash 1s --yes")?.contains("1 second"));
    await_files(3)?;
    shell.refuses("hsm undelete b", "none in the trash")?;
    dev.revive_agent(2, &["--profile", "pico-hsm"])?;
    await_files(0)?;
    let left = ["a", "b", "c"].map(|path| dev.api.read(path).unwrap());
    assert_eq!(left, [json!({ "k": "2" }), Value::Null, json!({ "k": "3" })]);

    for body in ["", "{}", r#"{"everything":true,"deleted":true}"#, r#"{"revision":""}"#] {
        assert_eq!(dev.api.send("POST", "/hsm/destroy/a", body)?.status, 400, "{body}");
    }
    shell.refuses("hsm retention --trash 400d", "at most 366 days")?;
    shell.refuses("hsm retention --trash 30", "write it like 30d")?;
    Ok(())
}

#[test]
fn what_does_not_fit_is_said_and_the_operators_own_settings_stay() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &["--devices=1", "--trash=7d"])?;
    let shell = Shell::new(&dev)?;
    shell.write("one", "a".repeat(1 << 20))?;
    shell.write("two", "b".repeat(1 << 20))?;
    let said = shell.run(
        "hsm create large --from-file k=one; hsm update large --from-file k=two; hsm history large",
        "",
    )?;
    assert!(
        said.stderr.contains("can't be taken back in full")
            && said.stderr.contains("too large to keep,")
    );
    dev.api.put("wide", Value::from_iter((0..300).map(|n| (format!("{n:0253}"), ""))))?;
    assert!(shell.ok("hsm history wide")?.contains("(300 keys)"));

    eventually("the flag is applied", || {
        ensure!(shell.json("hsm retention")?["trashSeconds"] == 604_800);
        Ok(())
    })?;
    shell.refuses("hsm retention --trash 9d", "retention.trash")?;
    shell.ok("hsm retention --history 0 --yes")?;
    assert!(
        shell
            .run("hsm doctor", "")?
            .stdout
            .escape_ascii()
            .to_string()
            .contains("retention --history 10")
    );
    Ok(())
}
