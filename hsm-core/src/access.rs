//! Who a caller is, and what it may do. The API asks; a [`Gate`] answers.

use std::{collections::BTreeSet, fmt, str::FromStr, sync::Arc};

use async_trait::async_trait;

use crate::{InvalidPath, SecretPath};

/// The audience of the token with which a pod gets secrets as files.
pub const VOLUME_AUDIENCE: &str = "hsm.j5t.io";

/// Knows callers by their credentials.
#[async_trait]
pub trait Gate: Send + Sync {
    /// The caller that a credential proves, with its rights; `None` if it proves nobody.
    async fn admit(&self, credential: &str) -> Result<Option<Arc<Caller>>, GateError>;

    /// The same for a pod's token of the audience [`VOLUME_AUDIENCE`], which [`Gate::admit`] must
    /// refuse. The caller may at most read. By default no pod is known.
    async fn admit_pod(&self, _credential: &str) -> Result<Option<Arc<Caller>>, GateError> {
        Ok(None)
    }
}

/// A [`Gate`] can't tell, for the reason given. Nobody is let in on that.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the caller can't be checked: {0}")]
pub struct GateError(pub String);

/// Someone who has proven who they are. At first they may do nothing.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    name: String,
    grants: BTreeSet<(Verb, PathPattern)>,
}

/// Something that a caller may do. No verb implies another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Verb {
    /// Read a path's values, metadata and history.
    Read,
    /// See a path in lists and watches.
    List,
    /// Create or change a path.
    Write,
    /// Delete a path.
    Delete,
    /// Change the set and the PIN, and migrate. It is granted for all paths or for none.
    Administer,
    /// See the machines that ask to enrol, and approve them. It is for all paths or for none.
    Approve,
}

/// Paths, by whole segments: `*` stands for any one, and a final `**` for one or more.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathPattern(String);

impl Verb {
    /// Every verb.
    pub const ALL: &[Self] =
        &[Self::Read, Self::List, Self::Write, Self::Delete, Self::Administer, Self::Approve];
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Caller {
    /// A caller with this name, as the audit log shows it.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), grants: BTreeSet::new() }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Adds a right.
    pub fn grant(&mut self, verb: Verb, paths: PathPattern) {
        self.grants.insert((verb, paths));
    }

    /// Whether it may do this to this path.
    pub fn may(&self, verb: Verb, path: &SecretPath) -> bool {
        self.grants().any(|(granted, paths)| granted == verb && paths.matches(path))
    }

    /// Whether it may do this to any path at all.
    pub fn may_ever(&self, verb: Verb) -> bool {
        self.grants().any(|(granted, _)| granted == verb)
    }

    /// All its rights.
    pub fn grants(&self) -> impl Iterator<Item = (Verb, &PathPattern)> {
        self.grants.iter().map(|(verb, paths)| (*verb, paths))
    }
}

impl PathPattern {
    /// Every path.
    pub fn all() -> Self {
        Self("**".into())
    }

    /// Whether the path is one of these.
    pub fn matches(&self, path: &SecretPath) -> bool {
        let mut segments = path.as_str().split('/');
        for wanted in self.0.split('/') {
            match segments.next() {
                Some(_) if wanted == "**" => return true,
                Some(segment) if wanted == "*" || wanted == segment => {}
                _ => return false,
            }
        }
        segments.next().is_none()
    }
}

impl FromStr for PathPattern {
    type Err = InvalidPath;

    fn from_str(text: &str) -> Result<Self, InvalidPath> {
        let fixed = text.strip_suffix("/**").unwrap_or(text);
        for segment in fixed.split('/').filter(|segment| *segment != "*" && text != "**") {
            SecretPath::from_stored(segment)?;
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_whole_segments() {
        let paths = ["team", "team-b", "team/db", "team/db/old", "team-b/db", "Team/db"];
        for (pattern, matched) in [
            ("team", &["team"][..]),
            ("team/*", &["team/db"]),
            ("team/**", &["team/db", "team/db/old"]),
            ("*/db", &["team/db", "team-b/db", "Team/db"]),
            ("*", &["team", "team-b"]),
            ("**", &paths),
        ] {
            let pattern: PathPattern = pattern.parse().unwrap();
            let found: Vec<_> =
                paths.into_iter().filter(|path| pattern.matches(&path.parse().unwrap())).collect();
            assert_eq!(found, matched, "{pattern}");
        }
        for pattern in ["", "team*", "**/db", "team/", "/team", "a/**/b", "../a"] {
            assert!(pattern.parse::<PathPattern>().is_err(), "{pattern}");
        }
    }
}
