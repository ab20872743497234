//! Secrets that meet another set than the one that they came from.

use kube::ResourceExt;
use serde_json::{Value, json};

use super::world::World;
use crate::names::SET;

fn old() -> Value {
    json!({ "a": { "user": "app", "made": "live" }, "b": { "user": "admin", "extra": "x" } })
}

/// The same resource as it is served today, as an older operator left it, and merged.
fn variants(spec: &Value) -> Vec<World> {
    let mut merging = spec.clone();
    merging["target"]["merge"] = true.into();
    let mut worlds = Vec::new();
    for spec in [spec, &merging] {
        let mut world = World::delivered(spec.clone(), old());
        worlds.push(world.clone());
        world.forget_what_is_noted();
        worlds.push(world);
    }
    worlds
}

#[test]
fn a_last_copy_is_kept_until_the_user_agrees_for_this_set() {
    let optional =
        |keys| json!({ "path": "a", "sources": [{ "path": "b", "optional": true, "keys": keys }] });
    let only_a = json!({ "a": old()["a"] });
    let table = [
        (
            json!({ "path": "a", "target": { "deleteWithSource": true } }),
            json!({}),
            "no secret is stored at a",
        ),
        (optional(json!([{ "key": "extra" }])), only_a.clone(), "an optional source is absent"),
        (optional(json!([{ "key": "user" }])), only_a, "an optional source is absent"),
        (
            json!({ "path": "a" }),
            json!({ "a": { "user": "app", "made": "anew" } }),
            "generated values",
        ),
        (
            json!({ "path": "b", "generate": { "keys": [{ "key": "extra" }] } }),
            json!({ "b": { "user": "admin", "extra": "stored by hand, before a rotation" } }),
            "generated values",
        ),
    ];
    for (spec, new, cause) in table {
        for (variant, mut world) in variants(&spec).into_iter().enumerate() {
            let (secret, row) = (world.secret.clone(), format!("{spec}, variant {variant}"));
            world.accept(world.set.id);
            world.lose_the_set(new.clone());
            for _ in 0..2 {
                assert_eq!((world.look(), &world.secret), ("OutOfSync".into(), &secret), "{row}");
            }
            let command = format!("-n shop hsmsecret app hsm.j5t.io/accept-set={}`", world.set.id);
            assert!(
                world.message().contains(cause) && world.message().ends_with(&command),
                "{row}"
            );
            let before = world.data();
            world.accept(world.set.id);
            world.look();
            assert_ne!(world.data(), before, "{row}");
        }
    }
}

#[test]
fn keys_that_a_new_set_lacks_are_kept_and_values_that_a_user_stores_arrive() {
    let spec = json!({ "path": "b", "sources": [{ "path": "never", "optional": true }], "target": { "deleteWithSource": true } });
    let mut world = World::delivered(spec, old());
    world.lose_the_set(json!({ "b": { "user": "new" } }));
    assert_eq!((world.look(), world.data()), ("OutOfSync".into(), old()["b"].take()));
    assert!(world.message().contains("the keys that the devices lack"));

    let whole = json!({ "user": "new", "extra": "y" });
    world.store(json!({ "b": whole }));
    world.stale = true;
    assert_eq!((world.look(), world.data()), ("Pending".into(), old()["b"].take()));
    world.stale = false;
    assert_eq!((world.look(), world.data()), ("InSync".into(), whole));
    assert_eq!(world.status().earlier_checksum, None);
    world.store(json!({ "b": null }));
    assert_eq!((world.look(), world.data()), ("Pending".into(), Value::Null));
}

#[test]
fn nothing_is_generated_over_a_last_copy() {
    let spec = json!({ "path": "a", "target": {} });
    let mut worlds = variants(&spec);
    for mut anew in worlds.clone() {
        anew.resource.status = None;
        worlds.push(anew);
    }
    for (variant, mut world) in worlds.into_iter().enumerate() {
        for (new, rotates, may) in [
            (json!({}), false, false),
            (json!({ "a": { "user": "app" } }), false, false),
            (old(), true, false),
            (old(), false, true),
        ] {
            world.lose_the_set(new.clone());
            assert_eq!(world.may_generate("a", rotates).is_ok(), may, "{new}, variant {variant}");
            world.accept(world.set.id);
            assert_eq!(world.may_generate("a", rotates), Ok(()));
        }
        world.lose_the_set(old());
        assert_eq!([world.look(), world.look()], ["InSync"; 2]);
        assert_eq!(world.may_generate("a", true), Ok(()), "delivered anew, variant {variant}");
    }
}

