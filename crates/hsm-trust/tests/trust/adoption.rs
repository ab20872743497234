//! Secrets that something else made. They come from `openssl`, which also judges what we issue.

use std::{fs, path::Path, process::Command, time::SystemTime};

use crate::secrets::{DAY, Secrets, WEBHOOK, put, text};

const SEC1: &str = "ecparam -name prime256v1 -genkey -noout";

fn openssl(folder: &Path, arguments: &str) -> String {
    let output = Command::new("openssl").args(arguments.split(' ')).current_dir(folder).output();
    let output = output.expect("this test needs the program openssl");
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The three Secrets of the Go operator, whose keys are SEC1 and whose names are PrintableStrings.
fn foreign(folder: &Path, authority_key: &str) -> Secrets {
    let save = |name: &str, content: &str| fs::write(folder.join(name), content).unwrap();
    save("config", "[req]\ndistinguished_name=name\nstring_mask=default\n[name]\n");
    let request = "req -config config -x509 -subj /O=hsm-secrets-operator/CN=";
    let mut secrets = Secrets::none();

    let key = openssl(folder, authority_key);
    save("ca.key", &key);
    let extensions = "-addext basicConstraints=critical,CA:true,pathlen:0 \
        -addext keyUsage=critical,keyCertSign,cRLSign -addext subjectKeyIdentifier=hash";
    let root =
        openssl(folder, &format!("{request}hsm-mtls-ca -key ca.key -days 3650 {extensions}"));
    save("ca.crt", &root);
    put(&mut secrets.authority, "tls.crt", &root);
    put(&mut secrets.authority, "tls.key", &key);

    let roles = [("hsm-manager", "clientAuth"), ("hsm-agent", "serverAuth")];
    for (leaf, (name, usage)) in secrets.leaves.iter_mut().zip(roles) {
        let key = openssl(folder, SEC1);
        save("leaf.key", &key);
        let arguments = format!(
            "{request}{name} -key leaf.key -days 90 -CA ca.crt -CAkey ca.key \
            -addext subjectAltName=DNS:{name} -addext extendedKeyUsage={usage}"
        );
        put(leaf, "tls.crt", &openssl(folder, &arguments));
        put(leaf, "tls.key", &key);
        put(leaf, "ca.crt", &root);
    }
    secrets.now = SystemTime::now();
    secrets
}

#[test]
fn foreign_secrets_stay_as_they_are_and_their_authority_signs() {
    for key in [
        SEC1,
        "ecparam -name secp384r1 -genkey -noout",
        "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256",
        "genpkey -algorithm ED25519",
        "genrsa -traditional 2048",
        "genrsa 2048",
    ] {
        let folder = tempfile::tempdir().unwrap();
        let mut secrets = foreign(folder.path(), key);
        let before = secrets.clone();

        let plan = secrets.apply();
        assert!(plan.authority.is_none() && !plan.rotating, "{key}");
        assert!(matches!(plan.leaves[..], [None, None, Some(_)]), "{key}");
        assert_eq!(plan.bundle, text(&before.authority, "tls.crt"));
        fs::write(folder.path().join("new.crt"), text(&secrets.leaves[2], "tls.crt")).unwrap();
        let verify = "verify -x509_strict -CAfile ca.crt -purpose sslserver -verify_hostname";
        openssl(folder.path(), &format!("{verify} {WEBHOOK} new.crt"));

        secrets.now += 61 * DAY;
        assert!(secrets.apply().leaves.iter().all(Option::is_some));
        assert!(secrets.reaches(&before) && before.reaches(&secrets));
        assert!(secrets.authority == before.authority);

        secrets.policy.rotation = "ours".into();
        secrets.finish_rotation();
        assert!(!secrets.reaches(&before));
    }
}
