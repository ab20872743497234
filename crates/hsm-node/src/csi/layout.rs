//! From a volume's attributes and its secrets to its files. It does no I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use hsm_core::{SecretPath, SecretValue, is_secret_key, limits};

/// Attributes that the kubelet adds. A pod's author can forge some, so none is trusted.
const KUBELETS: &str = "csi.storage.k8s.io/";
const MOST_PATHS: usize = 16;
const MOST_BYTES: usize = 4 << 20;

/// Values, by key or by file name.
pub(super) type Values = BTreeMap<String, SecretValue>;

pub(super) struct Layout {
    pub(super) paths: Vec<SecretPath>,
    /// With none, each key becomes a file.
    choices: Vec<Choice>,
    pub(super) mode: u32,
}

struct Choice {
    path: Option<SecretPath>,
    key: String,
    file: String,
}

fn entries(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|it| !it.is_empty())
}

fn check_names<'a>(names: impl Iterator<Item = &'a str>) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    for name in names {
        if !is_secret_key(name) {
            return Err(format!(
                "{name:?} can't name a file; use letters, digits, '-', '_' and '.', and no '..' in front"
            ));
        }
        if !seen.insert(name) {
            return Err(format!("two files would be named {name}; give `keys` as PATH:KEY=FILE"));
        }
    }
    Ok(())
}

impl Choice {
    fn parse(entry: &str, paths: &[SecretPath]) -> Result<Self, String> {
        let (source, file) = entry.split_once('=').map_or((entry, None), |(a, b)| (a, Some(b)));
        let (path, key) = source.split_once(':').map_or((None, source), |(a, b)| (Some(a), b));
        let known = |path| {
            let found = paths.iter().find(|it| it.as_str() == path).cloned();
            found.ok_or_else(|| format!("`keys` names {path:?}; add it to `paths`"))
        };
        Ok(Self {
            path: path.map(known).transpose()?,
            key: key.into(),
            file: file.unwrap_or(key).into(),
        })
    }
}

impl Layout {
    pub(super) fn parse(attributes: &HashMap<String, String>) -> Result<Self, String> {
        let is_known =
            |it: &str| it.starts_with(KUBELETS) || ["paths", "keys", "mode"].contains(&it);
        if let Some(name) = attributes.keys().filter(|it| !is_known(it)).min() {
            return Err(format!(
                "the attribute {name:?} is unknown; there are paths, keys and mode"
            ));
        }
        let list = |name| entries(attributes.get(name).map_or("", String::as_str));
        let paths = list("paths")
            .map(|it| SecretPath::from_stored(it).map_err(|error| format!("in `paths`: {error}")));
        let paths = Vec::from_iter(paths.collect::<Result<BTreeSet<_>, _>>()?);
        if !(1..=MOST_PATHS).contains(&paths.len()) {
            return Err(format!("name 1 to {MOST_PATHS} secrets in the attribute `paths`"));
        }
        let choices: Vec<_> =
            list("keys").map(|it| Choice::parse(it, &paths)).collect::<Result<_, _>>()?;
        if choices.is_empty() && attributes.contains_key("keys") {
            return Err("`keys` is empty; leave it out to get every key".into());
        }
        check_names(choices.iter().map(|it| &*it.file))?;
        let mode = attributes.get("mode").map_or(Some(0o440), |it| u32::from_str_radix(it, 8).ok());
        let mode = mode.filter(|mode| mode & !0o770 == 0 && mode & 0o400 != 0).ok_or(
            "`mode` must be octal, like 0440, and let the owner read and the world do nothing",
        )?;
        Ok(Self { paths, choices, mode })
    }

    /// The secrets are in the order of the paths.
    pub(super) fn files(&self, secrets: &[Values]) -> Result<Values, String> {
        let mut files = Vec::new();
        if self.choices.is_empty() {
            files.extend(secrets.iter().flatten());
        }
        for Choice { path, key, file } in &self.choices {
            let sources = self.paths.iter().zip(secrets);
            let sources = sources.filter(|(it, _)| path.as_ref().is_none_or(|path| path == *it));
            match Vec::from_iter(sources.filter_map(|(_, secret)| secret.get(key)))[..] {
                [value] => files.push((file, value)),
                [] => {
                    return Err(format!("the key {key:?} is missing; store it, or change `keys`"));
                }
                _ => return Err(format!("several secrets have {key:?}; write it as PATH:KEY")),
            }
        }
        check_names(files.iter().map(|(name, _)| name.as_str()))?;
        let bytes: usize = files.iter().map(|(_, value)| value.expose().len()).sum();
        if bytes > MOST_BYTES || files.len() > limits::KEYS {
            return Err(format!("a volume holds {} files and 4 MiB; split it", limits::KEYS));
        }
        Ok(files.into_iter().map(|(name, value)| (name.clone(), value.clone())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(attributes: &[(&str, &str)]) -> Result<Vec<String>, String> {
        let attributes = [("paths", "a, b")].iter().chain(attributes);
        let layout = Layout::parse(&attributes.map(|&(a, b)| (a.into(), b.into())).collect())?;
        let secret = |pairs: [(&str, &str); 2]| {
            Values::from(pairs.map(|(key, value)| (key.into(), value.as_bytes().to_vec().into())))
        };
        let files =
            layout.files(&[secret([("k", "1"), ("x", "2")]), secret([("k", "3"), ("y", "4")])])?;
        Ok(files
            .iter()
            .map(|(name, it)| format!("{name}={}", it.expose().escape_ascii()))
            .collect())
    }

    #[test]
    fn keys_are_chosen_and_renamed() {
        assert_eq!(files(&[("keys", "x,b:k=.z\ny=w")]).unwrap(), [".z=3", "w=4", "x=2"]);
    }

    #[test]
    fn a_refusal_names_its_cause() {
        for (name, value, cause) in [
            ("mode", "0440", "two files would be named k"),
            ("path", "a", "unknown"),
            ("paths", "", "1 to 16"),
            ("paths", "../a", "in `paths`"),
            ("keys", "", "empty"),
            ("keys", "k", "several"),
            ("keys", "a:y", "missing"),
            ("keys", "c:k", "add it"),
            ("keys", "x=y,y", "two files"),
            ("keys", "x=../x", "can't name"),
            ("keys", "x=/x", "can't name"),
            ("keys", "x=..data", "can't name"),
            ("keys", "x=", "can't name"),
            ("mode", "0444", "octal"),
            ("mode", "4440", "octal"),
        ] {
            let refusal = files(&[(name, value)]).unwrap_err();
            assert!(refusal.contains(cause), "{name}={value}: {refusal}");
        }
    }
}
