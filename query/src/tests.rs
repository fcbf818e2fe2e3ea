use bitshard_core::{
    limits,
    program::{Operator, Step},
};
use fastrand::Rng;

use super::{
    testing::{Store, evaluate, expand},
    *,
};

const KEYS: u32 = 5;

fn compiled(text: &str) -> Query {
    compile(Db::default(), text.as_bytes()).unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn refusal(text: impl AsRef<[u8]>) -> String {
    compile(Db::default(), text.as_ref()).expect_err("it must be refused").to_string()
}

/// Key `k` holds the numbers that have bit `k`, so the 32 numbers are the rows of a truth table.
fn truth_table() -> Store {
    (0..KEYS).map(|key| (format!("k:0{}", key + 1), (0..32).filter(|row| row >> key & 1 == 1).collect())).collect()
}

fn rows(holds: impl Fn(u32) -> bool) -> u32 {
    (0..32).filter(|&row| holds(row)).map(|row| 1 << row).sum()
}

/// An expression and its truth table. It has only the parentheses that `binding`, from 0 for `|` to 3 for `~`, needs.
fn random_expression(rng: &mut Rng, depth: u32, binding: usize) -> (String, u32) {
    let column = |key: u32| rows(|row| row >> key & 1 == 1);
    match if depth == 0 { 0 } else { rng.u32(..8) } {
        0 => {
            let key = rng.u32(..KEYS);
            (format!("k:0{}", key + 1), column(key))
        }
        1 | 2 => {
            let (text, table) = random_expression(rng, depth - 1, 3);
            (format!("~{text}"), !table)
        }
        3..=5 => {
            let level = rng.usize(..3);
            let [(left, a), (right, b)] = [(); 2].map(|()| random_expression(rng, depth - 1, level));
            let (sign, table) = [("|", a | b), (" ^ ", a ^ b), ("& ", a & b)][level];
            (if level < binding { format!("({left}{sign}{right})") } else { format!("{left}{sign}{right}") }, table)
        }
        _ => {
            let (mut texts, mut tables): (Vec<_>, Vec<_>) =
                (0..rng.usize(1..5)).map(|_| random_expression(rng, depth - 1, 0)).unzip();
            if rng.u32(..4) == 0 {
                let last = rng.u32(1..=KEYS);
                texts.push(format!("days(\"k:%d\", 2026-03-01, 2026-03-0{last})"));
                tables.extend((0..last).map(column));
            }
            let (all, least) = (tables.len(), rng.usize(1..tables.len() + 3));
            let atleast = format!("atleast({least}, ");
            let (name, counts) = rng
                .choice([("any(", 1..=all), ("ALL (", all..=all), ("one(", 1..=1), (&atleast, least..=all)])
                .unwrap();
            let table = rows(|row| counts.contains(&tables.iter().filter(|&table| table >> row & 1 == 1).count()));
            (format!("{name}{})", texts.join(",")), table)
        }
    }
}

#[test]
fn random_expressions_have_their_truth_tables_or_are_unbounded() {
    let (mut rng, store) = (Rng::with_seed(1), truth_table());
    let mut bounded = 0;
    for _ in 0..2_000 {
        let (text, table) = random_expression(&mut rng, 4, 0);
        // Row 0 stands for all the offsets that are in no key.
        if table & 1 == 1 {
            assert!(refusal(&text).contains("unbounded complement: intersect it with something"), "{text}");
        } else {
            let members = evaluate(&compiled(&text), &store).remove(0);
            assert_eq!(rows(|row| members.contains(&row)), table, "{text}");
            bounded += 1;
        }
    }
    assert!((500..1_500).contains(&bounded), "{bounded}");
}

/// The steps other than operands, each with its number of inputs.
fn shape(text: &str) -> Vec<(Operator, usize)> {
    let steps = compiled(text).program.into_steps();
    let shape =
        |step: &Step| if let Step::Apply(operator, inputs) = step { Some((*operator, inputs.len())) } else { None };
    steps.iter().filter_map(shape).collect()
}

#[test]
fn nested_uses_of_an_operator_are_one_step() {
    use Operator::{And, AndNot, Or, Xor};
    assert_eq!(shape("a | (b | any(c, d | a))"), [(Or, 4)]);
    assert_eq!(shape("all(a & b, c) & ~~d"), [(And, 4)]);
    assert_eq!(shape("a ^ (b ^ c)"), [(Xor, 3)]);
    assert_eq!(shape("any(days(dau:%F, 2026-01-01, 2026-01-30)) | x"), [(Or, 31)]);
    assert_eq!(shape("(a & ~b) & ~(c | d) & e"), [(Or, 3), (And, 2), (AndNot, 2)]);
    assert_eq!(shape("~(~a | ~b)"), [(And, 2)]);
    assert_eq!(shape("((a))"), []);
}

#[test]
fn keys_are_read_as_written() {
    let query = compiled(r#" dau:2026-03-01|user:{tag}:1 | any|été | "a b\"\\\x00\xFf\n" | "" | "any" "#);
    let keys: [&[u8]; 6] = [b"dau:2026-03-01", b"user:{tag}:1", b"any", "été".as_bytes(), b"a b\"\\\0\xff\n", b""];
    assert_eq!(query.keys, keys);
    let query = compiled(r#"any(days("\xff%%%Y-%-m-%-d", "2024-02-28", 2024-03-01))"#);
    assert_eq!(query.keys, [&b"\xff%2024-2-28"[..], b"\xff%2024-2-29", b"\xff%2024-3-1"]);
    assert_eq!(compile(Db::new(7).unwrap(), b"a").unwrap().db.number(), 7);
}

#[test]
fn any_key_can_be_quoted() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..2_000 {
        let key: Vec<_> = (0..rng.usize(..5)).map(|_| rng.u8(..)).collect();
        let text = quote(&key);
        assert_eq!(printable(&text), text);
        assert_eq!(compiled(&text).keys, [key]);
    }
    assert_eq!(quote(b"dau:2026-03-01"), "dau:2026-03-01");
}

#[test]
fn errors_point_at_their_place() {
    for (text, cause, place) in [
        ("", "expected a key", "column 1: <HERE>"),
        ("a && b", "expected a key", "column 4: a &<HERE>& b"),
        ("a AND b", "expected &, |, ^ or the end", "column 3: a <HERE>AND b"),
        ("dau:*", "needs double quotes", "column 5: dau:<HERE>*"),
        ("(a | b", "expected &, |, ^ or )", "column 7: (a | b<HERE>"),
        ("any(a, )", "expected a key", "column 8: any(a, <HERE>)"),
        ("any(a b)", "expected a comma or )", "column 7: any(a <HERE>b)"),
        ("a | sum(b)", "unknown function", "column 5: a | <HERE>sum(b)"),
        ("atleast(0, a)", "from 1 up", "column 9: atleast(<HERE>0, a)"),
        ("atleast(4294967296, a)", "from 1 up", "column 9: atleast(<HERE>4294967296, a)"),
        ("é | \"b", "never closed", "column 5: é | <HERE>\"b"),
        (r#""a\x4g""#, "unknown escape", r#"column 3: "a<HERE>\x4g""#),
        ("“a”", "plain double quotes", "column 1: <HERE>“a”"),
        ("a &\r\n b\t|\x1b\nc", "expected a key", r"line 2, column 5:  b\t|<HERE>\u{1b}"),
        ("days(d%F,2026-01-01,2026-01-02)", "put it in any", "column 1: <HERE>days(d%F,2026-01-01,2026..."),
        ("any(days(d%F,2026-02-30,", "a real date", "column 14: any(days(d%F,<HERE>2026-02-30,"),
        ("any(days(d%F,20260203,", "YYYY-MM-DD", "column 14: any(days(d%F,<HERE>20260203,"),
    ] {
        let error = refusal(text);
        assert!(error.contains(cause) && error.ends_with(&format!(", at {place}")), "{text}: {error}");
    }
}

#[test]
fn a_pattern_must_give_each_day_its_own_key() {
    let days = |pattern: &str, to: &str| refusal(format!("any(days(\"{pattern}\", 2026-01-01, {to}))"));
    assert!(days("dau", "2026-01-02").contains("same key, dau, for 2026-01-01 and 2026-01-02"));
    assert!(days("%-m%-d", "2026-12-31").contains("same key, 111, for 2026-01-11 and 2026-11-01"));
    assert!(days("%F", "2025-12-31").contains("ends on 2025-12-31, before it starts"));
    for pattern in ["%", "%F%H", "%.5", "%255d", "%-", "%é", "%::::z"] {
        assert!(days(pattern, "2026-01-02").contains("is not a date code"), "{pattern}");
    }
}

#[test]
fn limits_are_exact() {
    let nested = |depth| format!("{}a{}", "any(b ^ ~".repeat(depth), ")".repeat(depth));
    assert_eq!(compiled(&nested(DEPTH)).keys.len(), 2);
    assert!(refusal(nested(DEPTH + 1)).starts_with("nesting is over the limit of 64"));
    assert!(refusal("(".repeat(TEXT_BYTES)).starts_with("nesting is over"));
    assert_eq!(compiled(&format!("{}a", "~".repeat(100_000))).keys, ["a"]);
    assert!(refusal(" ".repeat(TEXT_BYTES + 1)).starts_with("the expression's length"));

    let union = |count| (0..count).map(|key| format!("k{key}")).collect::<Vec<_>>().join("|");
    assert_eq!(compiled(&union(limits::OPERANDS)).keys.len(), limits::OPERANDS);
    assert!(refusal(union(limits::OPERANDS + 1)).starts_with("the number of different keys"));
    assert!(refusal("a|".repeat(MENTIONS) + "a").starts_with("the number of keys, counting repeats"));
    assert!(refusal("k".repeat(limits::KEY_BYTES + 1)).starts_with("a key's length"));
    assert!(refusal("any(days(%F, 0000-01-01, 9999-12-31))").starts_with("the number of days"));
    let long_keys = format!("days({}%F, 2000-01-01, 2019-12-31)", "k".repeat(1_000));
    assert!(refusal(format!("any({long_keys}, {long_keys})")).starts_with("the keys' total length"));
}

#[test]
fn damaged_expressions_compile_or_get_one_short_line() {
    let (mut rng, store) = (Rng::with_seed(3), truth_table());
    let signs = b"()\"\\,~&|^%-_.:x09\r\n\0\xc3\xff ";
    for _ in 0..5_000 {
        let mut text = random_expression(&mut rng, 3, 0).0.into_bytes();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..=text.len());
            let replacement = rng.bool().then(|| signs[rng.usize(..signs.len())]);
            text.splice(at..text.len().min(at + rng.usize(..3)), replacement);
        }
        match compile(Db::default(), &text).map_err(|error| error.to_string()) {
            Ok(query) => assert_eq!(evaluate(&query, &store).len(), 1),
            Err(error) => assert!(error.len() < 400 && !error.contains(char::is_control), "{error:?}"),
        }
    }
}

#[test]
fn comparisons_and_globs_select_their_members() {
    let sets = [("n", 7..14), ("n==1", 1..2), ("c:1", 0..9), ("c:2", 8..10), ("between", 2..3)];
    let store = Store::from(sets.map(|(key, users)| (key.into(), users.collect())));
    // The offsets 7 to 13 have the values -3 to 3.
    for (text, members) in [
        ("n > 1", &[12, 13][..]),
        ("n>=1.5", &[12, 13]),
        ("n<-2", &[7]),
        ("n <= -2 | n == +3", &[7, 8, 13]),
        ("\"n\"==0.0", &[10]),
        ("n == 0.5", &[]),
        ("n != 0 & n > -2 & n < 2", &[9, 11]),
        ("c:1 & ~n >= -2 & ~c:2 & n != 9", &[7]),
        ("BETWEEN(n, -1, 1)", &[9, 10, 11]),
        ("between(n, 1, -1) | none > 0 | none != 0", &[]),
        ("n==1 | between", &[1, 2]),
        ("all(keys(\"c:*\"))", &[8]),
        ("one(keys(\"c:*\"), n < 9) & n < 9", &[10, 11, 12, 13]),
        ("c:2 & all(keys(\"none*\"))", &[]),
    ] {
        assert_eq!(Vec::from_iter(evaluate(&expand(&compiled(text), &store), &store).remove(0)), members, "{text}");
    }
    for (text, cause) in [
        ("n > x", "expected a number, such as 100, -5 or 9.99, at column 5"),
        ("n > 1e3", "expected a number"),
        ("n = 1", "to compare, write ==, at column 3"),
        ("n== 1", "write == with a space before it"),
        ("between(n, 1)", "expected a comma and a number, at column 13"),
        ("keys(\"c:*\")", "put it in any"),
        ("any(keys(c:*))", "expected a glob in double quotes"),
        ("any(keys(\"\"))", "the glob is empty"),
    ] {
        assert!(refusal(text).contains(cause), "{}", refusal(text));
    }
}
