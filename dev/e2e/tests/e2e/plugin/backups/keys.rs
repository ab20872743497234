//! SSH keys, plugins, and standard input and output.

use anyhow::Result;
use hsm_testkit::tools;
use serde_json::json;

use super::Shell;
use crate::{scratch, start};

/// A plugin that keeps the file key in the clear, and wants a PIN to give it back.
const TOY_PLUGIN: &str = r#"#!/bin/sh
while read -r line && [ "$line" != "-> done" ]; do
    case $line in "-> wrap-file-key" | "-> recipient-stanza 0 toy") read -r key ;; esac
done
read -r _
send() { printf -- '-> %s\n%s\n' "$1" "$2"; read -r _; read -r answer; }
if [ "$1" = --age-plugin=recipient-v1 ]; then
    send "recipient-stanza 0 toy" "$key"
else
    send request-secret "$(printf PIN | base64)"
    if [ "$answer" = "$(printf 123456 | base64)" ]; then
        send "file-key 0" "$key"
    else
        send "error internal" "$(printf 'wrong PIN' | base64)"
    fi
fi
printf -- '-> done\n\n'
"#;
const TOY_RECIPIENT: &str = "age1toy1w3hhjuj5ahe";
const TOY_IDENTITY: &str = "AGE-PLUGIN-TOY-1W3HHJN6HVV8";

#[test]
fn ssh_keys_and_plugins_make_and_open_backups() -> Result<()> {
    tools::AGE.locate()?;
    tools::SSH_KEYGEN.locate()?;
    let directory = scratch()?;
    let dev = start(&directory, &["--devices", "1"])?;
    let mut shell = Shell::new(&dev)?;
    dev.api.put("db", json!({ "k": "hunter2" }))?;
    shell.write("age-plugin-toy", TOY_PLUGIN)?;
    shell.write("toy", format!("# A toy\n{TOY_IDENTITY}\n"))?;
    shell.ok("chmod +x age-plugin-toy; make() { ssh-keygen -q -C 'a #1 comment' \"$@\"; }
        make -t ed25519 -N '' -f ed && make -t rsa -b 2048 -N '' -f rsa &&
        make -t ed25519 -a 1 -N words -f locked && make -t ecdsa -N '' -f ecdsa &&
        (echo '# Ours'; cat rsa.pub; echo; cat locked.pub) | sed 's/$/\r/' > team &&
        (tr -d '\n' < ed.pub; cat rsa.pub) > joined")?;
    for (recipients, cause) in [
        ("-R ecdsa.pub", "line 1: the SSH key can't be used: age takes the types"),
        ("-R joined", "several keys"),
        ("-R ed", "line 1: a recipient is not"),
        ("-R /dev/null", "holds no recipient"),
        (&format!("-r {TOY_RECIPIENT}"), "age-plugin-toy, which is not on PATH"),
    ] {
        shell.refuses(&format!("hsm backup all.age {recipients}"), cause)?;
    }
    shell.ok(&format!(
        "PATH=$PATH:$PWD; hsm backup all.age -r \"$(cat ed.pub)\" -R team -r {TOY_RECIPIENT}"
    ))?;

    shell.env.clear();
    let get = |identity: &str, input: &str| {
        let line = format!("PATH=$PATH:$PWD; hsm backup get all.age db --key k -i {identity}");
        shell.run(&line, input)
    };
    for (identity, input) in [("ed", ""), ("rsa", ""), ("locked", "words\n"), ("toy", "123456\n")] {
        let ran = get(identity, input)?;
        assert_eq!(ran.stdout, b"hunter2", "{identity}: {}", ran.stderr);
    }
    for (identity, cause) in [
        ("locked", "the passphrase is wrong"),
        ("toy", "wrong PIN"),
        ("ecdsa", "this is ecdsa"),
        ("ed.pub", "a private SSH key"),
    ] {
        let ran = get(identity, "a guess\n")?;
        assert!(ran.code == Some(1) && ran.stderr.contains(cause), "{identity}: {}", ran.stderr);
    }
    shell.refuses("hsm backup get all.age -i toy", "age-plugin-toy, which is not on PATH")?;
    shell.ok("age -d -i rsa all.age >/dev/null && age -d -i ed all.age | age -R rsa.pub | hsm backup verify - -i rsa --offline")?;
    Ok(())
}

#[test]
fn a_dash_is_standard_output_and_standard_input() -> Result<()> {
    tools::AGE.locate()?;
    let directory = scratch()?;
    let dev = start(&directory, &["--devices", "1"])?;
    let shell = Shell::new(&dev)?;
    dev.api.put("db", json!({ "k": "v" }))?;
    shell.ok("age-keygen -o key && age-keygen -y key > public")?;
    let ran = shell.run("hsm backup - -R public > all.age", "")?;
    assert_eq!((ran.code, &*ran.stderr), (Some(0), "Backed up 1 secrets to standard output.\n"));
    shell.ok("test ! -e ./- && age -d -i key all.age")?;

    dev.api.delete("db")?;
    shell.refuses("hsm restore - -i key < all.age", "give --yes")?;
    shell.refuses("hsm restore - -i - --yes < all.age", "only one file can be -")?;
    shell.refuses("hsm create two --from-file a=- --from-file b=- < key", "only one file")?;
    assert!(dev.api.read("db")?.is_null());

    // A pipe that nobody reads stops no write, and must not pass for a backup that was made.
    let closed = "mkfifo pipe; exec 3<>pipe 4>pipe 3<&-; rm pipe";
    shell.ok(&format!("{closed}; hsm restore - -i key --yes < all.age >&4"))?;
    shell.ok(&format!("{closed}; hsm create new --from-literal k=v >&4"))?;
    assert_eq!([dev.api.read("db")?["k"].take(), dev.api.read("new")?["k"].take()], ["v", "v"]);
    shell.refuses(&format!("{closed}; hsm backup verify all.age -i key >&4"), "does not match")?;
    shell.refuses(&format!("{closed}; hsm backup - -R public >&4"), "has not taken all")?;
    Ok(())
}
