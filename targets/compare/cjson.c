// Prints the JSON on standard input in the same form as jansson.c does, for `squall run --against`.
#include <cJSON.h>
#include <stdio.h>

static void print(const cJSON *value) {
    if (cJSON_IsNumber(value)) printf("%.17g ", value->valuedouble);
    else if (cJSON_IsString(value)) printf("'%s' ", value->valuestring);
    else if (cJSON_IsArray(value) || cJSON_IsObject(value)) {
        printf("( ");
        for (const cJSON *item = value->child; item; item = item->next) {
            if (item->string) printf("%s: ", item->string);
            print(item);
        }
        printf(") ");
    } else printf(cJSON_IsNull(value) ? "null " : cJSON_IsTrue(value) ? "true " : "false ");
}

int main(void) {
    static char text[1 << 12];
    fread(text, 1, sizeof text - 1, stdin);
    cJSON *value = cJSON_ParseWithOpts(text, NULL, 1);
    if (value) print(value);
    return !value;
}
