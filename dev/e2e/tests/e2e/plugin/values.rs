//! Getting values in and out.

use anyhow::Result;
use serde_json::{Value, json};

use super::Shell;
use crate::{scratch, start};

#[test]
fn a_merge_keeps_the_rest_and_shows_no_value() -> Result<()> {
    let directory = scratch()?;
    let mut dev = start(&directory, &[])?;
    let shell = Shell::new(&dev)?;
    dev.api.secret(
        "PUT",
        "db",
        r#"{"data":{"user":"abcd1234"},"metadata":{"description":"kept"}}"#,
    )?;
    assert_eq!(
        shell.ok("hsm create db --from-literal password=hunter2=x --dry-run")?,
        "+ password\nDry run: nothing was changed.\n"
    );
    assert_eq!(dev.api.read("db")?, json!({ "user": "abcd1234" }));
    let said = shell.ok("hsm create db --from-literal password=hunter2=x --diff && hsm rename-key db password pass && hsm get db")?;
    assert!(
        said.contains("Secret 'db' updated successfully.") && said.contains("pass, user (2 keys)"),
        "{said}"
    );
    assert!(!said.contains("hunter2") && !said.contains("- user"));
    shell.ok("for key in a b c d; do hsm update db --from-literal $key=1 & done; wait")?;

    let read = shell.json("hsm get db")?;
    assert_eq!(
        read["data"],
        json!({ "user": "abcd1234", "pass": "hunter2=x", "a": "1", "b": "1", "c": "1", "d": "1" })
    );
    assert_eq!(
        Vec::from_iter(read.as_object().into_iter().flatten().map(|it| it.0)),
        ["checksum", "data", "deviceCount", "path"]
    );
    assert_eq!(
        dev.api.get("/hsm/secrets/db/metadata")?.data(200)?["metadata"]["description"],
        "kept"
    );
    assert_eq!(
        (shell.json("hsm get db --key a")?, shell.ok("hsm get db --key a")?),
        (json!({ "a": "1" }), "1\n".into())
    );
    assert_eq!(shell.ok("hsm get db --key a -o yaml")?, "a: \"1\"\n");

    for (line, cause) in [
        ("hsm update other --from-literal a=1", "does not exist"),
        ("hsm update db --replace --from-literal a=1", "create --replace"),
        ("hsm create db --from-literal hunter2", "equals"),
        ("hsm create db", "required"),
        ("hsm create db password=hunter2", "too many"),
        ("hsm create db --from-file k=hunter2", "--from-literal"),
        ("touch f; hsm restore f -i AGE-SECRET-KEY-1hunter2", "file"),
        ("hsm get other", "Error: API error (secret_not_found): "),
        ("hsm get db --key none", "no key"),
        ("hsm rename-key db a b", "already"),
        ("hsm delete db", "not confirmed"),
    ] {
        assert!(!shell.refuses(line, cause)?.contains("hunter2"));
    }
    assert_eq!(shell.run("hsm create typed --interactive", "k\nv\n\n")?.code, Some(0));
    assert_eq!(shell.run("hsm delete db --key a", "db\n")?.code, Some(0));
    assert!(
        shell
            .ok("hsm create db --replace --from-literal only=1")?
            .ends_with("replaced successfully.\n")
    );
    assert_eq!(shell.ok("hsm list")?, "NAME\ndb\ntyped\n\nTotal: 2 secrets\n");
    assert_eq!(shell.ok("hsm __complete get -n any t")?, "typed\n:4\n");

    // A read that fails is not an absence, which would make the merge a replacement.
    dev.kill_agent(0)?;
    dev.kill_agent(1)?;
    shell.refuses("hsm create db --from-literal b=2", "no_quorum")?;
    dev.revive_agent(0, &[])?;
    assert_eq!(dev.api.read("db")?, json!({ "only": "1" }));
    Ok(())
}

#[test]
fn a_value_is_bytes() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &[])?;
    let mut shell = Shell::new(&dev)?;
    shell.env.push(("USER", "someone".into()));
    for (content, notes) in [
        (Vec::from_iter(0..=255), false),
        (b"tok123\n".into(), true),
        (b"tok123".into(), false),
        (b"QUJDRA==".into(), false),
    ] {
        shell.write("file", &content)?;
        assert_eq!(
            shell.run("hsm create s --from-file k=file", "")?.stderr.contains("newline"),
            notes
        );
        assert_eq!(shell.run("hsm get s --key k --raw | cat", "")?.stdout, content);
    }
    shell.refuses("hsm create s --from-file file", "KEY=FILE")?;
    shell.write("tls.crt", crate::pem_chain())?;
    shell.write("app.env", "\u{feff}export A=\"$USER\"\r\nPORT=8443 # admin\r\n")?;
    shell.write("more.json", r#"{"rate": 2.50}"#)?;
    let said = shell
        .run("hsm create app --from-file app.env --from-file more.json --from-file tls.crt", "")?
        .stderr;
    assert!(
        said.contains("line 2 ends in a comment") && said.contains("under the key tls"),
        "{said}"
    );
    let app = dev.api.read("app")?;
    assert_eq!([&app["A"], &app["PORT"], &app["rate"]], ["$USER", "8443", "2.50"]);
    assert_eq!(shell.ok("hsm exec app -- sh -c 'echo $A $rate $HSM_API_TOKEN'")?, "$USER 2.50\n");
    assert_eq!(shell.run("hsm exec app -- sh -c 'exit 7'", "")?.code, Some(7));

    shell.write("half.env", "A=1\nB=\"half\nC=3\n")?;
    shell.refuses("hsm create half --from-file half.env", "line 2: the quote")?;
    assert_eq!(dev.api.read("half")?, Value::Null);

    let tricky = json!({ "k": "a\\\\b '\" \n end " });
    dev.api.put("tricky", tricky.clone())?;
    for kind in ["env", "json", "yaml"] {
        shell.ok(&format!("hsm export tricky -o {kind} > out.{kind} && hsm create as-{kind} --from-file out.{kind}"))?;
        assert_eq!(dev.api.read(&format!("as-{kind}"))?, tricky);
    }
    shell.write("file", [0xff])?;
    shell.ok("hsm create tricky --from-file blob=file")?;
    assert!(!shell.refuses("hsm export tricky", "\"blob\" is not text")?.contains("end"));
    Ok(())
}

