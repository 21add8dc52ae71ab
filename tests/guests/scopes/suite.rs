//! A test binary whose tests have known peaks. `EXTRA`, at compile time, adds bytes to two of them.

fn bytes(count: usize) -> Vec<u8> {
    std::hint::black_box(Vec::with_capacity(count))
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;
    use std::sync::Barrier;

    use super::bytes;

    const EXTRA: usize = if option_env!("EXTRA").is_some() { 1 } else { 0 };
    static BOTH_HOLD: Barrier = Barrier::new(2);

    #[test]
    fn large() {
        drop(bytes(5_000_000));
    }

    #[test]
    fn small() {
        let _first = bytes(1000);
        drop(bytes(300));
        drop(bytes(300 + EXTRA));
    }

    #[test]
    fn frugal() {
        drop(bytes(black_box(EXTRA)));
    }

    #[test]
    fn leaks() {
        std::mem::forget(bytes(4096));
    }

    #[test]
    fn side_by_side_a() {
        let _held = bytes(70_000);
        BOTH_HOLD.wait();
    }

    #[test]
    fn side_by_side_b() {
        let _held = bytes(80_000);
        BOTH_HOLD.wait();
    }
}
