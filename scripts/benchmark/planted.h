/* Included in every file of a target with planted bugs. Bug N is there unless bit N of $PATCHED is set. */
char *getenv(const char *name);
unsigned long strtoul(const char *text, char **end, int base);
__attribute__((weak)) unsigned long patched;

__attribute__((constructor)) static void read_patched(void) {
    if (getenv("PATCHED")) patched = strtoul(getenv("PATCHED"), 0, 10);
}

#define PLANTED(number) (int)(~patched >> (number) & 1)
