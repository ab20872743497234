#![allow(deprecated, reason = "X25519 is what most `age-keygen`s make")]

use age::{
    armor::{ArmoredWriter, Format},
    secrecy::ExposeSecret,
};
use hsm_core::Secret;

use super::*;

fn sample() -> Backup {
    let secret = Versioned::imported(Secret::new([("k", "v")]).unwrap(), 1, 1000);
    Backup { secrets: [("db".parse().unwrap(), secret)].into(), ..Backup::default() }
}

/// A recipient, and the identities that open what is encrypted to it.
fn pair() -> (String, Key) {
    let identity = age::x25519::Identity::generate();
    let key = Key::identities(identity.to_string().expose_secret()).unwrap();
    (identity.to_public().to_string(), key)
}

fn with_stanzas(stanzas: &str) -> Vec<u8> {
    format!("age-encryption.org/v1\n{stanzas}--- {}\n{}", "A".repeat(43), "x".repeat(32)).into()
}

fn scrypt_stanza(factor: u32) -> String {
    format!("-> scrypt {} {factor}\n{}\n", "A".repeat(22), "A".repeat(43))
}

fn armoured(file: &[u8]) -> String {
    let mut writer = ArmoredWriter::wrap_output(Vec::new(), Format::AsciiArmor).unwrap();
    writer.write_all(file).unwrap();
    String::from_utf8(writer.finish().unwrap()).unwrap()
}

#[test]
fn absurd_work_is_refused_by_its_limit_in_and_out_of_armour() {
    let x25519 = format!("-> X25519 {0}\n{0}\n", "A".repeat(43));
    let endless = format!("-> other\n{}\n", format!("{}\n", "A".repeat(64)).repeat(33_000));
    for (stanzas, error, limit) in [
        (scrypt_stanza(22), Error::TooMuchWork(22), "limit is 21"),
        (scrypt_stanza(300), Error::TooMuchWork(300), "limit is 21"),
        (x25519.repeat(5000), Error::TooManyRecipients, "limit of 1000"),
        (endless, Error::HeaderTooLarge, "limit of 2 MiB"),
    ] {
        assert!(error.to_string().contains(limit));
        let file = with_stanzas(&stanzas);
        assert_eq!(Backup::needs_passphrase(&file), Err(error.clone()));
        assert_eq!(Backup::decrypt(armoured(&file).as_bytes(), &pair().1), Err(error));
    }
    assert_eq!(Backup::needs_passphrase(&with_stanzas(&scrypt_stanza(21))), Ok(true));
}

/// Parsed line by line, this header would outlast the test run.
#[test]
fn the_longest_header_is_parsed_once() {
    let long = format!("-> other\n{}\n", format!("{}\n", "A".repeat(64)).repeat(32_000));
    assert_eq!(Backup::decrypt(&with_stanzas(&long), &pair().1), Err(Error::WrongKey));
}

#[test]
fn what_is_made_is_within_the_limits() {
    let (recipient, identities) = pair();
    let recipients = |count| Key::recipients(std::iter::repeat_n(&*recipient, count));
    let file = sample().encrypt(&recipients(1000).unwrap()).unwrap();
    assert_eq!(Backup::decrypt(&file, &identities), Ok(sample()));
    assert_eq!(recipients(1001).err(), Some(Error::TooManyRecipients));

    let file = sample().encrypt(&Key::passphrase("words")).unwrap();
    assert!(file.split(|byte| *byte == b'\n').nth(1).unwrap().ends_with(b" 18"));
}

#[test]
fn a_file_that_is_cut_anywhere_is_damaged() {
    let (recipient, identities) = pair();
    let file = sample().encrypt(&Key::recipients([&*recipient]).unwrap()).unwrap();
    for length in 0..file.len() {
        assert_eq!(Backup::decrypt(&file[..length], &identities), Err(Error::Damaged), "{length}");
    }
    assert_eq!(Backup::needs_passphrase(b"{\"format\":1}"), Err(Error::NotAge));
}

#[test]
fn armour_opens_as_it_is_pasted() {
    let (recipient, identities) = pair();
    let armour = armoured(&sample().encrypt(&Key::recipients([&*recipient]).unwrap()).unwrap());
    for ending in ["\n", "\r\n", "\r", " \n\n    "] {
        let pasted = format!("\n{}", armour.replace('\n', ending));
        assert_eq!(Backup::decrypt(pasted.as_bytes(), &identities), Ok(sample()), "{ending:?}");
    }
}

#[test]
fn only_a_partial_backup_has_marks_and_it_keeps_them() {
    let fields = |backup: &Backup| String::from_utf8(document::encode(backup).unwrap().to_vec());
    assert!(
        ["stale", "missing", "incomplete"]
            .iter()
            .all(|it| !fields(&sample()).unwrap().contains(it))
    );
    for partial in [
        Backup { stale: ["db".parse().unwrap()].into(), ..sample() },
        Backup { missing: ["lost".parse().unwrap()].into(), ..sample() },
        Backup { incomplete: Some("a device is away".into()), ..sample() },
    ] {
        assert!(!partial.is_whole());
        assert_eq!(document::decode(&document::encode(&partial).unwrap()), Ok(partial));
    }
}

#[test]
fn no_recipient_is_dropped_or_weakened_in_silence() {
    let ((first, _), (second, identities)) = (pair(), pair());
    let both = Key::recipients([&*format!("# ours\n{first} # first\n{second}\n")]).unwrap();
    assert_eq!(Backup::decrypt(&sample().encrypt(&both).unwrap(), &identities), Ok(sample()));
    assert_eq!(Key::recipients([&*first, " "]).err(), Some(Error::Recipient));
    assert_eq!(Key::recipients([&*format!("{first},{second}")]).err(), Some(Error::SeveralKeys));

    let post_quantum = age::pq::Identity::generate().to_public().to_string();
    let mixed = Key::recipients([&*first, &post_quantum]).unwrap();
    assert_eq!(sample().encrypt(&mixed), Err(Error::MixedRecipients));
}

#[test]
fn a_tagged_recipient_needs_no_plugin() {
    let tagged =
        Key::recipients(["age1tag1qd43050juykyy3lchnnw2caygre8wqmasyk7kvaq7jsnj3wcnrpfvt5hxye"])
            .unwrap();
    let file = sample().encrypt(&tagged).unwrap();
    assert!(file.starts_with(b"age-encryption.org/v1\n-> p256tagv2 "));
}