#[test]
fn what_an_older_operator_delivered_from_this_set_is_known_and_not_rewritten() {
    for mut world in variants(&json!({ "path": "a", "target": { "deleteWithSource": true } })) {
        assert!(world.plan().write.is_none());
        world.store(json!({ "a": null }));
        assert_eq!(world.may_generate("a", false), Ok(()));
        assert_eq!(world.look(), "Pending");
        assert!(world.data()["made"].is_null());
    }
    let mut orphan = World::delivered(json!({ "path": "a", "target": { "orphan": true } }), old());
    orphan.forget_what_is_noted();
    orphan.resource.status = None;
    assert_eq!(orphan.may_generate("a", true), Ok(()), "its revision tells");
}

#[test]
fn the_same_values_in_a_new_set_change_no_data_uid_or_version() {
    let hashed = |filter| json!({ "path": "a", "templates": { "auth": format!("{{{{ htpasswd(user, made){filter} }}}}") } });
    let plain = json!({ "path": "a" });
    let mut worlds = vec![World::delivered(hashed(" | b64encode"), old())];
    worlds.extend(
        [plain, hashed(""), json!({ "path": "a", "autoSync": false })].iter().flat_map(variants),
    );
    let sealed = json!({ "path": "a", "target": { "immutable": true, "replace": true } });
    worlds.push(World::delivered(sealed, old()));
    for (at, mut world) in worlds.into_iter().enumerate() {
        let identity = |it: &World| (it.data(), it.secret.as_ref().and_then(ResourceExt::uid));
        let (before, checksum) = (identity(&world), world.status().secret_checksum.clone());
        for _ in 0..2 {
            world.lose_the_set(old());
            assert!(world.plan().write.is_none(), "the status goes first in {at}");
            assert_eq!([world.look(), world.look()], ["InSync"; 2], "{at}");
            assert!(world.plan().write.is_none() && identity(&world) == before, "{at}");
            let (status, id) = (world.status(), world.set.id.to_string());
            assert_eq!(
                (&status.earlier_checksum, status.delivered_set.as_ref()),
                (&checksum, Some(&id))
            );
            let named = world.secret.as_ref().unwrap().annotations().get(SET);
            assert_eq!(named, Some(&id).filter(|_| !world.resource.spec.target.merge));
        }
    }
}

#[test]
fn a_change_counts_even_if_the_status_of_its_write_was_lost() {
    let mut world = World::delivered(json!({ "path": "b" }), old());
    let checksum = world.status().secret_checksum.clone();
    world.lose_the_set(json!({ "b": { "user": "other", "extra": "x" } }));
    world.send(world.plan().write.unwrap());
    assert_eq!(world.look(), "InSync");
    assert!(
        world.status().earlier_checksum.is_none() && world.status().secret_checksum != checksum
    );
}

#[test]
fn what_auto_sync_held_back_stays_so_in_a_new_set() {
    for mut world in variants(&json!({ "path": "b", "autoSync": false })) {
        world.lose_the_set(json!({ "b": { "user": "newer", "extra": "x" } }));
        assert_eq!((world.look(), world.data()), ("OutOfSync".into(), old()["b"].take()));
        assert!(world.message().contains("autoSync is off"));
    }
}

#[test]
fn a_restore_changes_no_value_until_it_ends_whatever_is_agreed() {
    for new in [json!({ "user": "older", "extra": "x" }), json!({ "user": "admin" })] {
        for mut world in variants(&json!({ "path": "b" })) {
            world.accept(world.set.id);
            world.set.restoring = Some("backup".into());
            world.store(json!({ "b": new }));
            assert_eq!((world.look(), world.data()), ("Pending".into(), old()["b"].take()));
            assert!(world.message().contains("a restore"));
            world.set.restoring = None;
            assert_eq!((world.look(), world.data()), ("InSync".into(), new.clone()));
        }
    }
}
