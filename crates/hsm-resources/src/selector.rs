//! Choosing namespaces by their labels.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A label selector, as elsewhere in Kubernetes. All of its parts must match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct NamespaceSelector {
    /// Labels that must have these values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Further conditions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<LabelRule>,
}

/// A condition on one label.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct LabelRule {
    /// The label.
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    #[schemars(pattern("^(In|NotIn|Exists|DoesNotExist)$"))]
    pub operator: String,
    /// For In and NotIn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

impl NamespaceSelector {
    /// Whether a namespace with these labels is chosen. A rule that is malformed matches nothing.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let holds = |rule: &LabelRule| {
            let value = labels.get(&rule.key);
            let is_listed = value.is_some_and(|value| rule.values.contains(value));
            match (rule.operator.as_str(), rule.values.is_empty()) {
                ("In", false) => is_listed,
                ("NotIn", false) => !is_listed,
                ("Exists", true) => value.is_some(),
                ("DoesNotExist", true) => value.is_none(),
                _ => false,
            }
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(holds)
    }
}
