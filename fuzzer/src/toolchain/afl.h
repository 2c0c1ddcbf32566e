/* What afl-clang-fast defines. Under Squall the loop runs once, and rewinding does its job. */
#define __AFL_HAVE_MANUAL_CONTROL 1
#define __AFL_INIT() ((void)0)
#define __AFL_LOOP(times) __extension__({ static int __squall_turns; __squall_turns++ == 0; })
#define __AFL_FUZZ_INIT() __attribute__((weak)) unsigned char __squall_input[1 << 20]; __attribute__((weak)) long __squall_len = -1; long __squall_read(int, void *, unsigned long) __asm__("read")
#define __AFL_FUZZ_TESTCASE_BUF __squall_input
#define __AFL_FUZZ_TESTCASE_LEN __extension__(__squall_len < 0 && (__squall_len = __squall_read(0, __squall_input, sizeof __squall_input)) < 0 ? 0 : __squall_len)
