//! One expression on one body, with jaq.

use std::rc::Rc;

use jaq_core::data::JustLut;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::native::{self, Fun};
use jaq_core::{Compiler, Ctx, Filter, ValT, Vars};
use jaq_json::Val;

use super::frames::{Mode, Output};
use crate::util::text;

/// jaq's parser recurses.
const MAX_DEPTH: usize = 500;
const MAX_OUTPUT: usize = crate::nats::LARGEST_PAYLOAD;
const MAX_ERROR: usize = 200;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// jaq's own `del` would change the order of keys.
const DEL: &str = "def del(f): . as $before | (f |= empty) | _in_key_order_of($before);";

pub struct Expression(Filter<JustLut<Val>>);

impl Expression {
    pub fn compile(mode: Mode, code: &str) -> Result<Self, String> {
        const NO_FILES: &str = "it may not read files";
        let at = |expected: &str, rest: &str| match rest {
            "" => format!("expected {expected} at its end"),
            _ => format!("expected {expected} at {:?}", text::clip(rest, 20)),
        };
        let (arena, defs) = (Arena::default(), jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs()));
        if mode == Mode::Where && load::parse(code, |parser| parser.term()).is_some_and(|term| assigns(&term)) {
            return Err("= assigns, which is true of every body; compare with ==".into());
        }
        let defs = defs.chain(load::parse(DEL, |parser| parser.defs()).unwrap_or_default());
        let modules = Loader::new(defs).load(&arena, File { code, path: () }).map_err(|errors| {
            let first = errors.first().and_then(|(_, error)| match error {
                load::Error::Io(_) => None,
                load::Error::Lex(errors) => errors.first().map(|(expected, rest)| at(expected.as_str(), rest)),
                load::Error::Parse(errors) => errors.first().map(|(expected, rest)| at(expected.as_str(), rest)),
            });
            first.unwrap_or(NO_FILES.into())
        })?;
        load::import(&modules, |_| Err(String::new())).map_err(|_| NO_FILES)?;
        let funs = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs()).chain([in_key_order_of()]);
        let compiled = Compiler::default().with_funs(funs.filter(|(name, ..)| *name != "env")).compile(modules);
        compiled.map(Self).map_err(|errors| match errors.first().and_then(|(_, undefined)| undefined.first()) {
            Some(("env" | "$ENV", _)) => "it may not read the environment".into(),
            Some((name, kind)) => format!("there is no {} {name}; text goes in double quotes", kind.as_str()),
            None => String::new(),
        })
    }

    /// True if any of its values is, as for jq's `select`.
    pub fn test(&self, body: &[u8]) -> Output {
        let Some(input) = parse(body) else { return Output::NotJson };
        match self.run(input).find(|value| value.as_ref().map_or(true, ValT::as_bool)) {
            Some(value) => value.map_or_else(Output::Failed, |_| Output::Value(Vec::new())),
            None => Output::Nothing,
        }
    }

    pub fn rewrite(&self, body: &[u8]) -> Output {
        let Some(input) = parse(body) else { return Output::NotJson };
        let mut value = match self.run(input.clone()).take(2).collect::<Result<Vec<_>, _>>().as_deref() {
            Ok([] | [Val::Null]) => return Output::Nothing,
            Ok([Val::Bool(_)]) if !matches!(input, Val::Bool(_)) => {
                return Output::Failed("it gives true or false, as == does; assign with =".into());
            }
            Ok([value]) => value.clone(),
            Ok(_) => return Output::Failed("it gives more than one value".into()),
            Err(why) => return Output::Failed(why.clone()),
        };
        restore_key_order(&mut value, &input);
        match value.to_string() {
            same if same == input.to_string() => Output::Value(body.to_vec()),
            large if large.len() > MAX_OUTPUT => Output::Failed("it gives more than 64 MiB".into()),
            json if is_json(json.as_bytes()) => Output::Value(json.into_bytes()),
            other => Output::Failed(format!("it gives {}, which is not JSON", text::clip(&other, MAX_ERROR))),
        }
    }

    fn run(&self, input: Val) -> impl Iterator<Item = Result<Val, String>> {
        let values = self.0.id.run((Ctx::<JustLut<Val>>::new(&self.0.lut, Vars::new([])), input));
        values.map(|value| {
            let why = |error: jaq_core::Error<Val>| text::clip(&error.to_string(), MAX_ERROR).to_owned();
            value.map_err(|exception| exception.get_err().map_or("it halts".into(), why))
        })
    }
}

