/* Parses the input into a tree with libxml2. */
#include <libxml/parser.h>
#include <stdint.h>

static void ignore(void *context, const char *format, ...) {}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    xmlInitParser();
    xmlSetGenericErrorFunc(NULL, ignore);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    xmlFreeDoc(xmlReadMemory((const char *)data, (int)size, "input.xml", NULL, XML_PARSE_NONET));
    xmlResetLastError();
    return 0;
}
