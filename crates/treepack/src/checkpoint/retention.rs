//! Which steps are best, and which are kept.

use std::collections::HashSet;

use super::step::Step;

/// Which steps are the best: those with the lowest, or the highest, value of a metric.
///
/// A step whose value is NaN is never among them. Of two with the same value, the later is the better.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Best {
    pub(super) metric: String,
    is_highest: bool,
}

impl Best {
    /// As for a loss.
    pub fn lowest(metric: impl Into<String>) -> Self {
        Self { metric: metric.into(), is_highest: false }
    }

    /// As for an accuracy.
    pub fn highest(metric: impl Into<String>) -> Self {
        Self { metric: metric.into(), is_highest: true }
    }

    /// The numbers of those that have a value, best first.
    pub(super) fn rank<'a>(&self, steps: impl Iterator<Item = &'a Step>) -> Vec<u64> {
        let sign = if self.is_highest { 1.0 } else { -1.0 };
        // Adding zero makes the two zeros one.
        let score = |step: &Step| Some((sign * step.metrics().get(&self.metric)? + 0.0, step.number()));
        let mut scores: Vec<_> = steps.filter_map(score).filter(|(score, _)| !score.is_nan()).collect();
        scores.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
        scores.into_iter().map(|(_, number)| number).collect()
    }
}

/// A step stays if any rule keeps it, or if there is no rule.
#[derive(Clone, Debug, Default)]
pub(super) struct Retention {
    pub last: Option<usize>,
    pub best: Vec<(usize, Best)>,
    pub every: Option<u64>,
}

impl Retention {
    pub fn keeps_all(&self) -> bool {
        self.last.is_none() && self.best.is_empty() && self.every.is_none()
    }

    /// Of `steps`, which are in order, the numbers of those that no rule keeps. The newest is never among them.
    pub fn expired(&self, steps: &[Step]) -> Vec<u64> {
        let best =
            self.best.iter().flat_map(|(count, best)| best.rank(steps.iter()).into_iter().take(*count));
        let best: HashSet<_> = best.collect();
        let is_kept = |step: &Step| {
            // One from before a rule was made cannot be judged by it.
            let is_unranked = self.best.iter().any(|(_, best)| !step.metrics().contains_key(&best.metric));
            is_unranked
                || best.contains(&step.number())
                || self.every.is_some_and(|every| step.number().is_multiple_of(every))
        };
        let older = &steps[..steps.len().saturating_sub(self.last.unwrap_or(0).max(1))];
        older.iter().filter(|step| !is_kept(step)).map(Step::number).collect()
    }
}
