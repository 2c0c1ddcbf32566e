/* Parses two documents with cJSON, split at the first NUL, and then copies, edits, patches and prints them. */
#include <cJSON.h>
#include <cJSON_Utils.h>
#include <stdint.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size_t first = strnlen((const char *)data, size), rest = first < size ? first + 1 : size;
    cJSON *from = cJSON_ParseWithLength((const char *)data, first);
    cJSON *to = cJSON_ParseWithLength((const char *)data + rest, size - rest);
    if (from && to) {
        cJSON *patch = cJSONUtils_GenerateMergePatch(from, to), *copy = cJSON_Duplicate(from, 1);
        if (patch && copy) copy = cJSONUtils_MergePatch(copy, patch);
        cJSON_Delete(copy), cJSON_Delete(patch);

        cJSON *steps = cJSONUtils_GeneratePatches(from, to);
        if (steps) cJSONUtils_ApplyPatches(from, steps);
        cJSON_Delete(steps);

        cJSON *number = cJSON_CreateNumber(1);
        const char *name = cJSON_IsObject(to) && to->child ? to->child->string : NULL;
        if (number && !(name && cJSON_ReplaceItemInObject(to, name, number))) cJSON_Delete(number);
        cJSON_free(cJSON_Print(to));
    }
    cJSON_Delete(from), cJSON_Delete(to);
    return 0;
}
