// Prints the JSON on standard input in the same form as cjson.c does, for `squall run --against`.
#include <jansson.h>
#include <stdio.h>

static void print(json_t *value) {
    const char *key;
    size_t index;
    json_t *item;
    if (json_is_number(value)) printf("%.17g ", json_number_value(value));
    else if (json_is_string(value)) printf("'%s' ", json_string_value(value));
    else if (json_is_array(value) || json_is_object(value)) {
        printf("( ");
        json_array_foreach(value, index, item) print(item);
        json_object_foreach(value, key, item) printf("%s: ", key), print(item);
        printf(") ");
    } else printf(json_is_null(value) ? "null " : json_is_true(value) ? "true " : "false ");
}

int main(void) {
    static char text[1 << 12];
    json_error_t error;
    fread(text, 1, sizeof text - 1, stdin);
    json_t *value = json_loads(text, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, &error);
    if (value) print(value);
    else fprintf(stderr, "%s\n", error.text);
    return !value;
}
