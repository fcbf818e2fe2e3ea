//! Parses a user id as a bit offset or as a dictionary name. Each error is a message that says why the id is invalid.

use bitshard_core::limits::NAME_BYTES;

use super::roaring_file;
use crate::transfer::quoted;

/// What databases and spreadsheets write for a missing value. If accepted as a name, each of these words would count as
/// one very active user.
const NO_VALUE: [&str; 10] = ["", "null", "\\N", "NA", "N/A", "#N/A", "<NA>", "NaN", "None", "undefined"];
const SPREADSHEET_ERRORS: [&str; 5] = ["#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!"];
/// A float holds every integer of this many digits exactly.
const FLOAT_DIGITS: usize = 15;

pub fn offset(cell: &[u8]) -> Result<u32, String> {
    let id = name(cell)?;
    let refuse = |why: &str| format!("the id {} {why}", quoted(id));
    if is_digits(id) {
        return id.parse().map_err(|_| refuse("is over the largest offset, 4294967295; use --dictionary for such ids"));
    }
    let groups = || id.split([',', '.', '\'', ' ', '\u{a0}', '\u{202f}']);
    Err(refuse(if id.strip_prefix('-').is_some_and(is_digits) {
        "is negative; use --dictionary for such ids"
    } else if groups().all(is_digits) {
        "has a fraction or thousands separators; save ids as plain digits"
    } else if is_uuid(id) {
        "is a UUID; use --dictionary to give each one an offset"
    } else {
        "is not a number; use --dictionary if ids are names"
    }))
}

/// Parses a name, removing surrounding spaces and the `.0` that a floating-point column adds to integers.
pub fn name(cell: &[u8]) -> Result<&str, String> {
    let id = text(cell)?.trim();
    if is_missing(id) || SPREADSHEET_ERRORS.iter().any(|word| id.eq_ignore_ascii_case(word)) {
        return Err(if id.is_empty() {
            "the id is empty".to_owned()
        } else {
            format!("the id is missing: {}", quoted(id))
        });
    }
    let whole = id.strip_suffix(".0").or_else(|| id.strip_suffix(".00")).filter(|whole| is_digits(whole));
    if is_scientific(id) || whole.is_some_and(|whole| whole.len() > FLOAT_DIGITS) {
        return Err(format!(
            "the id {} was rounded by a spreadsheet or a float, and digits are lost; export the column again as text",
            quoted(id)
        ));
    }
    if id.contains(char::is_control) {
        return Err(format!("the id {} has a control character in it", quoted(id)));
    }
    if roaring_file::is_encoded(id.as_bytes()) {
        return Err(format!("{} is a Roaring bitmap, not an id; import it from a file of its own", quoted(id)));
    }
    exact_name(whole.unwrap_or(id).as_bytes())
}

pub fn is_missing(cell: &str) -> bool {
    NO_VALUE.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

pub fn exact_name(cell: &[u8]) -> Result<&str, String> {
    if cell.len() > NAME_BYTES {
        return Err(format!("the id {} is over the limit of {NAME_BYTES} bytes", quoted(cell)));
    }
    text(cell)
}

fn text(cell: &[u8]) -> Result<&str, String> {
    str::from_utf8(cell).map_err(|_| format!("the id {} is not UTF-8; save the file as UTF-8", quoted(cell)))
}

/// Whether a cell has a form that only ids have, and no label or prose: a number, an email address, a UUID or a hash.
pub fn has_id_form(cell: &[u8]) -> bool {
    const HASH_DIGITS: usize = 16;
    let Ok(id) = name(cell) else { return false };
    let is_email = id.split_once('@').is_some_and(|(_, domain)| domain.contains('.')) && !id.contains(' ');
    let is_hash = id.len() >= HASH_DIGITS && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_digits(id) || is_email || is_uuid(id) || is_hash
}

fn is_uuid(id: &str) -> bool {
    id.split('-').map(str::len).eq([8, 4, 4, 4, 12])
}

/// Removes the spaces and the one pair of quotes around a list's item.
pub fn unquoted(item: &[u8]) -> &[u8] {
    match item.trim_ascii() {
        [b'"', inside @ .., b'"'] | [b'\'', inside @ .., b'\''] => inside,
        bare => bare,
    }
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether `text` is in scientific notation, such as 1.23E+11. Text such as 12e34 is not, since it may be hexadecimal.
pub fn is_scientific(text: &str) -> bool {
    let Some((mantissa, exponent)) = text.split_once(['e', 'E']) else { return false };
    let (signed, digits) = exponent.strip_prefix('+').map_or((false, exponent), |digits| (true, digits));
    is_digits(digits)
        && match mantissa.split_once(['.', ',']) {
            Some((whole, fraction)) => is_digits(whole) && is_digits(fraction),
            None => signed && is_digits(mantissa),
        }
}
