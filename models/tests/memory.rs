//! A program of its own, since a limit holds for the whole process.

#[cfg(target_os = "linux")]
#[test]
fn what_is_available_fits_in_the_address_space() {
    const LIMIT: u64 = 500_000_000;
    rlimit::Resource::AS.set(LIMIT, LIMIT).unwrap();
    let available = skipfill_models::available_memory();
    assert!((1..LIMIT).contains(&available), "{available}");
    Vec::<u8>::new().try_reserve_exact(available as usize / 2).unwrap();
}
