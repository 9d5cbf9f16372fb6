use flakesift_core::report::{Edit, ElementChange, ElementState, Heal, HealState, LocatorFinding, Locators};

use crate::{
    report::{meaning, word},
    v1,
};

impl From<Edit> for v1::Edit {
    fn from(Edit { file, diff }: Edit) -> Self {
        Self { file, diff }
    }
}

impl From<v1::Edit> for Edit {
    fn from(v1::Edit { file, diff }: v1::Edit) -> Self {
        Self { file, diff }
    }
}

impl From<Locators> for v1::Locators {
    fn from(Locators { unstable, findings, heal }: Locators) -> Self {
        let finding = |found: LocatorFinding| {
            let LocatorFinding { locator, failures, examined, agreeing, before, after, replacement, .. } = found;
            let change = |ElementChange { what, before, after }| v1::ElementChange { what, before, after };
            let (error, element, changes) =
                (word(found.error), word(found.element), found.changes.into_iter().map(change).collect());
            v1::LocatorFinding {
                locator,
                error,
                element,
                failures,
                examined,
                agreeing,
                before,
                after,
                changes,
                replacement,
            }
        };
        let heal = heal.map(|Heal { state, message, passed, failed, edits }| v1::Heal {
            state: word(state),
            message,
            passed,
            failed,
            edits: edits.into_iter().map(Into::into).collect(),
        });
        Self { unstable, findings: findings.into_iter().map(finding).collect(), heal }
    }
}

impl From<v1::Locators> for Locators {
    fn from(v1::Locators { unstable, findings, heal }: v1::Locators) -> Self {
        let finding = |found: v1::LocatorFinding| {
            let v1::LocatorFinding { locator, failures, examined, agreeing, before, after, replacement, .. } = found;
            let change = |v1::ElementChange { what, before, after }| ElementChange { what, before, after };
            let (error, element) = (meaning(found.error)?, meaning(found.element).unwrap_or(ElementState::Unknown));
            let changes = found.changes.into_iter().map(change).collect();
            Some(LocatorFinding {
                locator,
                error,
                element,
                failures,
                examined,
                agreeing,
                before,
                after,
                changes,
                replacement,
            })
        };
        let heal = heal.map(|v1::Heal { state, message, passed, failed, edits }| Heal {
            state: meaning(state).unwrap_or(HealState::Unfinished),
            message,
            passed,
            failed,
            edits: edits.into_iter().map(Into::into).collect(),
        });
        Self { unstable, findings: findings.into_iter().filter_map(finding).collect(), heal }
    }
}
