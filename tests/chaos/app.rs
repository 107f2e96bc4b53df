//! The app, as a process of its own. It writes down what it accepts before it answers.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::json;

use crate::message::{self, Kind};
use crate::outage::Outage;
use crate::process::lock;

/// In the answer to every message that fails by its own fault.
pub const BAD: &str = "bad order";
/// A line of the record, in place of a number, for a body that nobody published.
pub const CORRUPT: &str = "corrupt";
pub const ACCEPTED: &str = "accepted";
/// With every 429. It is long enough for the message to move to the retry queue.
const RETRY_AFTER: &str = "Retry-After: 3\r\n";

#[derive(Default, Deserialize)]
struct Item {
    id: String,
    attempt: u64,
    replays: u64,
    data: Option<String>,
    data_base64: Option<String>,
    #[serde(skip)]
    body: Vec<u8>,
}

struct App {
    seed: u64,
    record: File,
    timeline: File,
    index: usize,
    home: PathBuf,
    sightings: Mutex<HashMap<u64, u64>>,
}

struct Answer {
    status: u16,
    headers: &'static str,
    text: String,
}

/// When an app saw each message, and when it accepted it.
pub fn timeline(home: &Path, index: usize) -> PathBuf {
    home.join(format!("app{index}.timeline"))
}

pub fn serve(seed: u64, home: &Path, index: usize) {
    let name = format!("app{index}");
    let app = App {
        seed,
        record: File::options().create(true).append(true).open(home.join(format!("{name}.accepted"))).unwrap(),
        timeline: File::options().create(true).append(true).open(timeline(home, index)).unwrap(),
        index,
        home: home.into(),
        sightings: Default::default(),
    };
    let socket = home.join(format!("{name}.sock"));
    let _ = fs::remove_file(&socket);
    let listener = UnixListener::bind(socket).unwrap();
    std::thread::scope(|scope| {
        for stream in listener.incoming().flatten() {
            scope.spawn(|| app.serve_connection(stream));
        }
    });
}

impl App {
    fn serve_connection(&self, stream: UnixStream) -> io::Result<()> {
        let mut reader = BufReader::new(&stream);
        loop {
            let (mut item, mut length, mut line) = (Item::default(), 0, Vec::new());
            while line != b"\r\n" {
                line.clear();
                if reader.read_until(b'\n', &mut line)? == 0 {
                    return Ok(());
                }
                let text = String::from_utf8_lossy(&line);
                let Some((name, value)) = text.split_once(':') else { continue };
                match name.to_ascii_lowercase().as_str() {
                    "content-length" => length = value.trim().parse().unwrap(),
                    "redrive-id" => item.id = value.trim().into(),
                    "redrive-attempt" => item.attempt = value.trim().parse().unwrap(),
                    "redrive-replays" => item.replays = value.trim().parse().unwrap(),
                    _ => {}
                }
            }
            item.body = vec![0; length];
            reader.read_exact(&mut item.body)?;
            let Answer { status, headers, text } = match item.body.first() {
                None => self.answer(&[], false),
                Some(b'[') => self.answer(&batch(&item.body), true),
                Some(_) => self.answer(&[item], false),
            };
            let answer = format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\n\r\n{text}", text.len());
            (&stream).write_all(answer.as_bytes())?;
        }
    }

    fn answer(&self, items: &[Item], is_batch: bool) -> Answer {
        self.note(items.iter().filter_map(|item| message::number_of(&item.body)), "seen");
        let has = |outage: Outage| outage.flag(&self.home).exists();
        let plain = |status, text: &str| Answer { status, headers: "", text: text.into() };
        if has(Outage::OneApp(self.index)) || has(Outage::AllApps) {
            return plain(500, "outage");
        } else if jiff::Timestamp::now().as_second() % 2 == 1 && has(Outage::Flapping) {
            return plain(500, "flapping");
        }
        let (mut accepted, mut failed) = (String::new(), Vec::new());
        for item in items {
            let number = message::number_of(&item.body);
            let Some(number) = number.filter(|number| message::make(self.seed, *number).body == item.body) else {
                accepted += &format!("{CORRUPT} {}\n", item.id);
                continue;
            };
            let tenant = message::tenant(self.seed, number);
            match message::kind(self.seed, number) {
                _ if tenant == 0 && has(Outage::TenantBusy) => failed.push((item, 503, "busy")),
                _ if tenant == 1 && has(Outage::TenantThrottled) => failed.push((item, 429, "throttled")),
                Kind::Broken => return plain(500, BAD),
                Kind::Rejected => failed.push((item, 422, BAD)),
                Kind::Fixable if item.replays == 0 => failed.push((item, 422, BAD)),
                Kind::Flaky if self.count_request(number).max(item.attempt) <= 1 + number % 2 => {
                    failed.push((item, 500, "flaky"))
                }
                _ => accepted += &format!("{number}\n"),
            }
        }
        self.note(accepted.lines().filter_map(|line| line.parse().ok()), ACCEPTED);
        (&self.record).write_all(accepted.as_bytes()).unwrap();
        let headers = if failed.iter().any(|(_, status, _)| *status == 429) { RETRY_AFTER } else { "" };
        match failed.first() {
            None => plain(200, ""),
            Some((_, status, error)) if !is_batch => Answer { headers, ..plain(*status, error) },
            Some(_) => {
                let failed =
                    failed.iter().map(|(item, status, error)| json!({"id": item.id, "status": status, "error": error}));
                Answer { status: 207, headers, text: json!({"failed": failed.collect::<Vec<_>>()}).to_string() }
            }
        }
    }

    fn note(&self, numbers: impl Iterator<Item = u64>, what: &str) {
        let now = jiff::Timestamp::now().as_nanosecond();
        let lines: String = numbers.map(|number| format!("{number} {now} {what}\n")).collect();
        (&self.timeline).write_all(lines.as_bytes()).unwrap();
    }

    fn count_request(&self, number: u64) -> u64 {
        *lock(&self.sightings).entry(number).and_modify(|count| *count += 1).or_insert(1)
    }
}

fn batch(body: &[u8]) -> Vec<Item> {
    let mut items: Vec<Item> = serde_json::from_slice(body).unwrap();
    for item in &mut items {
        let binary = item.data_base64.take().map(|text| BASE64_STANDARD.decode(text).unwrap());
        item.body = binary.or(item.data.take().map(String::into_bytes)).unwrap();
    }
    items
}
