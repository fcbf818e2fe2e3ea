//! Each report's form. A field has the name of its flag on the command line, so a form is a command line in other words.

use anyhow::Result;
use bitshard_analytics::{
    Findings, Question,
    question::{Actives, Count, Experiment, Frequency, Funnel, Lifecycle, Overlap, Retention, Stats, Top},
};
use bitshard_client::Client;
use futures_util::future::BoxFuture;

/// The answer to come, or why the words are no question.
type Asked<'a> = Result<BoxFuture<'a, Result<Findings>>, clap::Error>;

pub struct Report {
    /// In URLs and in the names of downloads.
    pub name: &'static str,
    pub title: &'static str,
    pub subcommand: &'static str,
    /// The question that it answers.
    pub purpose: &'static str,
    pub fields: &'static [Field],
    pub ask: for<'a> fn(&[String], &'a Client) -> Asked<'a>,
}

#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    pub label: &'static str,
    pub input: Input,
    pub example: &'static str,
    /// How many values it must have.
    pub least: usize,
    /// Whether it takes any number of values.
    pub is_list: bool,
    /// Whether its values stand on the command line without a flag.
    pub is_bare: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Input {
    Pattern,
    Expression,
    Glob,
    Numbers,
    Dictionary,
    Date,
    Period,
    /// A whole number from 1 up.
    Count,
    /// Numbers, with commas between them.
    Figures,
    Switch,
}

const fn flag(name: &'static str, label: &'static str, input: Input, example: &'static str) -> Field {
    Field { name, label, input, example, least: 0, is_list: false, is_bare: false }
}

const fn bare(least: usize, name: &'static str, label: &'static str, input: Input, example: &'static str) -> Field {
    Field { name, label, input, example, least, is_list: least > 1, is_bare: true }
}

const PATTERN: Field = bare(1, "pattern", "Daily keys", Input::Pattern, "active:%F");
const NUMBERS: Field = bare(1, "key", "Key of numbers", Input::Numbers, "spend");
const FROM: Field = flag("from", "From", Input::Date, "");
const TO: Field = flag("to", "To", Input::Date, "");
const PERIOD: Field = flag("period", "Period", Input::Period, "");
const FILTER: Field = flag("filter", "Only these users", Input::Expression, "everybody");
const BY: Field = flag("by", "Break down by", Input::Glob, "nothing");
const LIMIT: Field = flag("limit", "Largest groups", Input::Count, "all");

fn ask<'a, Q: Question + 'static>(words: &[String], client: &'a Client) -> Asked<'a> {
    Ok(Box::pin(Q::parse(words)?.ask(client)))
}

pub static REPORTS: [Report; 10] = [
    Report {
        name: "actives",
        title: "Actives",
        subcommand: "actives",
        purpose: "How many users were active each day, week and month?",
        fields: &[PATTERN, FROM, TO, FILTER, BY, LIMIT],
        ask: ask::<Actives>,
    },
    Report {
        name: "retention",
        title: "Retention",
        subcommand: "retention",
        purpose: "How many of each cohort came back?",
        fields: &[
            PATTERN,
            flag("cohort-pattern", "Cohorts from", Input::Pattern, "the same keys"),
            FROM,
            TO,
            PERIOD,
            FILTER,
            BY,
            LIMIT,
            flag("first-seen", "Only a user's first cohort", Input::Switch, ""),
        ],
        ask: ask::<Retention>,
    },
    Report {
        name: "funnel",
        title: "Funnel",
        subcommand: "funnel",
        purpose: "How many users took these steps, in this order?",
        fields: &[
            bare(2, "steps", "Step", Input::Pattern, "daily keys"),
            FROM,
            TO,
            flag("window-days", "Within days", Input::Count, "the range"),
            flag("distinct-days", "Each step on a later day", Input::Switch, ""),
            FILTER,
            BY,
            LIMIT,
        ],
        ask: ask::<Funnel>,
    },
    Report {
        name: "overlap",
        title: "Overlap",
        subcommand: "overlap",
        purpose: "How many users do these sets share?",
        fields: &[bare(2, "sets", "Set", Input::Expression, "a key or an expression"), FILTER, BY, LIMIT],
        ask: ask::<Overlap>,
    },
    Report {
        name: "lifecycle",
        title: "Lifecycle",
        subcommand: "lifecycle",
        purpose: "Who is new, returning, resurrected or dormant?",
        fields: &[PATTERN, FROM, TO, PERIOD, FILTER, BY, LIMIT],
        ask: ask::<Lifecycle>,
    },
    Report {
        name: "frequency",
        title: "Frequency",
        subcommand: "frequency",
        purpose: "On how many days was each user active?",
        fields: &[PATTERN, FROM, TO, FILTER, BY, LIMIT],
        ask: ask::<Frequency>,
    },
    Report {
        name: "experiment",
        title: "Experiment",
        subcommand: "experiment",
        purpose: "Did a variant convert better than the first one, the control?",
        fields: &[
            bare(2, "variants", "Variant", Input::Expression, "a key or an expression"),
            Field { least: 1, ..flag("conversion", "Converted", Input::Expression, "spend > 0") },
            flag("confidence", "Confidence", Input::Figures, "0.95"),
            flag("weights", "Planned split", Input::Figures, "equal"),
            FILTER,
            BY,
            LIMIT,
        ],
        ask: ask::<Experiment>,
    },
    Report {
        name: "stats",
        title: "Statistics",
        subcommand: "number stats",
        purpose: "What do the users' numbers add up to, and how are they spread?",
        fields: &[NUMBERS, flag("percentiles", "Percentiles", Input::Figures, "none"), FILTER, BY, LIMIT],
        ask: ask::<Stats>,
    },
    Report {
        name: "top",
        title: "Top users",
        subcommand: "number top",
        purpose: "Who has the greatest numbers?",
        fields: &[
            NUMBERS,
            bare(0, "count", "How many", Input::Count, "10"),
            flag("dictionary", "Names from", Input::Dictionary, "no dictionary"),
            flag("ascending", "The least instead", Input::Switch, ""),
            FILTER,
        ],
        ask: ask::<Top>,
    },
    Report {
        name: "count",
        title: "Breakdown",
        subcommand: "query count",
        purpose: "How many of these users are in each group?",
        fields: &[
            bare(1, "expression", "Users", Input::Expression, "a key or an expression"),
            Field { least: 1, example: "country:*", ..BY },
            LIMIT,
        ],
        ask: ask::<Count>,
    },
];
