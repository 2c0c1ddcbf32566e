
typedef int main_function(int, char **, char **);
static main_function *real_main;
PLAIN static int armed_main(int count, char **arguments, char **environment) {
    armed = !getenv("NO_FAULTS");
    return real_main(count, arguments, environment);
}
PLAIN int __libc_start_main(main_function *main, int count, char **arguments, void *a, void *b, void *c, void *d) {
    __typeof__(__libc_start_main) *start = (__typeof__(start))dlsym(RTLD_NEXT, "__libc_start_main");
    real_main = main;
    return start(armed_main, count, arguments, a, b, c, d);
}
