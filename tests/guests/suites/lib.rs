//! `PLANT` marks the places at which a test of the gate adds a byte.

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::hint::black_box;
    use std::sync::OnceLock;

    static TABLE: OnceLock<Vec<u8>> = OnceLock::new();

    fn table() -> &'static [u8] {
        TABLE.get_or_init(|| vec![1; 300_000])
    }

    // FIRST
    #[test]
    fn a_warms_the_cache() {
        assert_eq!(table().len(), 300_000);
    }
    // LAST

    #[test]
    fn big() {
        black_box(vec![1_u8; 5_000_000 /* PLANT */]);
    }

    #[test]
    fn empty() {}

    #[test]
    #[ignore = "it is slow"]
    fn ignored() {}

    #[test]
    #[should_panic]
    fn panics() {
        panic!("as it should");
    }

    #[test]
    fn threads() {
        let work = || black_box(HashMap::<u32, Vec<u8>>::from([(1, vec![1; 70_000 /* PLANT */])])).len();
        assert_eq!(std::thread::spawn(work).join().unwrap(), 1);
    }

    #[test]
    fn uses_the_cache() {
        println!("{}", table().len());
        assert!(std::env::var_os("FAIL").is_none(), "it was asked to fail");
    }
}
