//! Reads one marker. Where spellings are ambiguous, it decides as SmartPerf's reader does.

/// One marker, borrowed from its text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Marker<'a> {
    /// The process that the writer named. An end may name none.
    pub pid: Option<u32>,
    /// What it marks.
    pub kind: Kind<'a>,
    /// The level and tags, which only the new spelling has.
    pub label: Option<Label<'a>>,
    /// The new spelling's `key=value,key=value`. Otherwise empty.
    pub arguments: &'a str,
}

/// What a marker marks. Names keep their `H:`, which [`plain_name`](crate::plain_name) takes off.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Kind<'a> {
    /// `B`: a slice begins on this thread. `whole` is `name` with its label and arguments, which is what SmartPerf
    /// shows as the name.
    Begin { name: &'a str, whole: &'a str },
    /// `E`: the thread's innermost slice ends.
    End,
    /// `S`, or Android's `G`: an async slice begins. `category` is the track for `G`, and may be empty.
    AsyncBegin { name: &'a str, id: i64, category: &'a str },
    /// `F`: the async slice with this process, name and id ends.
    AsyncEnd { name: &'a str, id: i64 },
    /// Android's `H`: the slice that `G` began on this track with this id ends. Newer versions give no `name`.
    TrackEnd { track: &'a str, name: &'a str, id: i64 },
    /// `C`: a counter of the process has a new value.
    Counter { name: &'a str, value: i64 },
    /// Android's `I` and `N`: a moment on this thread, or on a named `track`.
    Instant { name: &'a str, track: &'a str },
}

/// The new spelling's `I3062`: a level, then two digits for each tag's bit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Label<'a> {
    /// `D` debug, `I` info, `C` critical or `M` commercial.
    pub level: char,
    /// The digits as they were written.
    pub digits: &'a str,
    /// The mask that they spell.
    pub tags: u64,
}

impl<'a> Marker<'a> {
    /// `None` for text that is no marker, such as a line of someone's log.
    pub fn parse(text: &'a str) -> Option<Self> {
        let text = text.strip_suffix('\n').unwrap_or(text);
        let (phase, rest) = field(text);
        let (pid, rest) = field(rest);
        let pid = pid.parse::<u32>().ok();
        let marker = |kind, label, arguments| Some(Self { pid, kind, label, arguments });
        if phase == "E" {
            return marker(Kind::End, Label::parse(rest), "");
        }
        pid?;
        match phase {
            "B" => {
                let whole = non_empty(rest.trim_end_matches(' '))?;
                let (name, tail) = field(whole);
                let (label, arguments) = field(tail);
                match Label::parse(label) {
                    Some(label) => marker(Kind::Begin { name: non_empty(name)?, whole }, Some(label), arguments),
                    None => marker(Kind::Begin { name: whole, whole }, None, ""),
                }
            }
            "S" | "F" | "C" => {
                let (name, rest) = rest.split_once('|').or_else(|| rest.trim_end_matches(' ').rsplit_once(' '))?;
                let (number, tail) = field(rest);
                let (name, number) = (non_empty(name)?, number.trim_end_matches(' ').parse().ok()?);
                let (label, tail) = field(tail);
                let (category, arguments) = field(tail);
                let kind = match phase {
                    "S" => Kind::AsyncBegin { name, id: number, category },
                    "F" => Kind::AsyncEnd { name, id: number },
                    _ => Kind::Counter { name, value: number },
                };
                marker(kind, Label::parse(label), arguments)
            }
            "G" | "H" => {
                let (rest, id) = rest.rsplit_once('|')?;
                let ((track, name), id) = (field(rest), id.parse().ok()?);
                let kind = match phase {
                    "G" => Kind::AsyncBegin { name: non_empty(name)?, id, category: non_empty(track)? },
                    _ => Kind::TrackEnd { track: non_empty(track)?, name, id },
                };
                marker(kind, None, "")
            }
            "I" => marker(Kind::Instant { name: non_empty(rest)?, track: "" }, None, ""),
            "N" => {
                let (track, name) = field(rest);
                marker(Kind::Instant { name: non_empty(name)?, track }, None, "")
            }
            _ => None,
        }
    }

    /// The mask of its tags. Zero when its spelling has none.
    pub fn tags(&self) -> u64 {
        self.label.map_or(0, |label| label.tags)
    }
}

