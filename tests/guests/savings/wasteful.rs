//! Its argument names one way to waste memory. Built with `--cfg cut`, it follows the advice for each.
#![allow(dead_code)]

use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;
use std::sync::Mutex;

const COUNT: u64 = 10_000;
const IS_CUT: bool = cfg!(cut);

enum Event {
    Tick(u64),
    Move(u32, u32),
    #[cfg(not(cut))]
    Report([u64; 30]),
    #[cfg(cut)]
    Report(Box<[u64; 30]>),
}

struct Account {
    id: u64,
    level: u8,
    #[cfg(not(cut))]
    nickname: Option<String>,
    #[cfg(not(cut))]
    tags: Vec<u32>,
}

static EVENTS: Mutex<Vec<Event>> = Mutex::new(Vec::new());
static ACCOUNTS: Mutex<BTreeMap<u64, Account>> = Mutex::new(BTreeMap::new());
static PRICES: Mutex<Option<HashMap<u64, u64>>> = Mutex::new(None);
static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn event(index: u64) -> Event {
    match index % 100 {
        0 => Event::Report([index; 30].into()),
        1..50 => Event::Tick(index),
        _ => Event::Move(1, index as u32),
    }
}

fn account(id: u64) -> (u64, Account) {
    let account = Account {
        id,
        level: id as u8,
        #[cfg(not(cut))]
        nickname: None,
        #[cfg(not(cut))]
        tags: Vec::new(),
    };
    (id, account)
}

fn line(index: u64) -> String {
    let mut line = String::with_capacity(if IS_CUT { 100 } else { 1000 });
    line += &format!("{index:100}");
    line
}

fn main() {
    match std::env::args().nth(1).unwrap().as_str() {
        "variants" => *EVENTS.lock().unwrap() = (0..COUNT).map(event).collect(),
        "fields" => ACCOUNTS.lock().unwrap().extend((0..COUNT).map(account)),
        "strings" => *LINES.lock().unwrap() = (0..1000).map(line).collect(),
        _ => {
            let mut prices = HashMap::with_capacity(if IS_CUT { 1000 } else { 50_000 });
            prices.extend((0..1000).map(|key| (key, key)));
            *PRICES.lock().unwrap() = Some(prices);
        }
    }
    black_box((&EVENTS, &ACCOUNTS, &PRICES, &LINES));
}
