//! A rate as a user types it.
#![no_main]

use pace::Rate;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(rate) = text.parse::<Rate>() {
        assert!(Rate::MIN <= rate && rate <= Rate::MAX && !rate.interval().is_zero());
        let printed: Rate = rate.to_string().parse().expect("a printed rate can be read back");
        assert!((printed.get() / rate.get() - 1.0).abs() < 0.01);
    }
});