impl<'a> Label<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let digits = text.strip_prefix(['D', 'I', 'C', 'M']).and_then(non_empty)?;
        let mut tags = 0;
        for pair in digits.as_bytes().chunks(2) {
            let &[tens @ b'0'..=b'9', ones @ b'0'..=b'9'] = pair else { return None };
            tags |= 1u64.checked_shl(u32::from((tens - b'0') * 10 + (ones - b'0')))?;
        }
        Some(Self { level: text.chars().next()?, digits, tags })
    }
}

fn field(text: &str) -> (&str, &str) {
    text.split_once('|').unwrap_or((text, ""))
}

fn non_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(text: &str) -> Kind<'_> {
        Marker::parse(text).unwrap_or_else(|| panic!("{text:?} was refused")).kind
    }

    #[test]
    fn old_new_and_android_spellings_mean_the_same() {
        for text in ["S|7|H:load page 3", "S|7|H:load page|3\n", "S|7|H:load page|3|I62", "S|7|H:load page 3 "] {
            assert_eq!(kind(text), Kind::AsyncBegin { name: "H:load page", id: 3, category: "" });
        }
        for text in ["F|7|H:load page 3", "F|7|H:load page|3", "F|7|H:load page|3|M62\n"] {
            assert_eq!(kind(text), Kind::AsyncEnd { name: "H:load page", id: 3 });
        }
        for text in ["C|7|queue -5000000000", "C|7|queue|-5000000000", "C|7|queue|-5000000000|M62"] {
            assert_eq!(kind(text), Kind::Counter { name: "queue", value: -5_000_000_000 });
        }
        for text in ["B|7|H:draw ", "B|7|H:draw\n", "B|7|H:draw|I62", "B|7|H:draw|I62|a=1"] {
            assert!(matches!(kind(text), Kind::Begin { name: "H:draw", .. }), "{text}");
        }
        for text in ["E", "E\n", "E|", "E|7", "E|7|", "E|7|M62\n"] {
            assert_eq!(kind(text), Kind::End);
        }
    }

    #[test]
    fn the_new_spelling_gives_level_tags_category_and_arguments() {
        let marker = Marker::parse("S|7|H:load|3|M3062|pages|k=v,k2=v|2").unwrap();
        assert_eq!(marker.kind, Kind::AsyncBegin { name: "H:load", id: 3, category: "pages" });
        assert_eq!(marker.label, Some(Label { level: 'M', digits: "3062", tags: 1 << 30 | 1 << 62 }));
        assert_eq!((marker.pid, marker.arguments), (Some(7), "k=v,k2=v|2"));
        assert_eq!(kind("B|7|H:draw|I62|a=1"), Kind::Begin { name: "H:draw", whole: "H:draw|I62|a=1" });
        assert_eq!(Marker::parse("E|7|I39").unwrap().tags(), 1 << 39);
    }

    #[test]
    fn a_bar_that_starts_no_label_is_part_of_a_slices_name() {
        for name in ["a|b", "a|I6", "a|I64", "a|I", "a|X62"] {
            assert_eq!(kind(&format!("B|7|{name}")), Kind::Begin { name, whole: name });
        }
    }

    #[test]
    fn androids_tracks_and_instants_are_read() {
        assert_eq!(kind("G|7|net|get|3"), Kind::AsyncBegin { name: "get", id: 3, category: "net" });
        assert_eq!(kind("H|7|net|get|3"), Kind::TrackEnd { track: "net", name: "get", id: 3 });
        assert_eq!(kind("H|7|net|3"), Kind::TrackEnd { track: "net", name: "", id: 3 });
        assert_eq!(kind("I|7|tap"), Kind::Instant { name: "tap", track: "" });
        assert_eq!(kind("N|7|input|tap"), Kind::Instant { name: "tap", track: "input" });
    }

    #[test]
    fn other_text_is_no_marker() {
        let others = ["", "hello", "Error", "B", "B|7", "B|7|", "B|7|  ", "B|x|a", " B|7|a", "C|7|a|1.5", "C|7|a|0x10"];
        for text in others.into_iter().chain(["S|7|a", "S|7||3", "G|7|a|3", "trace_event_clock_sync: parent_ts=1"]) {
            assert_eq!(Marker::parse(text), None, "{text:?}");
        }
    }
}
