//! The flags that say which days a report is about.

use bitshard_client::v1;
use bitshard_query::parse_date;
use jiff::{Timestamp, ToSpan, civil::Date, fmt::temporal::DateTimeParser, tz::TimeZone};

pub fn date(text: &str) -> Result<Date, &'static str> {
    parse_date(text).ok_or("expected a real date, as YYYY-MM-DD")
}

#[derive(clap::Args)]
pub struct Zone {
    /// Where the keys' days begin and end, such as Europe/Paris or +05:30. It decides which day is today
    #[arg(long, value_name = "ZONE", default_value = "UTC", allow_hyphen_values = true)]
    #[arg(value_parser = |text: &str| DateTimeParser::new().parse_time_zone(text))]
    time_zone: TimeZone,
}

impl Zone {
    pub fn today(&self) -> Date {
        self.time_zone.to_datetime(Timestamp::now()).date()
    }
}

#[derive(clap::Args)]
pub struct DayRange {
    /// The first day [default: 29 days before the last]
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = date)]
    from: Option<Date>,
    /// The last day [default: today]
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = date)]
    to: Option<Date>,
}

impl DayRange {
    /// Returns the first day and the last.
    pub fn ends(&self, today: Date) -> (Date, Date) {
        let to = self.to.unwrap_or(today);
        (self.from.unwrap_or(to - 29.days()), to)
    }
}

#[derive(clap::Args)]
pub struct PeriodRange {
    /// The first day, on which the first period starts [default: enough for ten periods]
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = date)]
    from: Option<Date>,
    /// The last day [default: today]
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = date)]
    to: Option<Date>,
}

impl PeriodRange {
    /// Returns the first day and the last.
    pub fn ends(&self, period: Period, today: Date) -> (Date, Date) {
        let to = self.to.unwrap_or(today);
        (self.from.unwrap_or(period.ten_before(to)), to)
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Period {
    Day,
    /// Seven days, from the weekday of --from
    Week,
    /// A calendar month
    Month,
}

impl Period {
    /// Returns the period in the API, its name, and its name as a title begins.
    pub fn names(self) -> (v1::Period, &'static str, &'static str) {
        match self {
            Self::Day => (v1::Period::Day, "day", "Daily"),
            Self::Week => (v1::Period::Week, "week", "Weekly"),
            Self::Month => (v1::Period::Month, "month", "Monthly"),
        }
    }

    /// Returns the first day of the ten periods that end on `last`.
    fn ten_before(self, last: Date) -> Date {
        match self {
            Self::Day => last - 9.days(),
            Self::Week => last - 69.days(),
            Self::Month => last.first_of_month() - 9.months(),
        }
    }
}
