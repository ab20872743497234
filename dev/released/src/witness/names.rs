//! rustdoc names a type by where it is defined, which is often a private module. This finds a public path.

use std::collections::HashMap;

use rustdoc_types::{Crate, Id, ItemEnum};

/// Where other crates define what our signatures name, and where that can be named. The first that fits counts.
const FOREIGN: &[(&str, &str)] = &[
    ("alloc::collections", "std::collections"),
    ("axum", "axum"),
    ("bytes", "axum::body"),
    ("clap_builder", "clap"),
    ("core::future", "std::future"),
    ("core::iter", "std::iter"),
    ("core::net", "std::net"),
    ("core::num", "std::num"),
    ("core::ops", "std::ops"),
    ("core::str", "std::str"),
    ("futures_core", "futures::stream"),
    ("http::", "axum::http"),
    ("jiff", "jiff"),
    ("k8s_openapi::_resource", "k8s_openapi"),
    ("k8s_openapi::v1_33::api::core", "k8s_openapi::api::core::v1"),
    (
        "k8s_openapi::v1_33::apiext",
        "k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1",
    ),
    ("k8s_openapi::v1_33::apimach", "k8s_openapi::apimachinery::pkg::apis::meta::v1"),
    ("kube_client", "kube"),
    ("kube_core::object", "kube::core::object"),
    ("kube_core", "kube::core"),
    ("rustls::client", "rustls"),
    ("rustls::server", "rustls"),
    ("rustls_pki_types", "rustls::pki_types"),
    ("schemars", "schemars"),
    ("serde_core", "serde"),
    ("std::ffi", "std::ffi"),
    ("std::io", "std::io"),
    ("tokio::net", "tokio::net"),
    ("tokio::time", "tokio::time"),
    ("tokio_util", "tokio_util::sync"),
    ("tonic::status", "tonic"),
    ("tonic::transport", "tonic::transport"),
];

/// Traits that no program can rely on, or that only the compiler may name.
const UNNAMEABLE: [&str; 7] = [
    "Drop",
    "Freeze",
    "RefUnwindSafe",
    "StructuralPartialEq",
    "TrivialClone",
    "UnsafeUnpin",
    "UnwindSafe",
];

pub(super) struct Names {
    ours: HashMap<Vec<String>, String>,
}

impl Names {
    pub(super) fn of(libraries: &[Crate]) -> Self {
        let mut ours = HashMap::new();
        for library in libraries {
            for (path, id) in public_items(library) {
                if let Some(summary) = library.paths.get(&id).filter(|it| it.crate_id == 0) {
                    ours.entry(summary.path.clone()).or_insert(path);
                }
            }
        }
        Self { ours }
    }

    /// `None` for what no program can name.
    pub(super) fn public_path(&self, defined_at: &[String]) -> Option<String> {
        if defined_at[0].starts_with("hsm_") {
            return self.ours.get(defined_at).cloned();
        }
        let (name, module) = defined_at.split_last()?;
        if UNNAMEABLE.contains(&name.as_str()) {
            return None;
        }
        let module = module.join("::");
        let moved = FOREIGN.iter().find(|(private, _)| module.starts_with(private));
        let module = moved.map_or(module.as_str(), |(_, public)| public);
        Some(match module.split_once("::") {
            Some(("core" | "alloc", rest)) => format!("std::{rest}::{name}"),
            _ => format!("{module}::{name}"),
        })
    }
}

/// Each path at which a library offers an item, re-exports included.
pub(super) fn public_items(library: &Crate) -> Vec<(String, Id)> {
    let root = &library.index[&library.root];
    let mut found = Vec::new();
    collect(library, root.name.as_deref().unwrap_or_default(), &library.root, &mut found);
    found.sort();
    found
}

fn collect(library: &Crate, prefix: &str, module: &Id, found: &mut Vec<(String, Id)>) {
    let Some(ItemEnum::Module(module)) = library.index.get(module).map(|it| &it.inner) else {
        return;
    };
    for item in module.items.iter().map(|id| &library.index[id]) {
        let (name, id) = match &item.inner {
            ItemEnum::Use(import) if import.is_glob => {
                import.id.iter().for_each(|id| collect(library, prefix, id, found));
                continue;
            }
            ItemEnum::Use(import) => (Some(&import.name), import.id),
            _ => (item.name.as_ref(), Some(item.id)),
        };
        let (Some(name), Some(id)) = (name, id) else { continue };
        let path = format!("{prefix}::{name}");
        collect(library, &path, &id, found);
        found.push((path, id));
    }
}
