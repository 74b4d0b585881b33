//! Lists of numbers as short text. The index's are long, and mostly rise in even steps.

use std::fmt::Write;
use std::ops::Range;

/// `A+S*N` stands for N numbers that start at A and rise by S. Items are parted by spaces.
pub(super) fn encode(numbers: &[usize]) -> String {
    let (mut text, mut rest) = (String::new(), numbers);
    while let Some(&first) = rest.first() {
        let step = rest.get(1).and_then(|next| next.checked_sub(first));
        let count = 1 + rest
            .windows(2)
            .take_while(|pair| step.is_some() && pair[1].checked_sub(pair[0]) == step)
            .count();
        let separator = if text.is_empty() { "" } else { " " };
        let _ = match step.filter(|_| count > 2) {
            Some(step) => write!(text, "{separator}{first}+{step}*{count}"),
            None => write!(text, "{separator}{first}"),
        };
        rest = &rest[if count > 2 { count } else { 1 }..];
    }
    text
}

/// It stays in runs, so it takes memory by the length of its text.
pub(super) struct Table {
    runs: Vec<Run>,
    len: usize,
}

struct Run {
    position: usize,
    first: usize,
    step: usize,
}

impl Table {
    pub fn parse(text: &str) -> Option<Self> {
        let mut table = Self { runs: Vec::new(), len: 0 };
        for item in text.split_ascii_whitespace() {
            let (first, rest) = item.split_once('+').unwrap_or((item, "0*1"));
            let (step, count) = rest.split_once('*')?;
            let [first, step, count] = [first, step, count].map(|number| number.parse::<usize>().ok());
            let (first, step, count) = (first?, step?, count?);
            first.checked_add(step.checked_mul(count.checked_sub(1)?)?)?;
            table.runs.push(Run { position: table.len, first, step });
            table.len = table.len.checked_add(count)?;
        }
        Some(table)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// `None` past its end.
    pub fn get(&self, position: usize) -> Option<usize> {
        let run = self.runs[..self.runs.partition_point(|run| run.position <= position)].last()?;
        (position < self.len).then(|| run.first + run.step * (position - run.position))
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let ends = self.runs.iter().skip(1).map(|run| run.position).chain([self.len]);
        self.runs
            .iter()
            .zip(ends)
            .flat_map(|(run, end)| (0..end - run.position).map(|index| run.first + run.step * index))
    }

    /// As for a slice: the first position in `range` whose number is not `is_before`.
    pub fn partition_point(
        &self,
        Range { mut start, mut end }: Range<usize>,
        is_before: impl Fn(usize) -> bool,
    ) -> usize {
        while start < end {
            let middle = start.midpoint(end);
            if self.get(middle).is_some_and(&is_before) { start = middle + 1 } else { end = middle }
        }
        start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_short_list_comes_back() {
        for case in 0..4usize.pow(7) {
            let numbers = Vec::from_iter((0..case % 8).map(|place| case / 4usize.pow(place as u32) % 4));
            let table = Table::parse(&encode(&numbers)).unwrap();
            assert_eq!(Vec::from_iter(table.iter()), numbers);
            assert_eq!(Vec::from_iter((0..9).map_while(|position| table.get(position))), numbers);
        }
        assert_eq!(encode(&[7, 0, 128, 256, 384, 5, 5]), "7 0+128*4 5 5");
        assert!(
            ["1+1*0", "1+2", "x", "2+18446744073709551615*2"].iter().all(|text| Table::parse(text).is_none())
        );
    }
}
