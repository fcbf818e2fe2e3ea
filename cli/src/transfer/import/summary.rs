//! What an import says when it has ended.

use bitshard_query::printable;
use serde_json::json;

use super::{
    loader::{Passed, PassedLines, Totals},
    store::Stored,
};
use crate::transfer::{counted, output::Summary};

/// `stored` is absent in a dry run.
pub fn summary(totals: &Totals, stored: Option<&Stored>) -> Summary {
    let (rows, new_bits) = (counted(totals.rows, "row"), stored.map(|stored| stored.new_bits));
    let keys = match (totals.keys.keys().next(), totals.keys.keys().next_back()) {
        (Some(first), Some(last)) if first != last => format!("{} keys, {first} to {last}", totals.keys.len()),
        (Some(only), _) => only.clone(),
        _ => "no key".to_owned(),
    };
    let mut text = match new_bits {
        Some(new_bits) => format!("Imported {rows} into {keys}: {}.", counted(new_bits, "new bit")),
        None => format!("Would import {rows} into {keys}."),
    };
    if totals.rejected > 0 {
        text += &format!(" Rejected {}.", counted(totals.rejected, "bad row"));
    }
    if totals.unwanted > 0 {
        text += &format!(" Left out {} by --where.", counted(totals.unwanted, "row"));
    }
    for (target, count) in &totals.empty {
        text += &format!(" Left {} out of {target} for an empty cell.", counted(*count, "row"));
    }
    for (kind, PassedLines { count, example }) in &totals.passed {
        let what = match kind {
            Passed::Title => format!("{} above the header", counted(*count, "line")),
            Passed::Header => format!("{} ({example})", counted(*count, "header line")),
            Passed::Frame => format!("{} around the data ({example})", counted(*count, "line")),
            Passed::Total => format!("{} of totals ({example})", counted(*count, "row")),
        };
        text += &format!(" Passed over {what}.");
    }
    if let Some(Stored { moved: moved @ 1.., .. }) = stored {
        text += &format!(
            " Changed {} that users had before.",
            if *moved == 1 { "1 property".into() } else { format!("{moved} properties") }
        );
    }
    for (key, users) in stored.iter().flat_map(|stored| &stored.replaced_totals) {
        text +=
            &format!(" Replaced the totals that {} had in {key}; --add-as would add to them.", counted(*users, "user"));
    }
    if let Some(Stored { added_before: count @ 1.., .. }) = stored {
        text += &format!(" Skipped {} that this --add-as had made before.", counted(*count, "addition"));
    }
    text = printable(&text);
    if stored.is_none() && totals.keys.len() > 1 {
        totals
            .keys
            .iter()
            .for_each(|(key, rows)| text += &format!("\n  {}: {}", printable(key), counted(*rows, "row")));
    }
    let passed = |kind| totals.passed.get(&kind).map_or(0, |lines| lines.count);
    let json = json!({
        "rows": totals.rows,
        "new_bits": new_bits,
        "rejected": totals.rejected,
        "unwanted": totals.unwanted,
        "empty_cells": totals.empty,
        "changed_properties": stored.map(|stored| stored.moved),
        "replaced_totals": stored.map(|stored| &stored.replaced_totals),
        "added_before": stored.map(|stored| stored.added_before),
        "title_lines": passed(Passed::Title),
        "header_lines": passed(Passed::Header),
        "frame_lines": passed(Passed::Frame),
        "total_rows": passed(Passed::Total),
        "keys": totals.keys,
    });
    Summary { json, text }
}
