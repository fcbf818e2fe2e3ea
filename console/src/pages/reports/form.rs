//! A report's fields: as a form, with defaults from the data, and as a command line.

use std::error::Error;

use anyhow::anyhow;
use bitshard_query::parse_date;
use clap::error::{ContextKind, ContextValue};
use jiff::{Timestamp, ToSpan, tz::TimeZone};
use maud::{Markup, html};

use super::kinds::{Field, Input, Report};
use crate::{
    catalog::{Catalog, Daily},
    params::Params,
    visit::Visit,
    widgets::select,
};

const SUGGESTIONS: usize = 500;

impl Report {
    fn has(&self, name: &str) -> bool {
        self.fields.iter().any(|field| field.name == name)
    }

    /// Returns the report's own fields. What is missing comes from the data, since a range that ends today often has none.
    pub fn complete(&self, given: &Params, catalog: &Catalog) -> Params {
        let mut params = given.only(&Vec::from_iter(self.fields.iter().map(|field| field.name)));
        if let Some(family) = catalog.activity().filter(|_| self.has("pattern")) {
            params.fill("pattern", &family.pattern);
        }
        if let Some(key) = catalog.numbers.first().filter(|_| self.has("key")) {
            params.fill("key", key);
        }
        if self.has("percentiles") && given.bytes("percentiles").is_none() {
            params.fill("percentiles", "50,90,99");
        }
        if let ([only], None, true) = (&catalog.dictionaries[..], given.bytes("dictionary"), self.has("dictionary")) {
            params.fill("dictionary", only);
        }
        if self.has("steps") {
            params.fill("steps", given.text("pattern"));
        }
        if self.has("from") && !params.text(self.fields[0].name).is_empty() {
            self.complete_range(&mut params, catalog);
        }
        params
    }

