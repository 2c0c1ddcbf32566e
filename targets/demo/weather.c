/* A reader for the logs of a weather station, with bugs planted for `squall demo`. Each is marked BUG.
 *
 * A log is "WXLG", a version byte, and chunks. A chunk is a four-letter tag, a 16-bit length and that many bytes.
 * Numbers are little-endian.
 *
 *   NAME  the station's name
 *   SENS  adds a sensor: slot, scale, label
 *   DROP  removes a sensor: slot
 *   DATA  readings: slot, then 16-bit values
 *   MEAN  averages a sensor: slot, window
 *   NOTE  text of the form key=value
 *   PACK  run-length coded readings: pairs of count and value
 *   GRID  a radar image: 16-bit width and height
 */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { SLOTS = 8, CHUNK_HEADER = 6 };

struct sensor {
    char *label;
    int scale;
    int32_t total;
    int readings;
};

struct station {
    char name[24];
    struct sensor *sensors[SLOTS];
    struct sensor *latest;
    char *units;
    int checksum;
};

struct chunk {
    const uint8_t *bytes;
    size_t size;
};

static unsigned read_u16(const uint8_t *bytes) { return bytes[0] | bytes[1] << 8; }

static char *copy_text(const uint8_t *bytes, size_t size) {
    char *text = malloc(size + 1);
    if (!text) return NULL;
    memcpy(text, bytes, size);
    text[size] = 0;
    return text;
}

static void free_sensor(struct sensor *sensor) {
    if (sensor) free(sensor->label);
    free(sensor);
}

static void read_name(struct station *station, struct chunk chunk) {
    char name[sizeof station->name];
    /* BUG: a name that fills the buffer leaves no room for its terminator. */
    size_t size = chunk.size > sizeof name ? sizeof name : chunk.size;
    memcpy(name, chunk.bytes, size);
    memset(name + size, 0, sizeof name - size ? sizeof name - size : 1);
    memcpy(station->name, name, sizeof name);
}

static void add_sensor(struct station *station, struct chunk chunk) {
    if (chunk.size < 2 || chunk.bytes[0] >= SLOTS || station->sensors[chunk.bytes[0]]) return;
    struct sensor *sensor = calloc(1, sizeof *sensor);
    if (!sensor) return;
    sensor->scale = chunk.bytes[1];
    sensor->label = copy_text(chunk.bytes + 2, chunk.size - 2);
    /* BUG: when memory runs out, there is no label. No input alone shows this. */
    if (sensor->label[0] == '-') sensor->scale = 0;
    station->sensors[chunk.bytes[0]] = station->latest = sensor;
}

static void drop_sensor(struct station *station, struct chunk chunk) {
    if (chunk.size != 1 || chunk.bytes[0] >= SLOTS) return;
    /* BUG: `latest` may still point to it. */
    free_sensor(station->sensors[chunk.bytes[0]]);
    station->sensors[chunk.bytes[0]] = NULL;
}

static void read_data(struct station *station, struct chunk chunk) {
    if (chunk.size < 1 || chunk.bytes[0] >= SLOTS) return;
    struct sensor *sensor = station->sensors[chunk.bytes[0]];
    if (!sensor) return;
    for (size_t at = 1; at + 2 <= chunk.size; at += 2) {
        /* BUG: a scale of 32 or more is too large a shift. */
        sensor->total = (int32_t)((uint32_t)sensor->total + (read_u16(chunk.bytes + at) >> sensor->scale));
        sensor->readings++;
    }
}

static void average(struct station *station, struct chunk chunk) {
    if (chunk.size != 2 || chunk.bytes[0] >= SLOTS) return;
    struct sensor *sensor = station->sensors[chunk.bytes[0]];
    if (!sensor || sensor->readings == 0) return;
    int window = chunk.bytes[1] < sensor->readings ? chunk.bytes[1] : sensor->readings;
    /* BUG: the window may be zero. */
    station->checksum ^= sensor->total / window;
}

static void read_note(struct station *station, struct chunk chunk) {
    char *key = copy_text(chunk.bytes, chunk.size);
    char *value = key ? strchr(key, '=') : NULL;
    if (value) {
        *value++ = 0;
        if (strcmp(key, "units") == 0) {
            /* BUG: the earlier units are never freed. */
            station->units = strdup(value);
        } else if (strcmp(key, "calibrate") == 0 && station->latest) {
            station->latest->scale = atoi(value) & 15;
        }
    }
    free(key);
}

static void unpack(struct station *station, struct chunk chunk) {
    size_t at = 0;
    while (at + 2 <= chunk.size) {
        unsigned count = chunk.bytes[at], value = chunk.bytes[at + 1];
        /* BUG: the padding pair is skipped without moving on. */
        if (count == 0 && value == 0xa5) {
            *(volatile int *)&station->checksum ^= 1;
            continue;
        }
        station->checksum ^= (int)(count * value);
        at += 2;
    }
}

static void read_grid(struct station *station, struct chunk chunk) {
    if (chunk.size < 4) return;
    size_t width = read_u16(chunk.bytes), height = read_u16(chunk.bytes + 2);
    if (width == 0 || height == 0 || width > 64 || height > 64) return;
    uint8_t *cells = calloc(width, height);
    if (!cells) return;
    /* BUG: the chunk may hold more cells than the image has. */
    memcpy(cells, chunk.bytes + 4, chunk.size - 4);
    for (size_t row = 0; row < height; row++) station->checksum ^= cells[row * width];
    free(cells);
}

static const struct {
    char tag[5];
    void (*read)(struct station *, struct chunk);
} READERS[] = {
    {"NAME", read_name}, {"SENS", add_sensor}, {"DROP", drop_sensor}, {"DATA", read_data},
    {"MEAN", average},   {"NOTE", read_note},  {"PACK", unpack},      {"GRID", read_grid},
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 5 || memcmp(data, "WXLG", 4) != 0 || data[4] != 1) return 0;
    struct station station = {0};
    for (size_t at = 5; size - at >= CHUNK_HEADER;) {
        struct chunk chunk = {data + at + CHUNK_HEADER, read_u16(data + at + 4)};
        if (chunk.size > size - at - CHUNK_HEADER) break;
        for (size_t index = 0; index < sizeof READERS / sizeof *READERS; index++) {
            if (memcmp(data + at, READERS[index].tag, 4) == 0) READERS[index].read(&station, chunk);
        }
        at += CHUNK_HEADER + chunk.size;
    }
    for (int slot = 0; slot < SLOTS; slot++) free_sensor(station.sensors[slot]);
    free(station.units);
    return 0;
}
