//! A figure that reads a day which is not over is marked as partial, in every form of every report.

use bitshard_proto::v1::{ActivesRequest, FunnelRequest, RetentionRequest};
use bitshard_tests::Value;
use jiff::{Timestamp, ToSpan, civil::Date, tz::Offset};
use serde_json::json;

use super::{Clients, cli::words};

/// Returns an offset from UTC at which it is far from midnight, but not UTC's date, and the date there.
fn far_zone() -> (String, Date) {
    let now = Timestamp::now();
    let hour = Offset::UTC.to_datetime(now).hour();
    let hours = if hour < 12 { -hour - 2 } else { 26 - hour };
    (format!("{hours:+03}:00"), Offset::constant(hours).to_datetime(now).date())
}

#[tokio::test]
async fn the_command_line_marks_today_in_the_zone_of_the_keys() {
    let (mut clients, (zone, today)) = (Clients::open().await, far_zone());
    let [before, yesterday, now, tomorrow] = [-2, -1, 0, 1].map(|days| (today + days.days()).to_string());
    let days = [(&before, "1 2"), (&yesterday, "1 2"), (&now, "1")];
    clients.resp.run_all(days.map(|(day, users)| format!("SETBITS d:{day} 1 {users}"))).await;
    let report = |words: &[&str]| clients.cli(words).args(["--from", &before, "--time-zone", &zone]);
    let footnote = format!("* Partial: {now} is not over.");

    let [table, csv, svg] = clients.outputs(report(&["actives", "d:%F"])).await;
    assert_eq!(words(&table)[4..6], [format!("{yesterday} 2 2 2 100%"), format!("{now}* 1 2 2 50.0%")]);
    assert!(
        csv.contains(",\"partial\"\n") && csv.contains(",1,\"false\"\n") && csv.ends_with(",0.5,\"true\"\n"),
        "{csv}"
    );
    assert!(table.contains(&footnote) && svg.contains(&footnote) && svg.contains("dasharray"), "{table}{svg}");

    let [table, csv, svg] = clients.outputs(report(&["retention", "d:%F"])).await;
    assert_eq!(words(&table)[3], format!("{before} 2 100% 100% 50.0%*"));
    assert!(csv.contains(",2,\"true\",2,2,1,1\n"), "{csv}");
    assert!(table.contains(&footnote) && svg.contains(&footnote) && svg.contains(">50.0%*<"), "{table}{svg}");
    let table = report(&["retention", "d:%F", "--to", &tomorrow]).ok().await;
    assert_eq!(words(&table)[3], format!("{before} 2 100% 100% 50.0%* 0%*"));

    let open_window = ["funnel", "d:%F", "d:%F", "--to", &yesterday, "--window-days", "2"];
    let [table, csv, svg] = clients.outputs(report(&open_window)).await;
    assert_eq!(words(&table)[3..], ["d:%F 2 100% 100%", "d:%F* 2 100% 100%", "", &footnote]);
    assert!(csv.ends_with(",\"false\"\n\"d:%F\",2,1,1,\"true\"\n") && svg.contains(&footnote), "{csv}{svg}");

    for words in [&["actives", "d:%F"][..], &["retention", "d:%F"], &["funnel", "d:%F", "d:%F"]] {
        assert_eq!(report(words).args(["--json"]).json().await["partial_from"], json!(now));
        let finished = || report(words).args(["--to", &yesterday]);
        assert_eq!(finished().args(["--json"]).json().await.get("partial_from"), Some(&json!(null)));
        let forms = clients.outputs(finished()).await.concat();
        assert!(!["*", "\"partial", "dasharray"].iter().any(|mark| forms.contains(mark)), "{forms}");
    }
}

#[tokio::test]
async fn both_protocols_take_the_date_of_today() {
    let mut clients = Clients::open().await;
    let [pattern, from_date, to_date, today] = ["d:%F", "2026-03-01", "2026-03-03", "2026-03-02"].map(String::from);
    let actives = ActivesRequest { pattern, from_date, to_date, today, ..Default::default() };
    let ActivesRequest { pattern, from_date, to_date, today, .. } = actives.clone();
    let retention = RetentionRequest { pattern, from_date, to_date, today, ..Default::default() };
    let ActivesRequest { pattern, from_date, to_date, today, .. } = actives.clone();
    let funnel = FunnelRequest { steps: vec![pattern; 2], from_date, to_date, today, ..Default::default() };
    assert_eq!(clients.grpc.actives(actives).await.unwrap().into_inner().partial_from, "2026-03-02");
    assert_eq!(clients.grpc.funnel(funnel).await.unwrap().into_inner().partial_from, "2026-03-02");
    let cohorts = clients.grpc.retention(retention).await.unwrap().into_inner().cohorts;
    assert_eq!(Vec::from_iter(cohorts.iter().map(|cohort| cohort.partial_periods)), [2, 2, 1]);

    for report in ["ACTIVES d:%F", "RETENTION d:%F", "FUNNEL 2 d:%F d:%F"] {
        let mut ask = async |more| clients.resp.run(&format!("BITREPORT {report} 2026-03-01 2026-03-03{more}")).await;
        let (plain, told) = (ask("").await, ask(" TODAY 2026-03-02").await);
        assert_eq!(told.array()[plain.array().len()..], ["partial_from", "2026-03-02"].map(Value::bulk));
        assert_eq!(ask(" TODAY 2026-03-04").await.field("partial_from"), &Value::Nil);
        assert!(ask(" TODAY soon").await.error().contains("YYYY-MM-DD"));
    }
}

#[tokio::test]
async fn without_a_date_today_is_the_routers_in_utc() {
    let mut clients = Clients::open().await;
    // Midnight may pass during the test, so only yesterday and tomorrow are sure.
    let today = Offset::UTC.to_datetime(Timestamp::now()).date();
    for (day, is_partial) in [(today - 1.day(), false), (today + 1.day(), true)] {
        let reply = clients.resp.run(&format!("BITREPORT RETENTION d:%F {day} {day}")).await;
        assert_eq!(reply.field("cohorts").array()[0].field("last_is_partial").int(), i64::from(is_partial));
        let (pattern, from_date, to_date) = ("d:%F".into(), day.to_string(), day.to_string());
        let request = RetentionRequest { pattern, from_date, to_date, ..Default::default() };
        assert_eq!(clients.grpc.retention(request).await.unwrap().into_inner().cohorts[0].last_is_partial, is_partial);
    }
}
