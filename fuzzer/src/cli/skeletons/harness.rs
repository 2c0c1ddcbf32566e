#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // Call your code here. Any type that implements `Arbitrary` can take the place of `&[u8]`.
    let _ = data;
});
