/* Gathers all of the runtime's code, including what it takes from Rust's `core`, in one section. Linkers keep an unknown
   section apart and `strip` keeps its name, so Squall can recognise the runtime's frames by their addresses. The name is
   `abi::RUNTIME_SECTION`. */
SECTIONS
{
    .squall.text : { *(.text .text.*) }
}
