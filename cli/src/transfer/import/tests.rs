//! Tests the importer from a file's bytes to its `Ingest` requests, on files like those that real tools save.

use std::{cell::RefCell, fs, io::Write, rc::Rc};

use clap::Parser;
use flate2::{Compression, write::GzEncoder};
use roaring::RoaringBitmap;

use super::*;

const EVENTS: &str = "--id-column user_id --time-column time --key-pattern d:%m%d";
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
    let totals = read(&line.options, 0, &ProgressBar::hidden(), Box::new(outlet));
    (sent.take(), totals)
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
        ("1,2026-03-01,\"x\"y", "line 5: text follows a closing quote"),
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
    assert_refused(&flags, CLEAN.replace(",a", ",\"a"), "line 2: a quote is opened and not closed");
    assert_refused(&flags, CLEAN.replace(",a", ",\"a").replace(",c", ",\"c"), "line 2: a quote is opened");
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
    assert_refused(EVENTS, "[\n {\"user_id\": 1}]", "one JSON array");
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
    let flags = "--key k --dictionary d";
    assert_eq!(loaded(flags, " ann@example.com \n12e34\n42.0\n"), "k=ann@example.com,12e34,42");
    assert_refused(flags, "User ID\nann\n", "looks like a header");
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
    assert_eq!(totals.unwrap().rows(), u64::from(count));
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
        assert_refused("--key k", &bytes[..bytes.len() - 1], "not a whole 32-bit portable Roaring bitmap");
        assert_refused("--key k", [&bytes[..], &bytes].concat(), "more bytes after");
    }
}

#[test]
fn no_bytes_cause_a_panic() {
    let mut random = fastrand::Rng::with_seed(7);
    let alphabet = "0129,;\"\n\r -/:.+TZeE{}é年".as_bytes();
    for _ in 0..500 {
        let mut bytes = CLEAN.as_bytes().to_vec();
        for _ in 0..random.usize(1..8) {
            bytes.insert(random.usize(..bytes.len()), alphabet[random.usize(..alphabet.len())]);
        }
        for flags in [EVENTS, "--key k --format ids", "--key k --dictionary d"] {
            if let (sent, Ok(totals)) = requests(&format!("{flags} --rejects /dev/null"), &bytes) {
                assert_eq!(sent.is_empty(), totals.rows() == 0);
            }
        }
    }
}