#[test]
fn an_edit_loses_neither_side() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &[])?;
    let shell = Shell::new(&dev)?;
    dev.api
        .secret("PUT", "db", r#"{"data":{"k":"old"},"binaryData":{"blob":"/w=="}}"#)?
        .data(201)?;
    dev.api.send("PATCH", "/hsm/set", r#"{"history":3}"#)?;
    assert!(shell.ok("EDITOR=true hsm edit db")?.contains("no changes"));
    assert_eq!(
        shell.ok("EDITOR='sed -i s/old/new/' hsm edit db")?,
        "~ k\nSecret 'db' updated successfully.\n"
    );
    assert_eq!(shell.ok("ls")?, "", "the file with the values must be gone");
    assert_eq!(
        dev.api.secret("GET", "db", "")?.data(200)?["data"],
        json!({ "k": "bmV3", "blob": "/w==" })
    );

    shell.refuses(
        "EDITOR='kubectl-hsm update db --from-literal theirs=1; sed -i s/new/mine/' hsm edit db",
        "meanwhile",
    )?;
    assert!(shell.ok("cat kubectl-hsm-*/secret.yaml")?.contains("mine"));
    assert_eq!(shell.ok("hsm get db --key theirs; hsm get db --key k")?, "1\nnew\n");

    assert_eq!(shell.json("hsm history db")?["history"][2]["version"], 1);
    shell.refuses("hsm rollback db 1", "--yes")?;
    shell
        .ok("hsm rollback db 1 --yes && hsm copy db team/copy && hsm move team/copy team/moved")?;
    shell.refuses("hsm copy db team/moved", "exists")?;
    assert_eq!(shell.ok("hsm get team/moved --key k")?, "old\n");
    assert_eq!(shell.json("hsm list")?["secrets"], json!(["db", "team/moved"]));
    Ok(())
}

#[test]
fn an_import_is_checked_whole_before_it_writes() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &[])?;
    let shell = Shell::new(&dev)?;
    let secrets = "kind: Secret\nmetadata: {name: db}\ndata: {k: djE=}\nstringData: {plain: text}\n---\nkind: List\nitems:\n\
        - {kind: Secret, metadata: {name: token}, type: kubernetes.io/service-account-token, data: {k: eA==}}\n\
        - {kind: Secret, metadata: {name: web}, data: {k: djI=}}\n";
    shell.write("bad.yaml", secrets.replace("djI=", "hunter2!"))?;
    assert!(!shell.refuses("hsm import bad.yaml", "not base64")?.contains("hunter2"));
    shell.write("typo.yaml", secrets.replace("stringData", "stringdata"))?;
    shell.refuses("hsm import typo.yaml", "stringdata")?;
    assert_eq!(shell.ok("hsm list")?, "No secrets found\n");
    shell.write("good.yaml", secrets)?;
    shell.ok("hsm import good.yaml && hsm import good.yaml")?;
    assert_eq!(
        (dev.api.read("db")?, dev.api.read("token")?),
        (json!({ "k": "v1", "plain": "text" }), Value::Null)
    );

    let export = json!({ "projects": [], "secrets": [{ "key": "web", "value": "other", "note": "n", "id": "1", "projectIds": [] }, { "label": "new", "data": { "a": "b" } }] });
    shell.write("export.json", export.to_string())?;
    shell.refuses("hsm import export.json", "--overwrite")?;
    shell.refuses("hsm import export.json --overwrite", "--yes")?;
    assert_eq!(dev.api.read("new")?, Value::Null);
    shell.ok("hsm import - --overwrite --yes < export.json")?;
    assert_eq!(
        (dev.api.read("web")?, dev.api.read("new")?),
        (json!({ "value": "other" }), json!({ "a": "b" }))
    );
    assert_eq!(
        dev.api.get("/hsm/secrets/web/metadata")?.data(200)?["metadata"]["source"],
        "bitwarden"
    );
    Ok(())
}
