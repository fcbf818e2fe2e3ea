//! Finds where a list's ids start, below any comments, titles and header.
//!
//! With a dictionary, any word could be a user. So a first line is passed over only if it is named as a column of ids
//! is, or is underlined. A line that merely stands out from the ids below it is imported, with a warning.

use anyhow::{Result, bail};

use super::{
    array, id, lines,
    loader::{Loader, Passed},
    margins::{self, Total},
    roaring_file,
};
use crate::transfer::quoted;

/// How many lines are looked at to tell the form of a list's ids.
const SAMPLE_LINES: usize = 100;
/// The most lines of titles above a list.
const TITLE_LINES: usize = 10;
/// The words with which the name of a column of ids ends.
const ID_WORDS: &str = "id ids uid uids uuid uuids guid guids email emails identifier";
/// The other words of such names.
const COLUMN_WORDS: &str = "user users name names username usernames login customer customers account accounts member \
    members visitor visitors subscriber subscribers contact contacts person people player client device profile \
    recipient employee distinct anonymous external pseudo unique primary hashed app session e key number offset value \
    column phone mail address addresses hash md5 sha1 sha256";
/// What databases call a column that a query did not name.
const UNNAMED_COLUMNS: [&str; 6] = ["?column?", "column0", "column1", "_col0", "_c0", "f0_"];

/// Where a list's ids start.
#[derive(Clone, Copy)]
pub struct Start<'a> {
    /// What is left of the text's first bytes.
    pub head: &'a [u8],
    pub line: u64,
    pub header: Option<&'a [u8]>,
    /// Whether the list is drawn in a box, with a bar on each side of an id.
    pub boxed: bool,
}

impl Start<'_> {
    /// Whether the first ids all have a form that no word has.
    pub fn has_only_ids(self) -> bool {
        self.has_only(id::has_id_form)
    }

    fn has_only(self, kind: impl Fn(&[u8]) -> bool) -> bool {
        let mut values = self.values().take(SAMPLE_LINES).filter(|value| Total::labelled(value).is_none()).peekable();
        values.peek().is_some() && values.all(kind)
    }

    /// Yields the value on each line. The head's last line may be cut off, but a sample seldom reaches it.
    fn values(&self) -> impl Iterator<Item = &[u8]> {
        lines::of(self.head).filter(|line| !margins::is_filler(line)).map(value)
    }

    fn below(self) -> Self {
        Self { head: lines::split_first(self.head).1, line: self.line + 1, ..self }
    }

    /// Moves past the lines that hold no value, and gives `passed` those that are not blank.
    fn past_filler(mut self, mut passed: impl FnMut(&[u8])) -> Self {
        while let (line, [_, ..]) = lines::split_first(self.head)
            && margins::is_filler(line)
        {
            if margins::is_frame(line) || margins::is_comment(line) {
                passed(line);
            }
            self.boxed |= margins::is_rule(line) && matches!(line.first(), Some(b'+' | b'|'));
            self = self.below();
        }
        self
    }
}

#[derive(Debug, PartialEq)]
enum FirstLine {
    Id,
    Header,
    /// It is probably an id, but unlike the others.
    Odd,
    /// It is as likely to be a header as an id.
    Ambiguous,
}

/// Passes over what stands above the ids. `declared` is whether `--format` was given, which makes any name an id.
pub fn pass<'a>(head: &'a [u8], declared: bool, loader: &mut Loader) -> Result<Start<'a>> {
    let top = Start { head, line: 1, header: None, boxed: false };
    let mut start = top.past_filler(|line| loader.pass_over(Passed::Frame, line));
    if declared && loader.takes_names() {
        return Ok(start);
    }
    for _ in 0..count_titles(start, loader.takes_names()) {
        loader.pass_over(Passed::Title, lines::split_first(start.head).0);
        start = start.below().past_filler(|line| loader.pass_over(Passed::Frame, line));
    }
    let (line, _) = lines::split_first(start.head);
    let first = quoted(first_cell(line));
    match judge(start, loader.takes_names()) {
        FirstLine::Id => {}
        FirstLine::Header => {
            loader.pass_over(Passed::Header, line);
            let below = Start { header: Some(line), ..start.below() };
            return Ok(below.past_filler(|line| loader.pass_over(Passed::Frame, line)));
        }
        FirstLine::Odd => loader
            .warn(start.line, &format!("{first} was imported as an id; if it is a header, give --id-column {first}"))?,
        FirstLine::Ambiguous => bail!(
            "line {}: {first} looks like a header; give --id-column {first}, or --format ids if it is an id",
            start.line
        ),
    }
    Ok(start)
}

