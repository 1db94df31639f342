//! Slices in the JSON Trace Event Format. Each event is one line.

use std::fmt::{self, Display};

use serde_json::{Value, json};

use super::{Activity, Author, Ending, Slice, Trace};
use crate::RouteStats;

/// Nanoseconds, shown exactly in the format's unit.
struct Microseconds(u64);

impl Display for Microseconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

impl Trace {
    /// `routes` are the rows that the slices name.
    pub fn events<'a>(
        &'a self,
        routes: &'a [RouteStats],
        unfinished: &'a [Slice],
    ) -> impl Iterator<Item = String> + 'a {
        let slices = move || self.first.iter().chain(&self.last).chain(unfinished);
        let lanes = slices().map(|slice| slice.lane + 1).fold(1, u32::max);
        self.preamble(lanes).into_iter().chain(slices().map(move |slice| self.author.event(slice, routes)))
    }

    /// Names the tracks, and says how good the clock is and what is missing.
    fn preamble(&self, lanes: u32) -> Vec<String> {
        let author @ Author { rank, host, clock_error, .. } = &self.author;
        let name_track = |lane, name: &str| author.metadata(lane, "thread_name", &json!({ "name": name }));
        let mut events = vec![
            author.metadata(0, "process_name", &json!({ "name": format!("rank {rank} ({host})") })),
            author.metadata(0, "process_sort_index", &json!({ "sort_index": rank })),
            name_track(0, "calls"),
            author.span(0, "note", "start", [0, 0], json!({ "clock_error_ns": clock_error })),
        ];
        events.extend((1..lanes).map(|lane| name_track(lane, "overlapping calls")));
        if self.dropped > 0 {
            let (name, gap) = (format!("{} slices dropped", self.dropped), [self.gap.start, self.gap.end]);
            let details = json!({ "dropped": self.dropped, "kept": self.most });
            events.extend([name_track(lanes, "dropped"), author.span(lanes, "note", &name, gap, details)]);
        }
        events
    }
}

impl Author {
    fn event(&self, Slice { start, end, lane, activity }: &Slice, routes: &[RouteStats]) -> String {
        let span = |category, name: &str, details| self.span(*lane, category, name, [*start, *end], details);
        match activity {
            Activity::Wait(Some(peer)) => {
                span("wait", &format!("wait for rank {peer}"), json!({ "rank": peer }))
            }
            Activity::Wait(None) => span("wait", "wait", json!({})),
            Activity::Call { row, bytes, sequence, tag, team, ending } => {
                let RouteStats { kind, route, .. } = &routes[*row as usize];
                // Errors count calls from one too.
                let sequence = u64::from(*sequence) + 1;
                let mut details =
                    json!({ "route": route, "bytes": bytes, "team": **team, "sequence": sequence });
                tag.iter().for_each(|tag| details["tag"] = json!(tag));
                let remark = match ending {
                    Ending::Done => "",
                    Ending::Failed => " (failed)",
                    Ending::Unfinished => " (unfinished)",
                };
                span("call", &format!("{kind}{remark}"), details)
            }
        }
    }

    fn span(&self, lane: u32, category: &str, name: &str, [start, end]: [u64; 2], details: Value) -> String {
        let (track, name) = (self.track(lane), Value::from(name));
        let (ts, dur) = (Microseconds(start), Microseconds(end.saturating_sub(start)));
        format!(
            r#"{{"ph":"X",{track},"cat":"{category}","name":{name},"ts":{ts},"dur":{dur},"args":{details}}}"#
        )
    }

    fn metadata(&self, lane: u32, name: &str, details: &Value) -> String {
        format!(r#"{{"ph":"M",{},"name":"{name}","args":{details}}}"#, self.track(lane))
    }

    /// Viewers take process 0 for the kernel's, and want each thread's number to be unique in the trace.
    fn track(&self, lane: u32) -> String {
        let process = u64::from(self.rank) + 1;
        format!(r#""pid":{process},"tid":{}"#, process + u64::from(lane) * u64::from(self.ranks))
    }
}

#[cfg(test)]
mod tests {
    use unisono_core::Kind;

    use super::*;

    #[test]
    fn names_stay_text_and_on_one_line() {
        const NAME: &str = "\"}],\\\n\u{1}é";
        let author = Author { rank: 0, ranks: 1, host: NAME.to_owned(), clock_error: 0 };
        let folder = tempfile::tempdir().unwrap();
        let mut trace = Trace::new(author, folder.path().join("trace"), None);
        let (team, ending) = (NAME.into(), Ending::Done);
        let activity = Activity::Call { row: 0, bytes: 8, sequence: 0, tag: None, team, ending };
        trace.add(Slice { start: 1_000_007, end: 1_000_049, lane: 0, activity });
        let routes = [RouteStats { kind: Kind::Scan, route: NAME.to_owned(), calls: 1, bytes: 8 }];
        trace.save_part(&routes, &[]).unwrap();

        let file: Value = serde_json::from_slice(&std::fs::read(trace.part(0)).unwrap()).unwrap();
        let [process, .., call] = &file["traceEvents"].as_array().unwrap()[..] else { panic!("{file}") };
        assert_eq!(process["args"]["name"], format!("rank 0 ({NAME})"));
        assert_eq!(["route", "team"].map(|field| call["args"][field].as_str()), [Some(NAME); 2]);
        assert_eq!(["ts", "dur"].map(|field| call[field].to_string()), ["1000.007", "0.042"]);
    }
}
