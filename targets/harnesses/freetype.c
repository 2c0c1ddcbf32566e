/* Opens the input as a font, and hints and draws its first glyphs. */
#include <ft2build.h>
#include <stdint.h>
#include FT_FREETYPE_H

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    FT_Library library;
    FT_Face face;
    if (FT_Init_FreeType(&library)) return 0;
    if (!FT_New_Memory_Face(library, data, size, 0, &face)) {
        FT_Get_Char_Index(face, 'a');
        FT_Get_Postscript_Name(face);
        if (FT_Set_Pixel_Sizes(face, 0, 16)) FT_Select_Size(face, 0);
        for (FT_Long index = 0; index < face->num_glyphs && index < 8; index++) {
            if (FT_Load_Glyph(face, index, FT_LOAD_COLOR)) continue;
            /* A damaged outline can ask for a bitmap of gigabytes. */
            if (face->glyph->bitmap.width < 256 && face->glyph->bitmap.rows < 256)
                FT_Render_Glyph(face->glyph, FT_RENDER_MODE_NORMAL);
        }
    }
    FT_Done_FreeType(library);
    return 0;
}
