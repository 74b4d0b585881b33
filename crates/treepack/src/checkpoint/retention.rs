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

    /// Of `steps`, which are in order, the numbers of the newest and the best ones that the rules keep: at most
    /// `max_count` for each rule. The newest is always among them, and so is the newest healthy one.
    pub fn counted(&self, steps: &[Step], max_count: usize) -> HashSet<u64> {
        let newest = steps.iter().rev().take(self.last.unwrap_or(0).clamp(1, max_count)).map(Step::number);
        let best =
            |(count, best): &(usize, Best)| best.rank(steps.iter()).into_iter().take(max_count.min(*count));
        let healthy = steps.iter().rfind(|step| step.is_healthy()).map(Step::number);
        newest.chain(healthy).chain(self.best.iter().flat_map(best)).collect()
    }

    /// The numbers of those that no rule keeps, in order.
    pub fn expired(&self, steps: &[Step]) -> Vec<u64> {
        let counted = self.counted(steps, usize::MAX);
        let is_kept = |step: &Step| {
            // One from before a rule was made cannot be judged by it.
            let predates = |(_, best): &(usize, Best)| {
                !step.metrics().contains_key(&best.metric)
                    && !step.manifest.missing_metrics.contains(&best.metric)
            };
            self.keeps_all()
                || self.best.iter().any(predates)
                || counted.contains(&step.number())
                || self.every.is_some_and(|every| step.number().is_multiple_of(every))
        };
        steps.iter().filter(|step| !is_kept(step)).map(Step::number).collect()
    }
}
