
#define ORIGINAL(name, ...) \
    void *__interceptor_##name(__VA_ARGS__) __attribute__((weak)); \
    void *__libc_##name(__VA_ARGS__)
#define CALL(name, ...) (__interceptor_##name ? __interceptor_##name : __libc_##name)(__VA_ARGS__)
ORIGINAL(malloc, size_t);
ORIGINAL(calloc, size_t, size_t);
ORIGINAL(realloc, void *, size_t);
ORIGINAL(memalign, size_t, size_t);

PLAIN static int refused(size_t size) { return size > 0 && due("*alloc", size) && (errno = ENOMEM); }
PLAIN void *malloc(size_t size) { return refused(size) ? NULL : CALL(malloc, size); }
PLAIN void *calloc(size_t count, size_t size) { return refused(count * size) ? NULL : CALL(calloc, count, size); }
PLAIN void *realloc(void *old, size_t size) { return refused(size) ? NULL : CALL(realloc, old, size); }
PLAIN void *memalign(size_t alignment, size_t size) { return refused(size) ? NULL : CALL(memalign, alignment, size); }
PLAIN void *aligned_alloc(size_t alignment, size_t size) { return memalign(alignment, size); }
PLAIN void *valloc(size_t size) { return memalign(4096, size); }
PLAIN void *reallocarray(void *old, size_t count, size_t size) { return realloc(old, count * size); }
PLAIN int posix_memalign(void **into, size_t alignment, size_t size) {
    void *block = memalign(alignment, size);
    return block ? *into = block, 0 : ENOMEM;
}
PLAIN char *strndup(const char *text, size_t limit) {
    size_t len = strnlen(text, limit);
    char *copy = malloc(len + 1);
    return copy ? copy[len] = 0, memcpy(copy, text, len) : NULL;
}
PLAIN char *strdup(const char *text) { return strndup(text, strlen(text)); }
