//! What a stream's subject transform makes of a subject.

use super::subject;

/// `None` if `src` does not take it. An empty `src` takes all, and an empty `dest` changes nothing.
///
/// A token that a function computes is given as a wildcard. So the result may be a pattern, and so may `subject`.
pub fn transform(src: &str, dest: &str, subject: &str) -> Option<String> {
    let src = if src.is_empty() { ">" } else { src };
    if !subject::covers(src, subject.as_bytes()) {
        return None;
    }
    if dest.is_empty() {
        return Some(subject.to_owned());
    }
    let matched = || src.split('.').zip(subject.splitn(src.split('.').count(), '.'));
    let nth = |wildcard, index: usize| Some(matched().filter(|(token, _)| *token == wildcard).nth(index)?.1);
    let numbered = |number: &str| nth("*", number.parse::<usize>().ok()?.checked_sub(1)?);
    let mut tokens = Vec::new();
    for token in dest.split('.') {
        let call = token.replace(' ', "").to_ascii_lowercase();
        let call = call.strip_prefix("{{").and_then(|call| call.strip_suffix(")}}")?.split_once('('));
        tokens.push(match call {
            None if token == ">" => nth(">", 0).unwrap_or(">"),
            None => token.strip_prefix('$').and_then(numbered).unwrap_or(token),
            Some(("wildcard", number)) => numbered(number).unwrap_or("*"),
            Some(("partition" | "random" | "left" | "right", _)) => "*",
            // The others give any number of tokens.
            Some(_) => ">",
        });
        if tokens.last() == Some(&">") {
            break;
        }
    }
    Some(tokens.join("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_are_carried_over_and_functions_are_unknown() {
        for (src, dest, expected) in [
            ("s.>", "s.eu.>", Some("s.eu.a.b")),
            ("", "all.>", Some("all.s.a.b")),
            ("s.*.*", "", Some("s.a.b")),
            ("s.*.*", "$KV.$2.{{ Wildcard(1) }}", Some("$KV.b.a")),
            ("s.*.>", "p.{{partition(3, 1)}}.>", Some("p.*.b")),
            ("s.*.*", "p.{{split(1,-)}}.$2", Some("p.>")),
            ("s.*", "t.$1", None),
        ] {
            assert_eq!(transform(src, dest, "s.a.b").as_deref(), expected, "{src} to {dest}");
        }
    }
}
