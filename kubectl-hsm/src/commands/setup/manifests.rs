//! The objects that `setup` makes. None of them is secret.

use serde_json::{Value, json};

pub(super) const PIN_SECRET: &str = "hsm-pin";
pub(super) const PIN_KEY: &str = "pin";

const GROUP: &str = "hsm.j5t.io/v1alpha1";

/// The Pico HSM, the Nitrokey HSM and the SmartCard-HSM. Any other card would be offered our PIN.
const KNOWN_STICKS: [&str; 3] = ["2e8a:10fd", "20a0:4230", "04e6:5816"];

fn device(namespace: &str, name: &str, mut spec: Value) -> Value {
    spec["pkcs11"]["pinSecret"] = json!({ "name": PIN_SECRET, "key": PIN_KEY });
    json!({ "apiVersion": GROUP, "kind": "HSMDevice", "metadata": { "name": name, "namespace": namespace }, "spec": spec })
}

/// Each id is `VENDOR:PRODUCT`. With none, the known sticks are looked for.
pub(super) fn sticks(namespace: &str, ids: &[String]) -> Value {
    let ids = if ids.is_empty() {
        KNOWN_STICKS.into()
    } else {
        Vec::from_iter(ids.iter().map(String::as_str))
    };
    let usb = ids.iter().filter_map(|id| id.split_once(':'));
    let usb = Vec::from_iter(
        usb.map(|(vendor, product)| json!({ "vendorId": vendor, "productId": product })),
    );
    device(namespace, "sticks", json!({ "discovery": { "usb": usb } }))
}

/// One token for each of these nodes, named by a letter.
pub(super) fn soft_tokens(namespace: &str, nodes: &[String]) -> Value {
    let tokens =
        ('a'..='z').zip(nodes).map(|(name, node)| json!({ "name": name, "nodeName": node }));
    device(
        namespace,
        "soft",
        json!({ "tokens": Vec::from_iter(tokens), "pkcs11": { "autoProvision": true } }),
    )
}

pub(super) fn admin(namespace: &str, name: &str) -> [Value; 2] {
    let rbac = "rbac.authorization.k8s.io";
    [
        json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "name": name, "namespace": namespace } }),
        json!({
            "apiVersion": format!("{rbac}/v1"),
            "kind": "ClusterRoleBinding",
            "metadata": { "name": format!("hsm-secrets-admin:{namespace}:{name}") },
            "roleRef": { "apiGroup": rbac, "kind": "ClusterRole", "name": "hsm-secrets-admin" },
            "subjects": [{ "kind": "ServiceAccount", "name": name, "namespace": namespace }],
        }),
    ]
}

/// Lets a namespace have the secrets below its own name.
pub(super) fn policy(namespace: &str) -> Value {
    let spec = json!({ "paths": [format!("{namespace}/**")], "syncNamespaces": [namespace] });
    json!({ "apiVersion": GROUP, "kind": "HSMAccessPolicy", "metadata": { "name": namespace }, "spec": spec })
}

/// What an object is for, in a few words.
pub(super) fn purpose(object: &Value) -> String {
    let (spec, text) = (&object["spec"], |it: &Value| it.as_str().unwrap_or_default().to_owned());
    let each = |list: &Value, word: &dyn Fn(&Value) -> String| {
        Vec::from_iter(list.as_array().into_iter().flatten().map(word)).join(", ")
    };
    match object["kind"].as_str() {
        Some("HSMDevice") if spec["tokens"].is_array() => {
            let token = |it: &Value| format!("{} on {}", text(&it["name"]), text(&it["nodeName"]));
            format!("the software tokens {}", each(&spec["tokens"], &token))
        }
        Some("HSMDevice") => {
            let id = |it: &Value| format!("{}:{}", text(&it["vendorId"]), text(&it["productId"]));
            format!("looks for sticks with the USB ids {}", each(&spec["discovery"]["usb"], &id))
        }
        Some("ServiceAccount") => "`kubectl hsm` logs in as it".into(),
        Some("ClusterRoleBinding") => "that account may do everything with the secrets".into(),
        _ => format!(
            "the namespace {} may sync {}",
            text(&spec["syncNamespaces"][0]),
            text(&spec["paths"][0])
        ),
    }
}
