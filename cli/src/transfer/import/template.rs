//! A key's name with places for a row's cells, as in `ev:%{event}:%F`. A cell is put in as it is, after the date codes of
//! the text around it have been spelled out. So a `%F` in a cell stays `%F`.

use bitshard_query::literal_glob;

#[derive(Clone)]
pub struct Template {
    /// As the user wrote it.
    pub text: String,
    /// The strftime text before each column, and after the last.
    pub formats: Vec<String>,
    pub columns: Vec<String>,
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut formats, mut columns, mut format, mut rest) = (Vec::new(), Vec::new(), String::new(), text);
        while let Some((before, after)) = rest.split_once('%') {
            format += before;
            rest = if let Some(after) = after.strip_prefix('{') {
                let (column, after) = after.split_once('}').ok_or("%{ is not closed: write a column as %{name}")?;
                if column.is_empty() {
                    return Err("%{} names no column".to_owned());
                }
                formats.push(std::mem::take(&mut format));
                columns.push(column.to_owned());
                after
            } else {
                format += if after.starts_with('%') { "%%" } else { "%" };
                after.strip_prefix('%').unwrap_or(after)
            };
        }
        formats.push(format + rest);
        Ok(Self { text: text.to_owned(), formats, columns })
    }

    /// Returns the text around the columns, unless it has a date code.
    pub fn literals(&self) -> Option<Vec<String>> {
        let literal = |format: &String| (!format.replace("%%", "").contains('%')).then(|| format.replace("%%", "%"));
        self.formats.iter().map(literal).collect()
    }

    /// Returns what all the keys begin with: the text before the first date code or column.
    pub fn prefix(&self) -> String {
        let (mut prefix, mut letters) = (String::new(), self.formats[0].chars());
        while let Some(letter) = letters.next().filter(|&letter| letter != '%' || letters.next() == Some('%')) {
            prefix.push(letter);
        }
        prefix
    }
}

/// Overwrites `key` with the literals, and a cell between each two of them.
pub fn fill<'a>(key: &mut String, literals: &[String], mut cells: impl Iterator<Item = &'a str>) {
    key.clear();
    literals.iter().for_each(|literal| key.extend([literal.as_str(), cells.next().unwrap_or_default()]));
}

/// `--property`: a family of keys, of which each user is in one.
#[derive(Clone)]
pub struct Family {
    pub template: Template,
    pub literals: Vec<String>,
}

impl Family {
    pub fn parse(text: &str) -> Result<Self, String> {
        let template = Template::parse(text)?;
        let literals = template.literals().ok_or("a property has no date; for a key of each day, use --key-pattern")?;
        if template.columns.is_empty() || literals[0].is_empty() {
            return Err("expected a prefix and a column, such as country:%{country}".to_owned());
        }
        Ok(Self { template, literals })
    }

    /// Returns the glob that matches every key of the family.
    pub fn glob(&self) -> String {
        Vec::from_iter(self.literals.iter().map(|text| literal_glob(text))).join("*")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_cut_at_its_columns() {
        let template = Template::parse("e%%{x}:%F:%{a.b}%{c}%%").unwrap();
        assert_eq!((template.formats.join("|"), template.columns.join("|")), ("e%%{x}:%F:||%%".into(), "a.b|c".into()));
        assert_eq!((template.prefix(), template.literals()), ("e%{x}:".into(), None));
        assert_eq!(Family::parse("a*%%:%{c}[").unwrap().glob(), r"a\*%:*\[");
        assert!(["%{c}", "c", "c:%{c}:%F", "c:%{c", "c:%{}"].iter().all(|text| Family::parse(text).is_err()));
    }
}
