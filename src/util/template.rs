//! URI templates with `{name}` for one segment, and at most one `{+name}` for any number.

use crate::util::uri;

pub struct Template {
    /// One more than there are variables: the text before each, and after the last.
    literals: Vec<String>,
    pub variables: Vec<String>,
    /// Which variable may span segments.
    pub spanning: Option<usize>,
}

impl Template {
    pub fn parse(text: &str) -> Result<Template, String> {
        let mut parts = text.split('{');
        let mut template = Template {
            literals: parts.next().into_iter().map(Into::into).collect(),
            variables: Vec::new(),
            spanning: None,
        };
        for part in parts {
            let (expression, literal) = part.split_once('}').ok_or("a { is never closed")?;
            let name = expression.strip_prefix('+').unwrap_or(expression);
            if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                return Err(format!("{{{expression}}} is not supported; write {{name}} or {{+name}}"));
            } else if template.literals.last().is_some_and(String::is_empty) {
                return Err(format!("nothing comes before {{{expression}}} to tell where it starts"));
            } else if name != expression && template.spanning.replace(template.variables.len()).is_some() {
                return Err("only one variable may be written {+name}".into());
            }
            template.variables.push(name.into());
            template.literals.push(literal.into());
        }
        if template.literals.iter().any(|literal| literal.contains('}')) {
            Err("a } closes nothing".into())
        } else {
            Ok(template)
        }
    }

    /// Each variable's value, decoded. One that spans segments, or else the last, takes what the others leave.
    pub fn matches(&self, uri: &str) -> Option<Vec<String>> {
        let mut rest = uri.strip_prefix(&self.literals[0])?;
        let Some(last) = self.variables.len().checked_sub(1) else { return rest.is_empty().then(Vec::new) };
        rest = rest.strip_suffix(&self.literals[last + 1])?;
        let (greedy, mut values) = (self.spanning.unwrap_or(last), vec![""; last + 1]);
        for (value, literal) in values.iter_mut().zip(&self.literals[1..]).take(greedy) {
            (*value, rest) = rest.split_once(literal)?;
        }
        for (value, literal) in values.iter_mut().zip(&self.literals).skip(greedy + 1).rev() {
            (rest, *value) = rest.rsplit_once(literal)?;
        }
        values[greedy] = rest;
        let fits = |(index, value): &(usize, &str)| {
            !value.is_empty() && (self.spanning == Some(*index) || !value.contains('/'))
        };
        values.into_iter().enumerate().map(|pair| uri::decode_strictly(Some(pair).filter(fits)?.1)).collect()
    }

    /// For a template of one variable.
    pub fn expand(&self, value: &str) -> String {
        self.literals.join(&uri::encode(value.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_has_one_reading_or_none() {
        let cases = [
            ("a://b", "a://b", Some("")),
            ("a://b", "a://bc", None),
            ("a://{x}/data", "a://1%2F2/data", Some("1/2")),
            ("a://{x}/data", "a://1/2/data", None),
            ("a://{x}/data", "a:///data", None),
            ("a://{x}-{y}", "a://1-2-3", Some("1 2-3")),
            ("a://{x}/{+path}/{y}.{z}", "a://1/2/3/4.5.6", Some("1 2/3 4.5 6")),
            ("a://{+path}", "a://%zz", None),
            ("a://{+path}", "a://%ff", None),
        ];
        for (template, uri, values) in cases {
            let found = Template::parse(template).unwrap().matches(uri);
            assert_eq!(found.map(|values| values.join(" ")).as_deref(), values, "{template} on {uri}");
        }
        for template in ["a://{x}{y}", "a://{+x}/{+y}", "a://{?x}", "a://{x", "a://x}", "{x}"] {
            assert!(Template::parse(template).is_err(), "{template}");
        }
    }
}
