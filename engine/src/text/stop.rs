//! Ends a reply at a stop string, and holds back text that may be the start of one.

#[derive(Clone)]
pub struct StopStrings {
    stops: Vec<String>,
    /// Text that may turn out to be the start of a stop string.
    held: String,
}

impl StopStrings {
    pub fn new(mut stops: Vec<String>) -> Self {
        stops.retain(|stop| !stop.is_empty());
        Self { stops, held: String::new() }
    }

    /// Returns the text that is now safe to give out, and whether a stop string followed it.
    /// Nothing is held back from the `last` piece.
    pub fn push(&mut self, piece: &str, last: bool) -> (String, bool) {
        self.held.push_str(piece);
        let Self { stops, held } = self;
        let stop_at = stops.iter().filter_map(|stop| held.find(stop)).min();
        let may_start_stop = |&at: &usize| !last && stops.iter().any(|stop| stop.starts_with(&held[at..]));
        let end = stop_at.or_else(|| held.char_indices().map(|(at, _)| at).find(may_start_stop));
        let end = end.unwrap_or(held.len());
        (held.drain(..end).collect(), stop_at.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::StopStrings;

    fn stops(stops: &[&str]) -> StopStrings {
        StopStrings::new(stops.iter().map(|&stop| stop.into()).collect())
    }

    #[test]
    fn a_stop_string_across_pieces_never_comes_out() {
        let mut stops = stops(&["énd", ""]);
        assert_eq!(stops.push("the é", false), ("the ".into(), false));
        assert_eq!(stops.push("n", false), ("".into(), false));
        assert_eq!(stops.push("ding", false), ("".into(), true));
    }

    #[test]
    fn a_false_start_comes_out_once_it_is_ruled_out_or_the_reply_ends() {
        let mut stops = stops(&["aab"]);
        assert_eq!(stops.push("aa", false), ("".into(), false));
        assert_eq!(stops.push("a", false), ("a".into(), false));
        assert_eq!(stops.push("ca", true), ("aaca".into(), false));
    }

    #[test]
    fn the_earliest_of_several_stop_strings_counts() {
        assert_eq!(stops(&["three", "two"]).push("one two three", false), ("one ".into(), true));
    }
}
