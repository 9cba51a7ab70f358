//! What hitrace puts in front of a name: `H:`, and then perhaps a call chain.

/// The ids that join slices across threads and devices: `H:[chain,span,parent]#name`, in hexadecimal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Chain<'a> {
    /// The same along the whole chain.
    pub chain_id: &'a str,
    /// This step.
    pub span_id: &'a str,
    /// The step that led to it.
    pub parent_span_id: &'a str,
    /// `C` for the client's side and `S` for the server's, in the form `]#C##name`. Otherwise empty.
    pub flag: &'a str,
}

impl<'a> Chain<'a> {
    /// The chain in a marker's name, if it has one.
    pub fn of(name: &'a str) -> Option<Self> {
        Self::split(name.strip_prefix("H:")?).map(|(chain, _)| chain)
    }

    fn split(text: &'a str) -> Option<(Self, &'a str)> {
        let (ids, rest) = text.strip_prefix('[')?.split_once("]#")?;
        let is_hex = |id: &&str| !id.is_empty() && id.bytes().all(|digit| digit.is_ascii_hexdigit());
        let mut ids = ids.splitn(3, ',');
        let mut id = || ids.next().filter(is_hex);
        let (flag, rest) = rest.split_once("##").filter(|(flag, _)| matches!(*flag, "C" | "S")).unwrap_or(("", rest));
        Some((Self { chain_id: id()?, span_id: id()?, parent_span_id: id()?, flag }, rest))
    }
}

/// A name as the app gave it, without `H:` and without a call chain.
pub fn plain_name(name: &str) -> &str {
    match name.strip_prefix("H:") {
        Some(rest) => Chain::split(rest).map_or(rest, |(_, plain)| plain),
        None => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_chain_are_taken_off_a_name() {
        let chain = |flag| Some(Chain { chain_id: "8b0e", span_id: "2", parent_span_id: "1", flag });
        for (name, expected) in [("H:[8b0e,2,1]#C##Queue", chain("C")), ("H:[8b0e,2,1]#Queue", chain(""))] {
            assert_eq!((Chain::of(name), plain_name(name)), (expected, "Queue"));
        }
    }

    #[test]
    fn brackets_that_are_no_chain_stay() {
        for plain in ["[List]#3", "[1,2]#x", "[1,2,3,4]#x", "Build[1,2,3]#x"] {
            let name = format!("H:{plain}");
            assert_eq!((Chain::of(&name), plain_name(&name)), (None, plain));
        }
    }
}
