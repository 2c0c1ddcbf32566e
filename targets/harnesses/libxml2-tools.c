/* Reads the input with one of libxml2's parsers, as its length chooses, and then copies, queries and writes the tree. */
#include <libxml/HTMLparser.h>
#include <libxml/parser.h>
#include <libxml/xpath.h>
#include <stdint.h>

static void ignore(void *context, const char *format, ...) {}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    xmlInitParser();
    xmlSetGenericErrorFunc(NULL, ignore);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *text = (const char *)data;
    int validating = XML_PARSE_NONET | XML_PARSE_DTDVALID | XML_PARSE_DTDATTR;
    xmlDocPtr tree = size % 4 == 0 ? htmlReadMemory(text, (int)size, "input.html", NULL, HTML_PARSE_NONET)
                                   : xmlReadMemory(text, (int)size, "input.xml", NULL, validating);
    xmlXPathContextPtr context = tree ? xmlXPathNewContext(tree) : NULL;
    if (context) {
        xmlXPathFreeObject(xmlXPathEval(BAD_CAST "//*[@*]/text() | //namespace::* | //*[contains(., 'a')]", context));
        xmlXPathFreeContext(context);
        xmlChar *written = NULL;
        xmlDocDumpMemory(tree, &written, &(int){0});
        xmlFree(written);
        xmlFreeDoc(xmlCopyDoc(tree, 1));
    }
    xmlFreeDoc(tree);
    xmlResetLastError();
    return 0;
}