/// Counts the lines of prose above a list. They are titles only if a header follows them, and either a gap or the form
/// of the ids shows that they are not people's names.
fn count_titles(mut start: Start, named: bool) -> usize {
    for count in 0..=TITLE_LINES {
        if judge(start, named) == FirstLine::Header {
            return if count > 0 && start.below().has_only_ids() { count } else { 0 };
        }
        let (line, rest) = lines::split_first(start.head);
        let is_above_gap = margins::is_filler(lines::split_first(rest).0);
        start = start.below().past_filler(|_| {});
        if !is_prose(value(line)) {
            break;
        } else if is_above_gap && (judge(start, named) == FirstLine::Header || start.has_only_ids()) {
            return count + 1;
        }
    }
    0
}

fn is_prose(text: &[u8]) -> bool {
    String::from_utf8_lossy(text).starts_with(char::is_alphabetic) && text.contains(&b' ') && !text.contains(&b'@')
}

fn judge(start: Start, named: bool) -> FirstLine {
    let (line, rest) = lines::split_first(start.head);
    let (first, name) = (value(line), Name::of(first_cell(line)));
    if id::name(first_cell(line)).is_err() || id::has_id_form(first) {
        return FirstLine::Id;
    }
    if first != first_cell(line) {
        // The line has several values, as a table's header does.
        return if name >= Name::Common { FirstLine::Ambiguous } else { FirstLine::Id };
    }

    let below = start.below().past_filler(|_| {});
    let second = lines::split_first(rest).0;
    let is_underlined = margins::is_rule(second) && (second.len() >= first.len() || second.contains(&b'|'));
    let is_above_one_value = array::begins(below.head, named) || roaring_file::is_encoded(below.head);
    let stands_out = below.has_only_ids();
    let is_above_numbered = below.has_only(|value| value.iter().any(u8::is_ascii_digit));
    let is_among_its_like = below.values().next().is_some_and(|next| next != first && Name::of(next) == Name::Possible);
    match name {
        _ if is_underlined => FirstLine::Header,
        Name::Unlikely if named && stands_out && is_prose(first) => FirstLine::Odd,
        Name::Unlikely => FirstLine::Id,
        Name::Sure => FirstLine::Header,
        Name::Possible if is_among_its_like && first.iter().any(u8::is_ascii_digit) => FirstLine::Id,
        _ if is_above_one_value || (stands_out && !named) => FirstLine::Header,
        Name::Possible | Name::Common if stands_out || is_above_numbered => FirstLine::Header,
        Name::Common => FirstLine::Ambiguous,
        Name::Possible if named && !is_among_its_like => FirstLine::Odd,
        Name::Word if stands_out => FirstLine::Odd,
        Name::Possible | Name::Word => FirstLine::Id,
    }
}

/// How much a text, by itself, looks like the name of a column of ids.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Name {
    /// It has a number, or a mark that such names do not have.
    Unlikely,
    Word,
    /// Such as `customer` or `shopper_id`.
    Possible,
    /// Such as `user`, which is common both as a column and as an account.
    Common,
    /// Such as `id` or `distinct_id`.
    Sure,
}

