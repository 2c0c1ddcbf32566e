/* Loads every document in the input with libyaml. */
#include <stdint.h>
#include <yaml.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser)) return 0;
    yaml_parser_set_input_string(&parser, data, size);
    yaml_document_t document;
    while (yaml_parser_load(&parser, &document)) {
        int last = yaml_document_get_root_node(&document) == NULL;
        yaml_document_delete(&document);
        if (last) break;
    }
    yaml_parser_delete(&parser);
    return 0;
}
