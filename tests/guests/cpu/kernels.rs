use std::collections::BTreeMap;

fn main() {
    let values: Vec<f32> = (0..50_000).map(|n| (n % 977) as f32 * 0.37).collect();
    let scaled: Vec<i32> = values.iter().map(|value| value.mul_add(1.5, 2.0).floor() as i32).collect();
    let mut counts = BTreeMap::new();
    scaled.iter().for_each(|value| *counts.entry(value.leading_zeros() + value.count_ones()).or_insert(0_u64) += 1);
    let text = format!("{counts:?}").repeat(50).to_uppercase();
    println!("{} {} {}", scaled.iter().sum::<i32>(), text.matches(':').count(), values.iter().sum::<f32>());
}
