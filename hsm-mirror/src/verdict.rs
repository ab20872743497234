//! What the answers of the members prove about one record.

use hsm_core::{DeviceId, Group, Stamp};

/// What one member says about one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Vote {
    /// It holds this copy.
    Holds(Stamp),
    /// It proves that it holds none.
    Lacks,
    /// Clones that have its id disagree, and this is the newest copy among them.
    Split(Stamp),
    /// It has not answered, but held this copy earlier.
    Held(Stamp),
    /// It has not answered, or can't read the record.
    Unknown,
}

/// What the votes prove.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// This copy, or the absence of any, is current, and no later quorum will see an older one.
    Settled(Option<Stamp>),
    /// This copy is the newest in sight, but must be written again before anyone may see it.
    Unsettled(Stamp),
    /// Too few members have answered. This is the newest copy among those that have.
    Undecided(Option<Stamp>),
}

impl Vote {
    pub(crate) fn answer(self) -> Option<Option<Stamp>> {
        match self {
            Self::Holds(stamp) | Self::Split(stamp) => Some(Some(stamp)),
            Self::Lacks => Some(None),
            Self::Held(_) | Self::Unknown => None,
        }
    }
}

/// Decides a record from the votes of each group whose quorum is needed.
///
/// The newest copy in any read quorum is at least as new as every acknowledged write. So the
/// quorum with the oldest copies is taken, which looks past a write that is still on its way.
pub fn decide<'a>(
    groups: impl IntoIterator<Item = &'a Group>,
    vote: impl Fn(DeviceId) -> Vote,
) -> Verdict {
    let polls: Vec<(&Group, Vec<Vote>)> = groups
        .into_iter()
        .map(|group| (group, group.members.iter().map(|id| vote(*id)).collect()))
        .collect();
    let all_votes = || polls.iter().flat_map(|(_, votes)| votes);
    let newest = all_votes().filter_map(|vote| vote.answer()).max().flatten();

    let mut candidate = None;
    for (group, votes) in &polls {
        let mut answers: Vec<_> = votes.iter().filter_map(|vote| vote.answer()).collect();
        answers.sort_unstable();
        let Some(&answer) = answers.get(group.read_quorum() - 1) else {
            return Verdict::Undecided(newest);
        };
        candidate = candidate.max(answer);
    }
    let (Some(candidate), Some(newest)) = (candidate, newest) else {
        return Verdict::Settled(None);
    };

    // A member that lacks the record may have purged a later tombstone. Then only votes count,
    // for the memory of who held the copy may be from before that delete.
    let memory_counts = all_votes().all(|vote| !matches!(vote, Vote::Lacks | Vote::Split(_)));
    let holds = |vote: &&Vote| {
        **vote == Vote::Holds(candidate) || memory_counts && **vote == Vote::Held(candidate)
    };
    if polls.iter().all(|(group, votes)| votes.iter().filter(holds).count() >= group.write_quorum())
    {
        Verdict::Settled(Some(candidate))
    } else {
        Verdict::Unsettled(newest)
    }
}

#[cfg(test)]
mod tests {
    use hsm_core::{Epoch, Policy};
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::{Verdict::*, Vote::*, *};

    fn stamp(counter: u64) -> Stamp {
        Stamp { epoch: Epoch::default(), counter }
    }

    fn group(members: std::ops::Range<usize>, policy: Policy) -> Group {
        Group { members: members.map(|n| DeviceId::from_bytes([n as u8; 16])).collect(), policy }
    }

    fn among(groups: &[Group], votes: &[Vote]) -> Verdict {
        decide(groups, |id| votes[usize::from(id.as_bytes()[0])])
    }

    fn majority(votes: &[Vote]) -> Verdict {
        among(&[group(0..votes.len(), Policy::Majority)], votes)
    }

    #[test]
    fn three_members() {
        let (old, new) = (stamp(1), stamp(2));
        for (votes, verdict) in [
            ([Holds(new), Holds(new), Unknown], Settled(Some(new))),
            ([Holds(new), Holds(old), Holds(old)], Settled(Some(old))),
            ([Holds(new), Holds(old), Unknown], Unsettled(new)),
            ([Holds(new), Holds(old), Held(new)], Settled(Some(new))),
            ([Holds(old), Lacks, Held(old)], Unsettled(old)),
            ([Holds(new), Lacks, Lacks], Settled(None)),
            ([Lacks, Unknown, Unknown], Undecided(None)),
            ([Holds(old), Held(old), Held(new)], Undecided(Some(old))),
        ] {
            assert_eq!(majority(&votes), verdict, "{votes:?}");
        }
    }

    #[test]
    fn under_any_only_all_members_prove_an_absence() {
        let any = [group(0..3, Policy::Any)];
        assert_eq!(among(&any, &[Lacks, Lacks, Unknown]), Undecided(None));
        assert_eq!(among(&any, &[Lacks, Lacks, Holds(stamp(1))]), Settled(Some(stamp(1))));
    }

    #[test]
    fn while_members_change_both_groups_must_agree() {
        let growing = [group(0..2, Policy::Majority), group(0..1, Policy::Majority)];
        assert_eq!(among(&growing, &[Holds(stamp(1)), Lacks]), Unsettled(stamp(1)));
        assert_eq!(among(&growing, &[Unknown, Lacks]), Undecided(None));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::with_cases(5000)
        })]

        #[test]
        fn no_verdict_is_older_than_what_a_majority_holds(
            members in vec((prop::option::of(0..4u64), any::<bool>()), 1..8),
        ) {
            let mut held: Vec<_> = members.iter().map(|(held, _)| held.map(stamp)).collect();
            let votes = held.iter().zip(&members).map(|(held, (_, answers))| match answers {
                true => held.map_or(Lacks, Holds),
                false => held.map_or(Unknown, Held),
            });
            let verdict = majority(&votes.collect::<Vec<_>>());
            held.sort();
            let acknowledged = held[(held.len() - 1) / 2];
            match verdict {
                Settled(stamp) => prop_assert_eq!(stamp, acknowledged),
                Unsettled(stamp) => prop_assert!(Some(stamp) >= acknowledged),
                _ => prop_assert!(members.iter().filter(|m| !m.1).count() > members.len() / 2),
            }
        }
    }
}
