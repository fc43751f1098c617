//! How close suggestions come to the hidden text.

use std::fmt;

use serde::Serialize;

use super::Trial;

/// A mean from 0 to 1, or a difference of two.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    /// The mean over all masks.
    pub mean: f64,
    /// Its standard error, which takes two masks to estimate.
    pub standard_error: Option<f64>,
}

/// One measure, for both layouts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Comparison {
    /// The anchored layout's score.
    pub anchored: Estimate,
    /// The classic layout's.
    pub classic: Estimate,
    /// The anchored score minus the classic one, paired by mask.
    pub difference: Estimate,
}

/// The outcome of a run. It displays as a table.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The share of suggestions that equal the hidden text, white space at the end aside.
    pub exact_match: Comparison,
    /// 1 minus the Levenshtein distance divided by the longer text's length, in characters.
    pub edit_similarity: Comparison,
    /// Every mask, with both suggestions.
    pub trials: Vec<Trial>,
}

impl Report {
    pub(super) fn of(trials: Vec<Trial>) -> Self {
        let exact_match = Comparison::of(&trials, |hidden, suggested| f64::from(hidden == suggested));
        Self { exact_match, edit_similarity: Comparison::of(&trials, strsim::normalized_levenshtein), trials }
    }
}

impl Comparison {
    fn of(trials: &[Trial], measure: fn(&str, &str) -> f64) -> Self {
        let score = |trial: &Trial, suggested: &str| measure(trial.hidden.trim_end(), suggested.trim_end());
        let scores = || trials.iter().map(|trial| (score(trial, &trial.anchored), score(trial, &trial.classic)));
        Self {
            anchored: Estimate::of(scores().map(|(anchored, _)| anchored).collect()),
            classic: Estimate::of(scores().map(|(_, classic)| classic).collect()),
            difference: Estimate::of(scores().map(|(anchored, classic)| anchored - classic).collect()),
        }
    }
}

impl Estimate {
    fn of(values: Vec<f64>) -> Self {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Self { mean, standard_error: (count > 1.0).then(|| (squares / (count - 1.0) / count).sqrt()) }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let error = self.standard_error.map(|error| format!(" ± {:.1}", 100.0 * error)).unwrap_or_default();
        formatter.pad(&format!("{:.1}{error}", 100.0 * self.mean))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(formatter, "{:<16}{:>14}{:>14}{:>14}", "", "anchored", "classic", "difference")?;
        for (name, row) in [("exact match", self.exact_match), ("edit similarity", self.edit_similarity)] {
            writeln!(formatter, "{name:<16}{:>14}{:>14}{:>14}", row.anchored, row.classic, row.difference)?;
        }
        writeln!(formatter, "Percent ± one standard error, over {} masked lines.", self.trials.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_are_paired_means_with_their_errors() {
        let trial = |hidden: &str, anchored: &str, classic: &str| Trial {
            path: String::new(),
            line: 1,
            hidden: hidden.to_owned(),
            anchored: anchored.to_owned(),
            classic: classic.to_owned(),
        };
        let report = Report::of(vec![trial("abcd", "abcd ", "abxd"), trial("é = 1", "", "")]);
        let estimate = |mean, error| Estimate { mean, standard_error: Some(error) };
        let Comparison { anchored, classic, difference } = report.exact_match;
        assert_eq!([anchored, classic, difference], [estimate(0.5, 0.5), estimate(0.0, 0.0), estimate(0.5, 0.5)]);
        let Comparison { classic, difference, .. } = report.edit_similarity;
        assert_eq!([classic, difference], [estimate(0.375, 0.375), estimate(0.125, 0.125)]);
    }
}
