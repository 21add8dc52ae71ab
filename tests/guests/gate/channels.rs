// The output's order depends on hash seeds and on which thread sends first.
use std::collections::HashMap;

fn main() {
    let (sender, receiver) = std::sync::mpsc::channel();
    for rank in 0..4_u64 {
        let sender = sender.clone();
        std::thread::spawn(move || {
            let table: HashMap<u64, String> = (0..2000).map(|key| (key, "x".repeat(key as usize % 90))).collect();
            sender.send((rank, table.into_keys().next()))
        });
    }
    drop(sender);
    println!("{:?} {:?}", receiver.iter().collect::<Vec<_>>(), std::io::stdin().lines().count());
}
