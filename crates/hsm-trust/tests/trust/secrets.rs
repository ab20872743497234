//! An installation's Secrets, with a clock of their own.

use std::time::{Duration, SystemTime};

use hsm_trust::{
    Identity, Role,
    rotation::{self, Data, Leaf, Plan, Policy},
};

use crate::link::Link;

pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const DAY: Duration = Duration::from_secs(24 * 3600);
pub(crate) const WEBHOOK: &str = "webhook.hsm.svc";

#[derive(Clone)]
pub(crate) struct Secrets {
    pub(crate) policy: Policy,
    pub(crate) now: SystemTime,
    pub(crate) authority: Option<Data>,
    /// The operator's, an agent's and the webhook's.
    pub(crate) leaves: [Option<Data>; 3],
    pub(crate) names: Vec<String>,
    pub(crate) published: Option<String>,
}

pub(crate) fn text<'a>(data: &'a Option<Data>, name: &str) -> &'a str {
    str::from_utf8(&data.as_ref().unwrap()[name]).unwrap()
}

pub(crate) fn put(data: &mut Option<Data>, name: &str, value: &str) {
    data.get_or_insert_default().insert(name.into(), value.as_bytes().to_vec().into());
}

pub(crate) fn identity(data: &Option<Data>) -> Identity {
    Identity::from_pem(text(data, "tls.crt"), text(data, "tls.key"), text(data, "ca.crt"))
}

pub(crate) fn is_idle(plan: &Plan) -> bool {
    plan.authority.is_none() && plan.leaves.iter().all(Option::is_none)
}

impl Secrets {
    pub(crate) fn none() -> Self {
        Self {
            policy: Policy::default(),
            now: SystemTime::now(),
            authority: None,
            leaves: Default::default(),
            names: vec![WEBHOOK.into()],
            published: Some(String::new()),
        }
    }

    pub(crate) fn installed() -> Self {
        let mut secrets = Self::none();
        secrets.apply();
        secrets
    }

    pub(crate) fn plan(&self) -> Plan {
        let wanted =
            [Leaf::of(Role::Operator), Leaf::of(Role::Agent), Leaf::server(self.names.clone())];
        let leaves: Vec<_> =
            wanted.into_iter().zip(self.leaves.iter().map(Option::as_ref)).collect();
        let published = self.published.as_ref().map(String::as_bytes);
        rotation::plan(&self.policy, self.now, self.authority.as_ref(), &leaves, published).unwrap()
    }

    pub(crate) fn apply(&mut self) -> Plan {
        let plan = self.plan();
        self.authority = plan.authority.clone().or(self.authority.take());
        for (leaf, write) in self.leaves.iter_mut().zip(&plan.leaves) {
            *leaf = write.clone().or(leaf.take());
        }
        self.published = self.published.as_ref().map(|_| plan.bundle.clone());
        plan
    }

    pub(crate) fn certificates(&self) -> [String; 3] {
        self.leaves.each_ref().map(|leaf| text(leaf, "tls.crt").into())
    }

    /// Whether this operator gets through to that agent.
    pub(crate) fn reaches(&self, other: &Self) -> bool {
        let client = identity(&self.leaves[0]).client_config().unwrap();
        let server = identity(&other.leaves[1]).server_config().unwrap();
        Link::at(self.now.max(other.now), client, server, Role::Agent.name()).is_ok()
    }

    /// Looks whenever asked to until no rotation is under way, and checks each write against a
    /// holder that has yet to see it.
    pub(crate) fn finish_rotation(&mut self) {
        for _ in 0..20 {
            let before = self.clone();
            let plan = self.apply();
            assert!(self.reaches(self) && self.reaches(&before) && before.reaches(self));
            if !plan.rotating {
                return;
            }
            self.now = plan.next_look;
        }
        panic!("the rotation does not end");
    }
}