    /// Returns the daily family that the report reads first.
    pub fn family<'a>(&self, params: &Params, catalog: &'a Catalog) -> Option<&'a Daily> {
        catalog.daily_family(params.text(self.fields[0].name)).filter(|_| self.has("from"))
    }

    /// The range ends with the data, and goes back as far as its chart stays readable: about a dozen cohorts or columns.
    fn complete_range(&self, params: &mut Params, catalog: &Catalog) {
        let family = self.family(params, catalog);
        params.fill("to", family.map_or(TimeZone::UTC.to_datetime(Timestamp::now()).date(), |family| family.last));
        let Some(to) = parse_date(params.text("to")) else { return };
        let first = parse_date(params.text("from")).or(family.map(|family| family.first));
        let days = first.map_or(30, |first| (to - first).get_days() + 1);
        if self.has("period") {
            params.fill("period", if days >= 6 * 7 { "week" } else { "day" });
        }
        let shown_days = match params.text("period") {
            "day" => days.min(14),
            // Whole weeks, so that the last is not cut short.
            "week" if days >= 7 => (days / 7).min(12) * 7,
            "month" => days.min(366),
            // A line has room for more, and the others have the command line's 30.
            _ if self.name == "actives" => days.min(90),
            _ => days.min(30),
        };
        params.fill("from", to.saturating_sub((shown_days - 1).max(0).days()));
    }

    /// Returns the first field that has too few values.
    pub fn lacking(&self, params: &Params) -> Option<&Field> {
        self.fields.iter().find(|field| params.texts(field.name).count() < field.least)
    }

    /// Returns the words that follow the subcommand.
    pub fn words(&self, params: &Params) -> Vec<String> {
        let (mut bare, mut flags) = (Vec::new(), Vec::new());
        for field @ Field { name, .. } in self.fields {
            for value in params.texts(name).take(if field.is_list { usize::MAX } else { 1 }) {
                match field.input {
                    _ if field.is_bare => bare.push(value.to_owned()),
                    Input::Switch => flags.push(format!("--{name}")),
                    Input::Figures => flags.push(format!("--{name}={}", value.replace(", ", ","))),
                    _ if value.starts_with('-') => flags.push(format!("--{name}={value}")),
                    _ => flags.extend([format!("--{name}"), value.to_owned()]),
                }
            }
        }
        let looks_like_flag = bare.iter().any(|value| value.starts_with('-'));
        if looks_like_flag { [flags, vec!["--".into()], bare].concat() } else { [bare, flags].concat() }
    }

    /// Says what is wrong with the words in terms of the form.
    pub fn explain(&self, error: &clap::Error) -> anyhow::Error {
        let field = |argument: &str| {
            let name = argument.split(' ').next().unwrap_or_default().trim_matches(['-', '[', ']', '<', '>']);
            self.fields.iter().find(|field| field.name.eq_ignore_ascii_case(name))
        };
        let label = |argument: &str| field(argument).map_or("A field", |field| field.label);
        match (error.get(ContextKind::InvalidArg), error.get(ContextKind::InvalidValue)) {
            (Some(ContextValue::String(argument)), Some(value)) => {
                let cause = match field(argument).map(|field| field.input) {
                    Some(Input::Count) => ": expected a whole number from 1 up".to_owned(),
                    _ => error.source().map_or(String::new(), |cause| format!(": {cause}")),
                };
                anyhow!("“{}” cannot be “{value}”{cause}", label(argument))
            }
            (Some(ContextValue::Strings(lacking)), _) if !lacking.is_empty() => {
                anyhow!("fill in “{}” too", label(&lacking[0]))
            }
            _ => anyhow!("{}", error.kind()),
        }
    }

    pub fn form(&self, visit: &Visit, params: &Params, catalog: &Catalog) -> Markup {
        let list = |id: &str, options: &mut dyn Iterator<Item = &String>| {
            html! { datalist id=(id) { @for option in options.take(SUGGESTIONS) { option value=(option) {} } } }
        };
        let after_list = self.fields[0].is_list.then(|| self.fields[1].name);
        html! {
            form.card.fields method="get" action={ "/reports/" (self.name) } {
                (visit.database_field())
                @for field in self.fields {
                    @if field.name == "filter" || Some(field.name) == after_list { hr; }
                    (inputs(field, params))
                }
                div.actions { button { "Run" } }
                (list("patterns", &mut catalog.daily.iter().map(|family| &family.pattern)))
                (list("globs", &mut catalog.properties().map(|group| &group.glob)))
                (list("numbers", &mut catalog.numbers.iter()))
                (list("dictionaries", &mut catalog.dictionaries.iter()))
            }
        }
    }
}

/// A field of several values always has an empty input for one more.
fn inputs(field: &Field, params: &Params) -> Markup {
    if !field.is_list {
        return input(field, field.label, params.text(field.name));
    }
    let mut values = Vec::from_iter(params.texts(field.name));
    values.resize(values.len().max(field.least) + 1, "");
    html! {
        @for (value, number) in values.into_iter().zip(1..) {
            (input(field, &format!("{} {number}", field.label), value))
        }
    }
}

fn input(&Field { name, input, example, .. }: &Field, label: &str, value: &str) -> Markup {
    let list = match input {
        Input::Switch => {
            return html! {
                label.switch { input type="checkbox" name=(name) checked[!value.is_empty()]; span { (label) } }
            };
        }
        Input::Period => {
            let periods = [("day", "Day"), ("week", "Week"), ("month", "Month")];
            return html! { label.short { span { (label) } (select(name, value, periods)) } };
        }
        Input::Pattern => Some("patterns"),
        Input::Glob => Some("globs"),
        Input::Numbers => Some("numbers"),
        Input::Dictionary => Some("dictionaries"),
        Input::Expression | Input::Date | Input::Count | Input::Figures => None,
    };
    // A browser would drop a value that is no date from an input for dates.
    let is_date = input == Input::Date && (value.is_empty() || parse_date(value).is_some());
    html! {
        label.short[matches!(input, Input::Date | Input::Count | Input::Figures)] {
            span { (label) }
            input type=(if is_date { "date" } else { "text" }) name=(name) value=(value) placeholder=(example)
                list=[list] data-suggest[input == Input::Expression]
                autocomplete="off" autocapitalize="off" spellcheck="false";
        }
    }
}
