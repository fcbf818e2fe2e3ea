use jiff::civil::date;

use super::*;

impl Calendar {
    fn date(&mut self, cell: &str) -> Result<Date, Unreadable> {
        self.local(cell).map(|time| time.date)
    }
}

fn new_york() -> TimeZone {
    TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap()
}

#[test]
fn common_spellings_give_one_date() {
    let mut calendar = Calendar::new(None, TimeZone::UTC, None);
    let spellings = "2026-03-14 | 2026-3-14 | 2026/03/14 | 2026.03.14 | 20260314 | 20260314235959 | 20260314T235959Z \
        | 2026-03-14T23:59:59.999Z | 2026-03-14 23:59 | 2026-03-14 23:59:59,5 | 2026-03-14 1:05:00 PM \
        | 2026-03-15T05:00:00+05:30 | 2026-03-15 00:30:00+0100 | 2026-03-13 20:00:00-04 | 2026-03-14 10:00:00 UTC \
        | 2026-03-15 00:30:00 +0100 CET | 2026-03-15T00:30:00+01:00[Europe/Paris] | 14/03/2026 | 3/14/2026 11:59\u{202f}pm \
        | 14.03.2026 08:00 | 14-03-2026 | 14 Mar 2026 | 14 MARCH 2026 | 14-Mar-2026 | Mar 14, 2026, 9:00 AM \
        | March 14, 2026 at 9:00 AM | Sat, 14 Mar 2026 10:00:00 GMT | 14/Mar/2026:10:00:00 +0000 | 2026年3月14日 \
        | Sun Mar 15 2026 00:30:00 GMT+0100 (heure normale d'Europe) | Saturday, March 14, 2026 \
        | Sat Mar 14 10:00:00 +0000 2026 | 1773532799 | 1773532799.9 | 1773532799999 | 1773532799999999 \
        | 1773532799999999999";
    for text in spellings.split('|') {
        assert_eq!(calendar.date(text).expect(text), date(2026, 3, 14), "{text}");
    }
}

#[test]
fn what_is_not_surely_a_date_is_refused() {
    let mut calendar = Calendar::new(None, TimeZone::UTC, None);
    let texts = "| 2026-02-30 | 2026-03-141 | 14/14/26 | Mar 14 10:00:00 | 46095 | 0 | 1.77E+09 | 202603141200 | 0000-00-00 \
        | 9999-12-31 | 2026-03-14 25:00 | 2026-03-14 10:00 XYZ | 2026-03-14 13:00 PM | 9999999999999999999 | now";
    for text in texts.split('|') {
        assert!(matches!(calendar.date(text), Err(Unreadable::Bad(_))), "{text}");
    }
}

#[test]
fn two_meanings_need_a_format_whatever_came_before() {
    let mut calendar = Calendar::new(None, TimeZone::UTC, None);
    assert_eq!(calendar.date("25/03/2026").unwrap(), date(2026, 3, 25));
    assert_eq!(calendar.date("03/03/2026").unwrap(), date(2026, 3, 3));
    for text in ["03/04/2026", "3.4.2026 10:00", "03-04-2026", "2099030112", "26-03-14", "3/4/26"] {
        assert!(matches!(calendar.date(text), Err(Unreadable::Ambiguous(_))), "{text}");
    }
    let mut told = Calendar::new(Some("%d/%m/%Y".to_owned()), TimeZone::UTC, None);
    assert_eq!(told.date("03/04/2026").unwrap(), date(2026, 4, 3));
    assert_eq!(told.date("03/04/2026 23:30 -0100").unwrap(), date(2026, 4, 4));
    assert!(told.date("03/04/26").is_err());
}

#[test]
fn days_follow_the_zone_through_daylight_saving() {
    let mut calendar = Calendar::new(None, new_york(), None);
    assert_eq!(calendar.date("2026-03-08T04:30:00Z").unwrap(), date(2026, 3, 7));
    assert_eq!(calendar.date("2026-03-09T04:30:00Z").unwrap(), date(2026, 3, 9));
    assert_eq!(calendar.date("2026-03-08 02:30").unwrap(), date(2026, 3, 8), "an hour that was skipped");

    let mut from_utc = Calendar::new(None, new_york(), Some(TimeZone::UTC));
    assert_eq!(from_utc.date("2026-03-08 02:30").unwrap(), date(2026, 3, 7));
    assert_eq!(from_utc.date("2026-03-08").unwrap(), date(2026, 3, 8), "a bare date has no zone");
}

