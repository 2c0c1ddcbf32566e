/* Parses the input with json-c, copies the result and prints the copy. */
#include <json.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct json_tokener *tokener = json_tokener_new();
    if (!tokener) return 0;
    struct json_object *object = json_tokener_parse_ex(tokener, (const char *)data, (int)size), *copy = NULL;
    if (object && json_object_deep_copy(object, &copy, NULL) == 0) {
        json_object_to_json_string_ext(copy, JSON_C_TO_STRING_PRETTY);
    }
    json_object_put(copy), json_object_put(object);
    json_tokener_free(tokener);
    return 0;
}
