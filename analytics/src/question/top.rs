//! `bitshard number top`.

use anyhow::Result;
use bitshard_client::{
    Client,
    v1::{RankedNumber, TopNumbersRequest},
};

use super::{Filter, Question, stats::bar};
use crate::{
    Findings,
    chart::Chart,
    figures::grouped_number,
    members, row,
    table::{Cell, Table},
};

#[derive(clap::Args)]
pub struct Top {
    /// The key of numbers
    key: String,
    /// How many users to show
    #[arg(default_value_t = 10)]
    count: u32,
    /// Show the least values instead
    #[arg(long, alias = "asc")]
    ascending: bool,
    /// Also show each user's name in this dictionary
    #[arg(long, value_name = "KEY")]
    dictionary: Option<String>,
    #[command(flatten)]
    filter: Filter,
}

impl Question for Top {
    async fn ask(self, client: &Client) -> Result<Findings> {
        let request = TopNumbersRequest {
            key: self.key.clone(),
            count: self.count,
            filter: self.filter.text(),
            ascending: self.ascending,
            dictionary: self.dictionary.clone(),
            ..Default::default()
        };
        let response = client.call(request).await?;

        let (numbers, user) = (&response.numbers, |it: &RankedNumber| members::fields(it.offset, it.name.as_ref()));
        let headings =
            if self.dictionary.is_some() { row!["Offset", "Name", "Value"] } else { row!["Offset", "Value"] };
        let cells = |it: &RankedNumber| {
            let name = user(it).into_iter().skip(1).map(Cell::Text);
            [Cell::Figure(it.offset.to_string())]
                .into_iter()
                .chain(name)
                .chain([Cell::Figure(grouped_number(&it.value))])
                .collect()
        };
        let label = |it: &RankedNumber| user(it).into_iter().rfind(|field| !field.is_empty()).unwrap_or_default();
        let rows = numbers.iter().map(|it| [user(it), row![it.value]].concat());
        let json = numbers.iter().map(|it| {
            let mut json = members::to_json(it.offset, it.name.as_ref());
            json["value"] = it.value.clone().into();
            json
        });
        Ok(Findings {
            title: if self.ascending { "Least values" } else { "Greatest values" }.into(),
            subtitle: format!("{}{}", self.key, self.filter.clause()),
            rows: [headings.iter().map(|name| name.to_lowercase()).collect()].into_iter().chain(rows).collect(),
            table: Table { headings, rows: numbers.iter().map(cells).collect() },
            note: None,
            chart: Chart::Bars(numbers.iter().map(|it| bar(&label(it), &it.value)).collect()),
            json: serde_json::json!({"numbers": Vec::from_iter(json)}),
            missing: response.missing.unwrap_or_default(),
            mixed: response.mixed_dictionaries,
            warnings: Vec::new(),
        })
    }
}
