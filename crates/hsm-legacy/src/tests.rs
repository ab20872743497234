use super::*;

fn object(label: &str, value: &str) -> LegacyObject {
    LegacyObject { label: label.into(), value: Some(value.into()), foreign: false }
}

fn metadata(version: u64, second: u8, more: &str) -> LegacyObject {
    let labels = format!(
        r#""sync.version":"{version}","sync.timestamp":"2026-01-01T00:00:{second:02}Z"{more}"#
    );
    object("db/_metadata", &format!(r#"{{"labels":{{{labels}}}}}"#))
}

fn live(value: &str, version: u64, second: u8) -> Vec<LegacyObject> {
    vec![object("db/k", value), metadata(version, second, "")]
}

fn deleted(second: u8) -> Vec<LegacyObject> {
    vec![metadata(0, second, r#","sync.deleted":"true""#)]
}

fn resolved<const N: usize>(devices: [Vec<LegacyObject>; N]) -> Resolved {
    let named: Vec<_> =
        devices.into_iter().enumerate().map(|(at, objects)| (at.to_string(), objects)).collect();
    resolve(&named).remove(0)
}

fn content(resolved: &Resolved) -> String {
    let Outcome::Live(_, found) = &resolved.outcome else { return String::new() };
    let pairs =
        found.secret.iter().map(|(key, value)| format!("{key}={}", value.expose().escape_ascii()));
    pairs.collect::<Vec<_>>().join(" ")
}

#[test]
fn the_majority_wins_then_the_version_then_the_time() {
    for (devices, expected, notes) in [
        ([live("old", 1, 1), live("old", 1, 1), live("new", 9, 9)], "k=old", 1),
        ([live("a", 1, 9), live("b", 3, 1), live("c", 2, 5)], "k=b", 2),
        ([live("a", 2, 1), live("b", 2, 3), live("c", 2, 2)], "k=b", 2),
        ([vec![], vec![], live("only", 1, 1)], "k=only", 0),
        ([deleted(1), deleted(1), live("late", 1, 9)], "", 1),
        ([vec![], deleted(5), live("old", 7, 4)], "", 1),
        ([vec![], deleted(5), live("new", 1, 6)], "k=new", 1),
        ([vec![], vec![object("db/k", "cut short")], live("whole", 0, 0)], "k=whole", 1),
    ] {
        let resolved = resolved(devices);
        assert_eq!(
            (&*content(&resolved), resolved.notes.len()),
            (expected, notes),
            "{:?}",
            resolved.notes
        );
    }
}

#[test]
fn copies_with_one_checksum_are_still_told_apart() {
    let found = resolved([vec![object("db/ab", "c")], vec![object("db/a", "bc")]]);
    assert_eq!((found.copies, found.notes.len()), (1, 1));
}

#[test]
fn the_users_metadata_beats_the_mirrors() {
    let original = vec![object("db/k", "v"), metadata(2, 1, r#","team":"a""#)];
    let mirrored = vec![object("db/k", "v"), metadata(2, 9, r#","sync.source":"0""#)];
    let Outcome::Live(_, found) = resolved([mirrored.clone(), original, mirrored]).outcome else {
        panic!()
    };
    assert_eq!(Vec::from_iter(found.secret.metadata().labels.keys()), ["team"]);
}

#[test]
fn no_value_is_dropped_however_odd() {
    let odd = [
        ("db", "bare"),
        ("db/", "unnamed"),
        ("db/k", "2"),
        ("db/k", "1"),
        ("db/-db/url", "u"),
        ("db/_metadata", "text"),
        ("db/a/_metadata", "{}"),
    ];
    let found = resolved([odd.map(|(label, value)| object(label, value)).into()]);
    assert_eq!(
        content(&found),
        "-db/url=u _metadata.kept=text data=bare data.other=unnamed k=1 k.other=2"
    );
    assert_eq!(found.notes.len(), 3);
    assert_eq!(content(&resolved([[live("v", 1, 1)[..1].to_vec(), deleted(1)].concat()])), "");
}

#[test]
fn what_is_past_the_limits_on_new_secrets_still_reads() {
    let (name, key) = ("n".repeat(256), "k".repeat(300));
    let large = resolved([vec![object(&format!("{name}/{key}"), &"x".repeat(2_000_000))]]);
    assert!(matches!(large.outcome, Outcome::Live(..)));
    assert!(matches!(resolved([vec![object("a name/k", "v")]]).outcome, Outcome::Unfit(_)));
}
