//! `--by`: one report for each group, shown together.

use bitshard_client::{Bytes, v1::Breakdown};
use bitshard_query::{breakdown::Grouped, quote};
use serde_json::Value;

use crate::{
    Findings,
    chart::Chart,
    table::{Cell, Table},
};

/// The most groups that get a chart of their own in one drawing.
const CHARTED_GROUPS: usize = 12;

#[derive(clap::Args)]
pub struct Groups {
    /// Answer for each key that matches this glob, such as 'country:*'
    #[arg(long, value_name = "GLOB")]
    pub by: Option<String>,
    /// Show only so many groups, the largest first [default: all, in the order of their keys]
    #[arg(long, value_name = "COUNT", requires = "by", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
}

impl Groups {
    pub fn breakdown(&self) -> Option<Breakdown> {
        self.by.clone().map(|pattern| Breakdown { pattern, limit: self.limit.unwrap_or(0) })
    }

    /// Has `show` prepare the response for everybody and for each group, and puts the results together. The table and the
    /// CSV have the groups' rows after each other. The JSON is everybody's, with the groups' in it.
    pub fn findings<R: Grouped>(&self, mut response: R, show: impl Fn(R) -> Findings) -> Findings {
        let (groups, omitted) = response.take_groups();
        let mut all = show(response);
        let Some(glob) = &self.by else { return all };
        let headings = ["Group".to_owned()].into_iter().chain(all.table.headings).collect();
        let (mut table, mut charts, mut json) = (Table { headings, rows: Vec::new() }, Vec::new(), Vec::new());
        all.rows.truncate(1);
        all.rows[0].insert(0, "group".into());
        let mut remarks = Vec::new();
        if omitted > 0 {
            remarks.push(format!("Smaller groups left out: {omitted}."));
        }
        for (key, group) in groups {
            let (key, mut group) = (label(&key), show(group));
            table.rows.extend(
                group.table.rows.into_iter().map(|row| [Cell::Text(key.clone())].into_iter().chain(row).collect()),
            );
            all.rows.extend(group.rows.into_iter().skip(1).map(|row| [vec![key.clone()], row].concat()));
            all.warnings.extend(group.warnings.into_iter().map(|warning| format!("in {key}, {warning}")));
            group.json["group"] = key.clone().into();
            json.push(group.json);
            charts.push((key, group.chart));
        }
        (all.json["groups"], all.json["omitted_groups"]) = (Value::Array(json), omitted.into());
        remarks.extend(all.note);
        let (subtitle, note) =
            (format!("{}, by {glob}", all.subtitle), (!remarks.is_empty()).then(|| remarks.join(" ")));
        Findings { subtitle, note, table, chart: Chart::of_groups(charts, CHARTED_GROUPS), ..all }
    }
}

/// A key that is not UTF-8 is written as in an expression.
fn label(key: &Bytes) -> String {
    str::from_utf8(key).map_or_else(|_| quote(key), str::to_owned)
}
