//! Tests the importer from a file's bytes to its `Ingest` requests, on files like those that real tools save.

use std::{cell::RefCell, fs, io::Write, rc::Rc};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use clap::Parser;
use flate2::{Compression, write::GzEncoder};
use roaring::{RoaringBitmap, RoaringTreemap};

use super::{loader::Passed, *};

const EVENTS: &str = "--id-column user_id --time-column time --key-pattern d:%m%d";
const NAMES: &str = "--key k --dictionary d";
const CLEAN: &str = "user_id,time,note\n7,2026-03-01,a\n5,2026-03-02,b\n9,2026-03-01,c\n";
const LOADED: &str = "d:0301=7,9 d:0302=5";

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    options: Options,
}

fn requests(flags: &str, content: impl AsRef<[u8]>) -> (Vec<IngestRequest>, Result<Totals>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    let line = Line::parse_from(["import", file.path().to_str().unwrap()].into_iter().chain(flags.split(' ')));
    let sent = Rc::new(RefCell::new(Vec::new()));
    let outlet = sent.clone();
    let outlet = move |request| {
        outlet.borrow_mut().push(request);
        Ok(())
    };
    let cluster = Cluster { outlet: Box::new(outlet), assign: None, scales: Default::default() };
    let read = line.options.check().and_then(|()| read(&line.options, cluster, &ProgressBar::hidden()));
    (sent.take(), read.map(|(totals, _)| totals))
}

#[track_caller]
fn loaded(flags: &str, content: impl AsRef<[u8]>) -> String {
    let (sent, totals) = requests(flags, content);
    totals.unwrap();
    let batches = sent.into_iter().flat_map(|request| request.batches).map(|batch| {
        let ids: Vec<_> = batch.offsets.iter().map(u32::to_string).chain(batch.names).collect();
        format!("{}={}", batch.key, ids.join(","))
    });
    batches.collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_refused(flags: &str, content: impl AsRef<[u8]>, cause: &str) {
    let (sent, totals) = requests(flags, content);
    let error = format!("{:#}", totals.err().expect(cause));
    assert!(error.contains(cause), "{error}");
    assert!(sent.is_empty());
}

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let texts = [
        CLEAN.to_owned(),
        CLEAN.trim_end().to_owned(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace('\n', "\n\n  \n,,\n"),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " | "),
        format!("sep=:\n{}", CLEAN.replace(',', ":")),
        CLEAN.replace("user_id,time", " User ID ,\"TIME\""),
        format!("The \"March\" report; final, really\nuser_id,all\n\n{CLEAN}"),
        CLEAN.replace(",a\n", ", \"two\nlines, \"\"quoted\"\"\"\n").replace(",b\n", ",5\" disk\n"),
        CLEAN.replace("7,", "7.0,").replace("9,", "\" 009\","),
        format!("{CLEAN}\u{feff}{CLEAN}"),
    ];
    for text in texts {
        assert_eq!(loaded(EVENTS, &text), LOADED, "{text:?}");
    }

    let utf16 = || "\u{feff}".encode_utf16().chain(CLEAN.encode_utf16());
    let (front, back) = CLEAN.as_bytes().split_at(25);
    let files = [
        utf16().flat_map(u16::to_le_bytes).collect(),
        gzip(&utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>()),
        [gzip(front), gzip(back)].concat(),
        [CLEAN.trim_end().as_bytes(), b"\xe9"].concat(),
    ];
    for file in files {
        assert_eq!(loaded(EVENTS, &file), LOADED, "{}", file.escape_ascii());
    }

    let numbered = "--no-header --id-column 1 --time-column 2 --key-pattern d:%m%d";
    assert_eq!(loaded(numbered, CLEAN.split_once('\n').unwrap().1), LOADED);
}

