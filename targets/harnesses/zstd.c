/* Decompresses the input as a stream of Zstandard frames, up to a megabyte. */
#include <stdint.h>
#include <zstd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static char piece[1 << 16];
    ZSTD_DCtx *context = ZSTD_createDCtx();
    ZSTD_DCtx_setParameter(context, ZSTD_d_windowLogMax, 21);
    ZSTD_inBuffer in = {data, size, 0};
    for (size_t total = 0; in.pos < in.size && total < 1 << 20;) {
        ZSTD_outBuffer out = {piece, sizeof piece, 0};
        if (ZSTD_isError(ZSTD_decompressStream(context, &out, &in))) break;
        total += out.pos;
    }
    ZSTD_freeDCtx(context);
    return 0;
}