fn assigns(term: &Term<&str>) -> bool {
    match term {
        Term::BinOp(_, BinaryOp::Pipe(_), last) => assigns(last),
        term => matches!(term, Term::BinOp(_, BinaryOp::Assign, _)),
    }
}

fn in_key_order_of() -> Fun<JustLut<Val>> {
    native::run::<JustLut<Val>>(("_in_key_order_of", native::v(1), |call| {
        native::unary(call, |mut value, original| {
            restore_key_order(&mut value, &original);
            Ok(value)
        })
    }))
}

/// jaq alone would take more than JSON: `NaN`, comments, keys that are numbers.
fn parse(body: &[u8]) -> Option<Val> {
    let body = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body);
    let is_shallow = || body.len() <= 2 * MAX_DEPTH || depth(body) <= MAX_DEPTH;
    (is_json(body) && is_shallow()).then(|| jaq_json::read::parse_single(body).ok())?
}

fn is_json(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok())
}

fn depth(json: &[u8]) -> usize {
    let (mut bytes, mut in_string, mut depth, mut deepest) = (json.iter(), false, 0, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => (depth, deepest) = (depth + 1, deepest.max(depth + 1)),
            b']' | b'}' if !in_string => depth -= 1,
            _ => {}
        }
    }
    deepest
}

/// jaq fills the place of a deleted key with the object's last.
fn restore_key_order(value: &mut Val, original: &Val) {
    match (value, original) {
        (Val::Obj(fields), Val::Obj(before)) if !Rc::ptr_eq(fields, before) => {
            let fields = Rc::make_mut(fields);
            if before.keys().any(|key| !fields.contains_key(key)) {
                fields.sort_by_cached_key(|key, _| before.get_index_of(key).unwrap_or(usize::MAX));
            }
            for (key, value) in fields {
                before.get(key).into_iter().for_each(|original| restore_key_order(value, original));
            }
        }
        (Val::Arr(items), Val::Arr(before)) if !Rc::ptr_eq(items, before) => {
            let originals = before.iter().chain(before.last().into_iter().cycle());
            Rc::make_mut(items)
                .iter_mut()
                .zip(originals)
                .for_each(|(item, original)| restore_key_order(item, original));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewrite(code: &str, body: &str) -> Output {
        Expression::compile(Mode::Transform, code).unwrap().rewrite(body.as_bytes())
    }

    #[test]
    fn what_is_not_touched_survives() {
        let body =
            r#"{"z":123456789012345678901234567890,"old":0,"p":1.10,"e":1E+400,"l":[{"x":1,"b":2,"a":3}],"c":"X"}"#;
        for (code, changed, to) in [
            (r#".c = "EUR""#, r#""X""#, r#""EUR""#),
            ("del(.old)", r#""old":0,"#, ""),
            (".old |= empty", r#""old":0,"#, ""),
            ("del(.l[0].x) | .m = .l | del(.l, .c)", r#""l":[{"x":1,"b":2,"a":3}],"c":"X""#, r#""m":[{"b":2,"a":3}]"#),
            ("del(.l[].x)", r#""x":1,"#, ""),
            (r#"walk(if type == "object" then del(.x) end)"#, r#""x":1,"#, ""),
        ] {
            assert_eq!(rewrite(code, body), Output::Value(body.replace(changed, to).into()), "{code}");
        }
        let spaced = "\u{feff}{ \"name\": \"M\\u00fcller\" }\r\n";
        assert_eq!(rewrite(r#".name = "Müller""#, spaced), Output::Value(spaced.into()));
    }

    #[test]
    fn only_one_json_value_is_a_new_body() {
        for body in ["", "text", "{a:1}", "NaN", "{} {}", &format!("{}{}", "[".repeat(99_999), "]".repeat(99_999))] {
            assert_eq!(rewrite(".", body), Output::NotJson);
        }
        for code in ["empty", ".missing", "select(.a == 2)"] {
            assert_eq!(rewrite(code, r#"{"a":1}"#), Output::Nothing, "{code}");
        }
        for code in [".a.b", ".a == 1", "., .", "repeat(.)", ".a = nan", "halt", r#"error("no")"#] {
            assert!(matches!(rewrite(code, r#"{"a":1}"#), Output::Failed(_)), "{code}");
        }
    }

    #[test]
    fn nothing_outside_the_body_can_be_read() {
        for code in ["env", "$ENV", "input", "inputs", r#"include "a"; ."#, r#"import "a" as $a; $a"#, "input_filename"]
        {
            assert!(Expression::compile(Mode::Transform, code).is_err(), "{code}");
        }
    }
}
