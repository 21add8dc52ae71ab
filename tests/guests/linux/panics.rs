// Built with --test: threads, a caught panic, and a backtrace that the program reads from itself.
#[test]
fn sums_across_threads() {
    let workers: Vec<_> = (0..4_u64).map(|rank| std::thread::spawn(move || rank * 10)).collect();
    assert_eq!(workers.into_iter().map(|worker| worker.join().unwrap()).sum::<u64>(), 60);
}

#[test]
fn fails_with_a_backtrace() {
    panic!("on purpose");
}
