//! The flag that bounds the work done for a cursor's next place.

use clap::Args;

#[derive(Args)]
pub struct GuessFlags {
    /// The share of idle time for caching the places near the cursor, from 0 (off) to 1
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = parse_share)]
    pub guess_share: f64,
}

fn parse_share(share: &str) -> Result<f64, &'static str> {
    share.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("it must be a number from 0 to 1")
}