#[test]
fn a_bad_row_is_named_by_its_line_and_cause() {
    for (row, cause) in [
        ("1.23E+11,2026-03-01,x", "line 5: the id \"1.23E+11\" was rounded by a spreadsheet"),
        ("4294967296,2026-03-01,x", "line 5: the id \"4294967296\" is over the largest offset"),
        ("123e4567-e89b-12d3-a456-426614174000,2026-03-01,x", "is a UUID; use --dictionary"),
        ("-1,2026-03-01,x", "is negative"),
        ("1.000,2026-03-01,x", "thousands separators"),
        (",2026-03-01,x", "line 5: the id is empty"),
        ("1,,x", "line 5: the time is empty"),
        ("1,234,2026-03-01,x", "line 5: the table has 3 columns, and this row 4"),
        ("1,2026-03-0", "line 5: the table has 3 columns, and this row 2"),
        ("1,\"2026\"-03-01,x", "line 5: text follows a closing quote"),
    ] {
        let text = format!("{CLEAN}{row}\n");
        assert_refused(EVENTS, text.replace('\n', "\r\n"), cause);
        assert_eq!(loaded(&format!("{EVENTS} --skip-bad-rows"), text), LOADED);
    }
}

#[test]
fn what_spoils_more_than_one_row_cannot_be_skipped() {
    let flags = format!("{EVENTS} --skip-bad-rows");
    assert_refused(&flags, format!("{CLEAN}1,03/04/2026,x"), "line 5: the time \"03/04/2026\" is ambiguous");
    assert_refused(&flags, CLEAN.replace("7,", "\"7,"), "line 2: a quote is opened and not closed");
    let cut_off = CLEAN.replace(",a", ",\"a, b\"").replace(",c", ",\"c");
    assert_refused(&flags, cut_off, "line 4: a quote is opened and not closed");
    assert_refused(&flags, CLEAN.replace("time", "when"), r#"column "time"; the likeliest one has "user_id", "when""#);
    assert_refused(&flags, CLEAN.replace("note", "time"), "more than one column is called \"time\"");
    assert_refused(&flags, &gzip(CLEAN.as_bytes())[..30], "the gzip data is damaged or cut off");
    assert_refused(&flags, b"PK\x03\x04", "zip archive");
    assert_refused(&flags, vec![b'x'; lines::ROW_BYTES + 1], "line 1 is over the limit of 16 MiB");
}

#[test]
fn json_lines_take_numbers_text_and_nested_fields() {
    let text = r#"{"user_id": 7, "time": "2026-03-01"}

        {"time": 1772409600000, "userId": "5", "more": [1]}
        {"user_id": 9.0, "Time": 1772323200.5}"#;
    assert_eq!(loaded(EVENTS, text), LOADED);
    let nested = "--key k --id-column user.id --dictionary d";
    assert_eq!(loaded(nested, r#"{"user": {"id": 18446744073709551615}}"#), "k=18446744073709551615");
    assert_refused(nested, r#"{"user": {"id": 18446744073709551616}}"#, "was rounded");
    assert_refused(nested, r#"{"user": {"id": null}}"#, "line 1: the field \"user.id\" is \"null\"");
    assert_refused(EVENTS, format!("{text}\n{{\"user_id\": 1}}"), "line 5: there is no field \"time\"");
    assert_refused(EVENTS, format!("{text}\n{{\"user_id\""), "line 5: not one JSON object");
    assert_eq!(loaded(nested, r#"{"user": {"id": ["ann", 7, "b, c"]}}"#), "k=ann,7,b, c");
    let typed = r#"{"user_id": {"$numberLong": "7"}, "time": {"$date": {"$numberLong": "1772356500000"}}}"#;
    assert_eq!(loaded(EVENTS, typed), "d:0301=7");
}

#[test]
fn a_list_is_one_line_or_one_id_a_line() {
    for text in [
        "3,0,4294967295",
        "3, 0, 4294967295,\n\n",
        "\u{feff}3\r\n0\r\n\r\n\"4294967295\" \r\n",
        "3;00000000000;4294967295",
    ] {
        assert_eq!(loaded("--key k", text), "k=0,3,4294967295", "{text:?}");
    }
    assert_eq!(loaded("--key k", ""), "");
    assert_eq!(loaded("--key k --format ids", "1,2\n3 4"), "k=1,2,3,4");
    assert_refused("--key k", "1,1772323200\n2,1772323200\n", "line 2: there are several lines");
    assert_refused("--key k", "999\n1,000\n", "line 2: there are several lines");
    assert_refused("--key k", "1 000\n", "may be one id or several");
    assert_refused("--key k", "1\r\n\r\n4294967296", "line 3: the id \"4294967296\" is over");
    assert_refused("--key k", "1\r2\n42949672950", "line 3: the id \"42949672950\" is over");
    assert_refused("--key k", vec![b'1'; 1 << 20], "is not an id");
}

#[test]
fn names_are_cleaned_unless_declared_exact() {
    let flags = NAMES;
    assert_eq!(loaded(flags, " ann@example.com \n12e34\n42.0\n"), "k=ann@example.com,12e34,42");
    assert_refused(flags, "User\nann\n", "looks like a header");
    assert_refused(flags, "ann\nNULL\n", "line 2: the id is missing");
    assert_refused(flags, "ann\n1.23457E+17\n", "was rounded");
    assert_refused(flags, b"Ren\xe9\n", "is not UTF-8");
    assert_refused(flags, "n".repeat(1025), "over the limit of 1024 bytes");
    assert_eq!(loaded(&format!("{flags} --format names"), "id\nDoe, J \nNULL\n"), "k=id,Doe, J ,NULL");
}

#[test]
fn a_giant_line_goes_out_in_bounded_sorted_requests() {
    let count = 1_100_000;
    let text: String = (0..count).rev().map(|id| format!("{id},")).collect();
    let (sent, totals) = requests("--key k", text);
    assert_eq!(totals.unwrap().rows, u64::from(count));
    let [first, second] = [0, 1].map(|index| &sent[index].batches[0].offsets);
    assert!(first.len() <= bitshard_core::limits::ITEMS);
    assert!(second.iter().chain(first).copied().eq(0..count));
}

#[test]
fn roaring_files_are_whole_or_refused() {
    let mut bitmap: RoaringBitmap = (10..20).chain([u32::MAX]).collect();
    for with_runs in [false, true] {
        assert!(!with_runs || bitmap.optimize());
        let mut bytes = Vec::new();
        bitmap.serialize_into(&mut bytes).unwrap();
        assert_eq!(loaded("--key k", gzip(&bytes)), "k=10,11,12,13,14,15,16,17,18,19,4294967295");
        assert_refused("--key k", &bytes[..bytes.len() - 1], "not a whole portable Roaring bitmap");
        assert_refused("--key k", [&bytes[..], &bytes].concat(), "more bytes after");
    }
}

#[test]
fn quotes_are_read_as_the_tool_meant_them() {
    let tabs = CLEAN.replace(',', "\t");
    let texts = [
        tabs.replace("\ta", "\t\"a").replace("\tc", "\tc 27\""),
        tabs.replace("\ta", "\t\"a").replace("\tb", "\t\"b\" c").replace("\tc", "\t\""),
        tabs.replace("\ta\n", "\t\"a\n\n").replace("\tb", "\tb\"").replace('\t', "|"),
        tabs.replace("\ta", "\t\"two\nlines\twith\ttabs\""),
        CLEAN.replace(",a", ",\"a"),
        CLEAN.replace(",a", ",\"a\" or b").replace(",c", ",\"c"),
        CLEAN.replace(",a", r#","said \"hi\", then left""#).replace(",b", r#","ends \"so\"""#),
        CLEAN.replace(",a", ",\"a \\\"b\\\"\nc\"").replace(",b", r",C:\"),
        CLEAN.replace(",a", r#","C:\""#),
        // Lines inside quotes are a cell in CSV, and in any table that has shown that it quotes.
        CLEAN.replace(",a", ",\"a\n1,2026-03-05,x\""),
        tabs.replace("user_id", "\"user_id\"").replace("\ta", "\t\"a\n1\t2026-03-05\tx\""),
        tabs.replace("\ta", "\t\"5\"\" disk\"").replace("\tb", "\t\"b\n1\t2026-03-05\tx\""),
    ];
    for text in texts {
        assert_eq!(loaded(EVENTS, &text), LOADED, "{text:?}");
    }
    let enclosed = CLEAN.replace(",a", ",\"a").replace(",c", ",c\"");
    assert_eq!(loaded(&format!("{EVENTS} --quoting none"), &enclosed), LOADED);
    assert_eq!(loaded(&format!("{EVENTS} --quoting csv"), enclosed.replace(',', "\t")), "d:0301=7");

    let columns = format!("{NAMES} --id-column id");
    assert_eq!(loaded(&columns, "id,home\nann,\"1 Main St\nSalem, OR\"\n"), "k=ann");
    let escaped = "note,id\na\\,b,ann\ntwo\\\nlines,b\\\\ob\nC:\\,cyd\n";
    assert_eq!(loaded(&format!("{columns} --escape \\"), escaped), "k=ann,b\\ob,cyd");
    assert_refused(&format!("{columns} --escape \\"), "note,id\nx,\\N\n", "the id is missing");
}

#[test]
fn what_surrounds_the_data_is_passed_over_and_counted() {
    let (header, rows) = CLEAN.split_once('\n').unwrap();
    let barred =
        |text: &str| text.lines().map(|line| format!("| {} |\n", line.replace(',', " | "))).collect::<String>();
    for (text, kind, count) in [
        (format!("```csv\n{CLEAN}```\n"), Passed::Frame, 1),
        (format!("{CLEAN}# the end\n"), Passed::Frame, 1),
        (format!("{header}\n---+---+---\n{rows}(3 rows)\n").replace(',', " | "), Passed::Frame, 2),
        (format!("+--+\n{}+--+\n{}+--+\n3 rows in set (0.00 sec)", barred(header), barred(rows)), Passed::Frame, 3),
        (format!("{header}\n,,$\n{rows}"), Passed::Header, 1),
        (format!("{CLEAN}Grand total,,3\n"), Passed::Total, 1),
        (format!("{CLEAN},TOTAL:,3\n\n,,\n"), Passed::Total, 1),
        (format!("{CLEAN}Total,3"), Passed::Total, 1),
    ] {
        assert_eq!(loaded(EVENTS, &text), LOADED, "{text}");
        assert_eq!(requests(EVENTS, &text).1.unwrap().passed[&kind].count, count, "{text}");
    }
    let boxed = "+----+\n| id |\n+----+\n|  3 |\n| 17 |\n+----+\n2 rows in set (0.00 sec)\n";
    for text in ["# ids, sorted\nsubject\n3\n// more\n17\nTotal\n", " n\n----\n  3\n 17\n(2 rows)\n\n", boxed] {
        assert_eq!([loaded("--key k", text), loaded("--key k --format ids", text)], ["k=3,17"; 2], "{text}");
    }
    assert_eq!(loaded(NAMES, boxed), "k=3,17");
    for top in ["sep=,\nid", "March report\n\"\"\nid", "Our users\nAs of: 1 March\nid", "Our users, 2026\n"] {
        assert_eq!([NAMES, "--key k"].map(|flags| loaded(flags, format!("{top}\n3\n17\n"))), ["k=3,17"; 2], "{top}");
    }
    assert_eq!(loaded(NAMES, "Ann Lee\n\nBo Ek\nid\ncyd\n"), "k=Ann Lee,Bo Ek,id,cyd");
    assert_eq!(loaded(NAMES, "\u{feff}user_id\r\nann\r\n\u{feff}user_id\r\nbob\r\n"), "k=ann,bob");
    assert_refused("--key k", "# note\r\nid\r\n1\r\nx\r\n", "line 4: the id \"x\"");
    assert_refused("--key k", "1\nTotal\n2\n", "line 2: the id \"Total\"");
}

#[test]
fn a_user_called_total_is_kept() {
    let columns = format!("{NAMES} --id-column id");
    assert_eq!(loaded(&columns, "id,n\nann,1\nGrand Total,1\n"), "k=ann");
    assert_eq!(loaded(&columns, "id,n\na@example.com,1\nTotal,1\n"), "k=a@example.com");
    assert_eq!(loaded(&columns, "id,n\nann,1\ntotal,1\n"), "k=ann,total");
    assert_eq!(loaded("--key k --id-column id", "firm,id\nShell,1\nTotal,2\n"), "k=1,2");
    assert_eq!(
        loaded(&format!("{EVENTS} --dictionary d"), "user_id,time\nGrand total,2026-03-01"),
        "d:0301=Grand total"
    );
    assert_eq!(loaded(NAMES, "ann\ntotal\nGrand total\n"), "k=ann,total");
}

#[test]
fn json_objects_read_the_same_however_they_are_laid_out() {
    let objects =
        [(7, 1), (5, 2), (9, 1)].map(|(id, day)| format!(r#"{{"user_id":{id},"time":"2026-03-0{day}","n":"}}\""}}"#));
    let (lines, array) = (objects.join("\n"), format!("[{}]", objects.join(",")));
    let indented = |text: &str| text.replace("{\"", "{\n  \"").replace(",\"", ",\n  \"");
    for text in [
        format!("// exported today\n#x\n\n{lines}\n// end"),
        format!("```jsonl\n{lines}\n```\n"),
        format!("```json\n{}\n```\n", indented(&array)),
        objects.join(",\n"),
        indented(&lines),
        array.clone(),
    ] {
        assert_eq!(loaded(EVENTS, &text), LOADED, "{text}");
    }
    assert_eq!(loaded(&format!("{EVENTS} --skip-bad-rows"), format!("{{\"user_id\":1,\"ti\n{lines}")), LOADED);
    assert_refused(EVENTS, format!("Our events:\n{lines}"), "line 2 is JSON, but a line above it is not");
    assert_refused(EVENTS, &array[..array.len() - 1], "the JSON array is not closed");
    assert_refused(EVENTS, indented(&array[..array.len() - 2]), "line 7: a JSON object is opened and not closed");
    assert_refused(NAMES, format!("# events\n{lines}"), "--id-column");
}

#[test]
fn arrays_give_their_items() {
    let numbers = r#"[17,250] ~ {17,250} ~ (17, 250) ~ ARRAY[17,250]; ~ [ 17 250] ~ "{17,250}" ~ '[17, 250]' ~ "17, 250"
        ~ ["17","250"] ~ [(17,), (250,)] ~ [/  17,/  250/]/ ~ {17}/{250}/{} ~ ids/"[17,250]" ~ '17','250'
        ~ array_agg/---------/ {17,250}/(1 row)/"#;
    for text in numbers.split('~').map(|text| text.replace('/', "\n")) {
        assert_eq!([loaded("--key k", &text), loaded(NAMES, &text)], ["k=17,250"; 2], "{text}");
    }
    let names = r#"["zo\u00eb", "O'Neil, J"] ~ ['zoë', "O'Neil, J"] ~ ('zoë','O''Neil, J') ~ {zoë,"O'Neil, J"}
        ~ {"zoë","O'Neil, J"} ~ "[""zoë"", ""O'Neil, J""]" ~ ['zoë', 'O\'Neil, J']"#;
    for text in names.split('~') {
        assert_eq!(loaded(NAMES, text), "k=zoë,O'Neil, J", "{text}");
    }
    assert_eq!(loaded(EVENTS, "user_id,time\n\"{7,9}\",2026-03-01\n[5],2026-03-02\n[],2026-03-03\n"), LOADED);
    for name in ["[deleted]", "{123e4567-e89b-12d3-a456-426614174000}", "{tag}:7", "(555) 010-0100", "{{user}}"] {
        assert_eq!(loaded(NAMES, format!("{name}\nann\n")), format!("k={name},ann"));
    }

    assert_refused(NAMES, "[17,250,900", "the array is not closed");
    assert_refused(NAMES, "[1, 2, ..., 9]", "were left out");
    assert_refused(NAMES, "{1,NULL}", "the id is missing");
    assert_refused(NAMES, "[1,2]\nann\n", "line 2: \"ann\" is outside the array");
    assert_refused("--key k", "\"1,000\"\n", "stray quote");
    assert_refused("--key k", "[[1,1772323200],[2,1772323200]]", "may be the rows of a table");
    assert_eq!(loaded("--key k --format ids", "{1,2}\n{3,4}"), "k=1,2,3,4");
    assert_eq!(requests("--key k", format!("{:?}", Vec::from_iter(0..100_000))).1.unwrap().rows, 100_000);
}

#[test]
fn roaring_bitmaps_may_be_text_or_have_64_bits() {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let wrapped = |text: String| text.as_bytes().chunks(20).flat_map(|line| [line, b"\r\n"].concat()).collect();
    let mut bitmap: RoaringBitmap = (10..15).chain([u32::MAX]).collect();
    let mut files = [Vec::new(), Vec::new(), Vec::new()];
    bitmap.serialize_into(&mut files[0]).unwrap();
    assert!(bitmap.optimize());
    bitmap.serialize_into(&mut files[1]).unwrap();
    RoaringTreemap::from_bitmaps([(0, bitmap)]).serialize_into(&mut files[2]).unwrap();
    for bytes in &files {
        let texts: [Vec<u8>; 7] = [
            bytes.clone(),
            format!("   bitmap\n----------\n \\x{}\n(1 row)\n", hex(bytes)).into(),
            format!("0x{}", hex(bytes).to_uppercase()).into(),
            format!("users\n\"{}\"\n", BASE64_STANDARD.encode(bytes)).into(),
            BASE64_URL_SAFE_NO_PAD.encode(bytes).into(),
            wrapped(hex(bytes)),
            wrapped(BASE64_STANDARD.encode(bytes)),
        ];
        for text in texts {
            assert_eq!(loaded("--key k", &text), "k=10,11,12,13,14,4294967295", "{}", text.escape_ascii());
        }
        assert_refused("--key k", hex(&bytes[..bytes.len() - 1]), "not a whole portable Roaring bitmap");
        assert_refused(&format!("{NAMES} --id-column id"), format!("id\n{}", hex(bytes)), "is a Roaring bitmap");
    }

    let mut wide = Vec::new();
    RoaringTreemap::from_iter([7, 1 << 40]).serialize_into(&mut wide).unwrap();
    assert_refused("--key k", &wide, "has the id 1099511627776, which is over the largest offset");
    assert_eq!(loaded(NAMES, &wide), "k=7,1099511627776");
    for name in ["3b30c1f0e2a94d7788aa01b2c3d4e5f6", "Ozan", "Ojas"] {
        assert_eq!(loaded(NAMES, format!("{name}\n")), format!("k={name}"));
    }
}

#[test]
fn an_hourly_key_needs_an_hour() {
    let hourly = EVENTS.replace("%d", "%d:%H");
    assert_eq!(loaded(&hourly, "user_id,time\n1,2026-03-01T09:59Z\n2,2026-03-01T10Z\n"), "d:0301:09=1 d:0301:10=2");
    assert_refused(&hourly, CLEAN, "line 2: the time \"2026-03-01\" has no hour");
}

#[test]
fn no_bytes_cause_a_panic() {
    let mut random = fastrand::Rng::with_seed(7);
    let alphabet = "0129,;\"'\\#|\n\r -/:.+TZeE{}[]()é年".as_bytes();
    let texts =
        [CLEAN, "ids\n\"[\"\"a\"\", 2]\"\n", "[{\"user_id\": [1], \"time\": \"1.7723565E9\"}]", "\\x3b300000010000"];
    for text in texts.into_iter().cycle().take(1000) {
        let mut bytes = text.as_bytes().to_vec();
        for _ in 0..random.usize(1..8) {
            bytes.insert(random.usize(..bytes.len()), alphabet[random.usize(..alphabet.len())]);
        }
        for flags in [EVENTS, "--key k --format ids", NAMES] {
            if let (sent, Ok(totals)) = requests(&format!("{flags} --rejects /dev/null"), &bytes) {
                assert_eq!(sent.is_empty(), totals.rows == 0);
            }
        }
    }
}

#[test]
fn a_list_is_read_from_numpy_and_above_a_total_with_its_figure() {
    assert_eq!(loaded("--key k", "array([1, 2, 3])\n"), "k=1,2,3");
    assert_eq!(loaded(NAMES, "array(['ann', 'bob'])\n"), "k=ann,bob");
    assert_eq!(loaded(NAMES, "ann\nbob\nGrand Total: 2\n"), loaded(NAMES, "ann\nbob\nGrand Total\n"));
}

#[test]
fn a_row_goes_into_each_pattern_whose_cells_it_has() {
    let flags = "--id-column u --time-column t --key-pattern e:%{Event}:%d --key-pattern %{geo.city} \
        --where env=prod --where env=beta --where event!=ping";
    let table = "u,t,event,env,geo.city\n1,2026-03-01,%F,prod,Oslo\n2,2026-03-02,,beta,Oslo\n\
        3,2026-03-02,buy,dev,Rome\nbad,row,ping,prod,\n4,2026-03-02,buy,prod,\n";
    let objects = r#"{"u":1,"t":"2026-03-01","event":"%F","env":"prod","geo":{"city":"Oslo"}}
        {"u":2,"t":"2026-03-02","event":null,"env":"beta","geo":{"city":"Oslo"}}
        {"u":3,"t":"2026-03-02","event":"buy","env":"dev"}
        {"event":"ping","env":"prod"}
        {"u":4,"t":"2026-03-02","event":"buy","env":"prod","geo":null}"#;
    for file in [table, objects] {
        assert_eq!(loaded(flags, file), "e:%F:01=1 Oslo=1,2 e:buy:02=4");
        let Totals { rows, unwanted, empty, .. } = requests(flags, file).1.unwrap();
        assert_eq!((rows, unwanted, Vec::from_iter(empty.into_values())), (3, 2, vec![1, 1]));
    }
}

#[test]
fn columns_and_flags_that_cannot_work_are_named() {
    let table = "u,c,n\n1,a,1.5\n2,b,x\n3,c,1\n";
    for (flags, cause) in [
        ("--key-pattern k:%{c} --max-keys 2", r#"line 4: the column "c" would give k:%{c} more than 2 keys"#),
        ("--key-pattern k:%{country}", r#"no header has the column "country""#),
        ("--key-pattern k:%{c}:%F", "needs --time-column"),
        ("--sum s=n", r#"line 3: in the column "n", "x" is not a number"#),
        (
            "--number s=n --scale 0",
            r#"line 2: in the column "n", 1.5 has more decimal places than the 0 that "s" keeps"#,
        ),
        ("--sum s=n --number s=n", r#"the key "s" is named twice"#),
        ("--property c:%{c} --key-pattern c:%{c}:%{n}", "give the property a prefix of its own"),
    ] {
        assert_refused(&format!("--id-column u {flags}"), table, cause);
    }
}

#[test]
fn a_value_that_its_key_could_not_keep_is_refused_with_its_row() {
    let sum = "--id-column u --sum s=n";
    assert_refused(
        sum,
        "u,n\n1,120.5\n2,0.30000000000000004\n",
        "line 3: in the column \"n\", 0.30000000000000004 seems",
    );
    assert_refused(sum, "u,n\n1,1e12\n2,1e-9\n", "line 3: in the column \"n\", with the 9 decimal places of");
    assert_refused(sum, "u,n\n1,1e-9\n2,1e12\n", "line 3: in the column \"n\", 1000000000000 is too large");
    let (_, totals) = requests(&format!("{sum} --sum t=m --rejects /dev/null"), "u,n,m\n1,1.125,x\n2,5,5\n");
    assert_eq!(totals.unwrap().scales, [bitshard_core::Scale::WHOLE; 2], "a bad row sets no scale");
}

#[test]
fn a_null_makes_no_key_and_an_array_is_no_cell() {
    let flags = "--id-column u --key-pattern c:%{c}";
    assert_eq!(loaded(flags, "u,c\n1,NULL\n2,\\N\n3,NA\n"), "c:NA=3");
    assert_refused(flags, r#"{"u":1,"c":["a","b"]}"#, r#"line 1: the field "c" is an array"#);
}
