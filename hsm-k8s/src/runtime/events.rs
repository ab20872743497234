//! Kubernetes events.

use kube::{
    Client, Resource,
    runtime::events::{Event, EventType, Recorder},
};

use crate::{FIELD_MANAGER, runtime::error::describe};

/// The API server refuses a longer note.
const NOTE_BYTES: usize = 1024;

/// Something that has happened to a resource. It never holds a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Notice {
    pub(crate) type_: EventType,
    pub(crate) reason: &'static str,
    pub(crate) note: String,
}

impl Notice {
    pub(crate) fn normal(reason: &'static str, note: impl Into<String>) -> Self {
        Self { type_: EventType::Normal, reason, note: note.into() }
    }

    pub(crate) fn warning(reason: &'static str, note: impl Into<String>) -> Self {
        Self { type_: EventType::Warning, reason, note: note.into() }
    }

    /// The status says the same, so a failure is only logged.
    pub(crate) async fn publish(self, client: &Client, about: &impl Resource<DynamicType = ()>) {
        let note = Some(self.note[..self.note.floor_char_boundary(NOTE_BYTES)].into());
        let event = Event {
            type_: self.type_,
            reason: self.reason.into(),
            note,
            action: "Reconcile".into(),
            secondary: None,
        };
        // A recorder that is kept would fold this into an earlier event with another note.
        let recorder = Recorder::new(client.clone(), FIELD_MANAGER.into());
        if let Err(error) = recorder.publish(&event, &about.object_ref(&())).await {
            tracing::debug!(error = describe(&error), "an event was not recorded");
        }
    }
}