#[test]
fn databases_logs_and_languages_give_one_instant() {
    let spellings = r#"Mar 14, 2026 @ 21:15:00.000 | March 14th 2026, 21:15:00.000 | 14th March 2026 21:15
        | Sat Mar 14 21:15:00 2026 | Sat Mar 14 21:15:00 UTC 2026 | Sat Mar 14 09:15:00 PM UTC 2026
        | Sat Mar 14 22:15:00 CET 2026 | Sat Mar 14 22:15:00 2026 +0100 | Sat 14 Mar 2026 09:15:00 PM UTC
        | [Sat Mar 14 21:15:00.123456 2026] | [14/Mar/2026:21:15:00 +0000] | Sat 2026-03-14 21:15:00 UTC
        | 2026-03-14 21:15:00.5 +0000 UTC m=+0.001 | 2026/03/14 21:15:00 | 2026-03-14 21:15:00,123
        | 14-MAR-26 09.15.00.000000 PM | 14-MAR-26 10.15.00.000000000 PM +01:00 | 2026-03-14-21.15.00.000000
        | Mar 14 2026  9:15PM | Mar 14 2026  9:15:00:000PM | 2026-03-14 22:15:00.1234567 +01:00
        | 2026-03-14 21:15:00.000 Z | 2026-03-14 17:15:00.000 America/New_York | 2026-03-14T21:15Z[UTC]
        | 2026-03-14 14:15:00 PDT | 2026-03-14 22:15:00 GMT+1 | 2026-03-15 02:45 UTC+5:30 | 20260314T2115Z
        | 14MAR2026:21:15:00 | 2026-Mar-14 21:15:00 | 2026-W11-6T21:15 | 3/14/26 9:15 PM | 3/14/26, 21:15
        | ISODate("2026-03-14T21:15:00Z") | Timestamp('2026-03-14 21:15:00+0000', tz='UTC') | /Date(1773522900000)/
        | TIMESTAMP '2026-03-14 21:15:00' | 1.7735229E9 | 1.773522900123E9 | 1.7735229e+09 | 1.7735229E12
        | 1.773522900000000000e+09"#;
    for text in spellings.split('|') {
        let EventTime { date: day, clock, .. } = Calendar::new(None, TimeZone::UTC, None).local(text).expect(text);
        let clock = clock.map(|clock| (clock.hour(), clock.minute()));
        assert_eq!((day, clock), (date(2026, 3, 14), Some((21, 15))), "{text}");
    }
}

#[test]
fn a_short_float_is_exact_only_among_longer_ones_of_its_kind() {
    let mut calendar = Calendar::new(None, TimeZone::UTC, None);
    for rounded in ["1.77236E+09", "1.77236E9", "1.772357e+09", "1,77236E+12"] {
        assert!(matches!(calendar.date(rounded), Err(Unreadable::Bad(cause)) if cause.contains("rounded")));
    }
    calendar.date("1.7723565E9").unwrap();
    assert_eq!(calendar.date("1.7724E9").unwrap(), date(2026, 3, 1));
    assert!(calendar.date("1.77236E+09").is_err() && calendar.date("1.7723565E999999999").is_err());
    calendar.start_file();
    assert!(calendar.date("1.7724E9").is_err());
    assert_eq!(Calendar::new(Some("%s".into()), TimeZone::UTC, None).date("1.7724E9").unwrap(), date(2026, 3, 1));
}

#[test]
fn an_abbreviation_of_several_zones_needs_the_zone() {
    let (winter, summer) = ("2026-01-14 20:00 CST", "2026-07-14 20:00 CST");
    assert!(matches!(Calendar::new(None, TimeZone::UTC, None).date(winter), Err(Unreadable::Ambiguous(_))));
    let mut chicago = Calendar::new(None, TimeZone::UTC, Some(TimeZone::posix("CST6CDT,M3.2.0,M11.1.0").unwrap()));
    assert_eq!(chicago.date(winter).unwrap(), date(2026, 1, 15));
    assert!(chicago.date(summer).is_err());
    let hour = |text| chicago.local(text).unwrap().clock.unwrap().hour();
    assert_eq!(["2026-11-01 01:30 CDT", "2026-11-01 01:30 CST"].map(hour), [6, 7], "an hour that was repeated");
}

#[test]
fn times_keep_their_order_within_a_second_and_through_a_repeated_hour() {
    let mut calendar = Calendar::new(None, new_york(), None);
    let ascending = "2026-11-01 | 2026-11-01T05:59:00Z | 2026-11-01T06:01:00Z | 1793512860.25 | 1793512860500 \
        | 2026-11-01T06:01:00.75Z | 1793512860750001";
    let micros = Vec::from_iter(ascending.split('|').map(|text| calendar.local(text).expect(text).micros));
    assert!(micros.is_sorted_by(|a, b| a < b), "{micros:?}");
}
