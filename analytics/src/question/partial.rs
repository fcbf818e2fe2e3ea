//! Marks the figures that read a day which is not over, and so can still grow.

use serde_json::Value;

/// The first day of a report that is not over, as YYYY-MM-DD. Empty if all are.
#[derive(Clone, Copy)]
pub struct Partial<'a>(pub &'a str);

impl Partial<'_> {
    pub fn is_any(self) -> bool {
        !self.0.is_empty()
    }

    /// Whether a figure that reads the days up to `last_day` is partial.
    pub fn covers(self, last_day: &str) -> bool {
        self.is_any() && last_day >= self.0
    }

    /// The footnote that explains `marked`, after a space.
    pub fn footnote(self) -> String {
        if self.is_any() { format!(" * Partial: {} is not over.", self.0) } else { String::new() }
    }

    pub fn to_json(self) -> Value {
        self.is_any().then_some(self.0).into()
    }

    /// Appends a column to a CSV's rows. A report whose days are all over keeps its usual columns.
    pub fn add_column(self, rows: &mut [Vec<String>], heading: &str, fields: impl Iterator<Item: ToString>) {
        if self.is_any() {
            let fields = [heading.to_owned()].into_iter().chain(fields.map(|field| field.to_string()));
            rows.iter_mut().zip(fields).for_each(|(row, field)| row.push(field));
        }
    }

    /// Returns the footnote of a report whose range may also end in the middle of a period.
    pub fn footnote_of_periods(self, has_partial_period: bool) -> String {
        if has_partial_period && !self.is_any() { " * Cut short by the range.".to_owned() } else { self.footnote() }
    }
}