impl Name {
    fn of(text: &[u8]) -> Self {
        if UNNAMED_COLUMNS.iter().any(|name| text.eq_ignore_ascii_case(name.as_bytes())) {
            return Self::Possible;
        }
        let Some(words) = words(text) else { return Self::Unlikely };
        let among = |list: &str, word: &str| list.split(' ').any(|known| known == word);
        // `userid` and `USERID` have no mark between their words.
        let is_joined = |word: &str| {
            let mut stems = ID_WORDS.split(' ').filter_map(|end| word.strip_suffix(end));
            stems.any(|stem| stem.len() > 1 && among(COLUMN_WORDS, stem))
        };
        let is_id = |word: &String| among(ID_WORDS, word) || is_joined(word);
        let is_known = words.iter().all(|word| is_id(word) || among(COLUMN_WORDS, word));
        match (is_known, words.last().is_some_and(is_id)) {
            (true, true) => Self::Sure,
            (true, false) if words.len() > 1 => Self::Sure,
            _ if matches!(&words.concat()[..], "user" | "name") => Self::Common,
            (true, false) | (false, true) => Self::Possible,
            (false, false) if text.iter().any(u8::is_ascii_digit) => Self::Unlikely,
            (false, false) => Self::Word,
        }
    }
}

fn first_cell(line: &[u8]) -> &[u8] {
    let mut cells = line.split(|byte| b",;\t|".contains(byte)).map(id::unquoted);
    cells.find(|cell| !cell.is_empty()).unwrap_or_default()
}

/// Returns a line without the quotes, bars and empty cells around its value.
fn value(line: &[u8]) -> &[u8] {
    let is_edge = |byte: &&u8| b",;| \t".contains(byte);
    let line = &line[line.iter().take_while(is_edge).count()..];
    id::unquoted(&line[..line.len() - line.iter().rev().take_while(is_edge).count()])
}

/// Splits a name such as `distinct_id`, `User ID` or `userId` into lower-case words. Returns `None` if a word starts
/// with a digit, or if it has a mark that the names of columns do not have.
fn words(name: &[u8]) -> Option<Vec<String>> {
    let (mut spaced, mut after_lower) = (String::new(), false);
    for letter in str::from_utf8(name).ok()?.chars() {
        if "_-.:$() ".contains(letter) || (after_lower && letter.is_uppercase()) {
            spaced.push(' ');
        } else if !letter.is_alphanumeric() {
            return None;
        }
        spaced.extend(letter.to_lowercase().filter(|letter| letter.is_alphanumeric()));
        after_lower = letter.is_lowercase();
    }
    let words = Vec::from_iter(spaced.split_whitespace().map(str::to_owned));
    (!words.is_empty() && words.iter().all(|word| word.starts_with(char::is_alphabetic))).then_some(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_a_header_only_on_good_evidence() {
        for (expected, lists) in [
            (
                FirstLine::Header,
                "distinct_id/ann/bob ~ User ID/ann ~ USERID/ann ~ \"E-mail address\"/ann ~ $device_id/x1 ~ user_id \
                ~ member/a@example.com ~ shopperId/17/18 ~ f0_/17 ~ who/-----/ann ~ array_agg/{1,2} \
                ~ visitor_key/ann ~ login/u1/u2 ~ ga4_id/17.5/18.6 ~ email_sha256/a@example.com ~ user_id_hash/x ~ user:id/17",
            ),
            (
                FirstLine::Id,
                "ann/bob ~ Eid/ann ~ annabel/--/bob ~ madrid/paris ~ david/ann ~ a_id/b_id ~ user1/user2 ~ 17/ann ~ NULL/17 ~ u7/17 \
                ~ a1_id/b1_id ~ id:17/id:18",
            ),
            (FirstLine::Odd, "admin/a@example.com/b@example.com ~ bali_id/ann ~ mail/www ~ guest/17 ~ customer/ann"),
            (FirstLine::Ambiguous, "user/admin/root ~ Name/ann ~ user_id,time/1,2"),
        ] {
            for list in lists.split('~') {
                let text = list.trim().replace('/', "\n") + "\n";
                assert_eq!(
                    judge(Start { head: text.as_bytes(), line: 1, header: None, boxed: false }, true),
                    expected,
                    "{list}"
                );
            }
        }
    }
}
