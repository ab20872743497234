//! When `deleteWithSource` deletes.

use serde_json::{Value, json};

use super::world::World;

/// A path that ends in `?` is optional.
fn spec(sources: &[&str], merge: bool) -> Value {
    let source =
        |it: &&str| json!({ "path": it.trim_end_matches('?'), "optional": it.ends_with('?') });
    let sources = Vec::from_iter(sources.iter().map(source));
    json!({ "sources": sources, "target": { "deleteWithSource": true, "merge": merge } })
}

#[test]
fn a_secret_goes_only_with_a_source_that_it_was_made_from() {
    // Only a and b are ever stored. The sources before and after, what is deleted, and whether it goes.
    let table = [
        ("a", "a", "a", true),
        ("a b", "a b", "b", true),
        ("x? a", "x? a", "a", true),
        ("b? a", "b? a", "a", true),
        ("b? a", "b? a", "a b", true),
        ("a", "new a", "a", true),
        ("x? a?", "x? a?", "a", true),
        ("a? b?", "a? b?", "a b", true),
        ("a", "typo", "", false),
        ("a", "renamed", "a", false),
        ("a", "a new", "", false),
        ("x? a", "x? typo", "", false),
        ("x? a", "x a", "", false),
        ("x? a?", "x? typo?", "", false),
        ("b? a", "b? typo", "b", false),
        ("b? a?", "b? typo?", "b", false),
    ];
    for (before, after, deleted, goes) in table {
        for (merge, reversed) in [(false, false), (false, true), (true, false), (true, true)] {
            let spec = |sources: &str| {
                let mut sources = Vec::from_iter(sources.split(' '));
                if reversed {
                    sources.reverse();
                }
                spec(&sources, merge)
            };
            let stored = json!({ "a": { "a": "1" }, "b": { "b": "2" } });
            let mut world = World::delivered(spec(before), stored);
            let wanted = match (goes, merge) {
                (true, true) => ("Pending".into(), json!({})),
                (true, false) => ("Pending".into(), Value::Null),
                (false, _) => ("OutOfSync".into(), world.data()),
            };
            world.edit(spec(after));
            world.store(Value::Object(
                deleted.split_whitespace().map(|it| (it.into(), Value::Null)).collect(),
            ));
            for _ in 0..2 {
                let row = format!("{before} to {after}, {deleted:?} deleted, {merge}, {reversed}");
                assert_eq!((world.look(), world.data()), wanted, "{row}");
            }
        }
    }
}

#[test]
fn what_was_delivered_to_one_secret_is_no_ground_to_delete_another() {
    let mut world = World::delivered(spec(&["a"], false), json!({ "a": { "k": "v" } }));
    world.secret.as_mut().unwrap().metadata.uid = Some("another".into());
    world.store(json!({ "a": null }));
    for _ in 0..2 {
        assert_eq!((world.look(), world.data()), ("OutOfSync".into(), json!({ "k": "v" })));
    }
}

#[test]
fn an_absent_path_that_an_older_operator_listed_is_no_source() {
    let mut world = World::delivered(spec(&["x?", "a"], false), json!({ "a": { "k": "v" } }));
    world.resource.status.as_mut().unwrap().delivered_paths = Some(vec!["x".into(), "a".into()]);
    world.edit(spec(&["x", "a"], false));
    assert_eq!((world.look(), world.data()), ("OutOfSync".into(), json!({ "k": "v" })));
}
