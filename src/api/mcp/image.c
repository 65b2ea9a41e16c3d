#include "api/mcp/image.h"

#define SIDE_MAX 8000

static bool is_whole_png(struct span bytes)
{
	struct span header = span_after(bytes, 12);
	uint32_t width, height;

	return span_take_prefix(&header, "IHDR") && span_take_be32(&header, &width) &&
	       span_take_be32(&header, &height) && MIN(width, height) > 0 &&
	       MAX(width, height) <= SIDE_MAX && span_ends_with(bytes, "IEND\xae\x42\x60\x82");
}

static bool is_whole_jpeg(struct span bytes)
{
	return span_find(bytes, SPAN("\xff\xd9")) != SIZE_MAX;
}

static bool is_whole_gif(struct span bytes)
{
	return span_equal(span_after(bytes, bytes.len - 2), SPAN("\0;"));
}

static bool is_whole_webp(struct span bytes)
{
	struct span rest = span_after(bytes, 4);
	uint32_t size;

	return span_take_be32(&rest, &size) && __builtin_bswap32(size) == bytes.len - 8 &&
	       span_take_prefix(&rest, "WEBPVP8");
}

static const struct format {
	const char *start, *type;
	bool (*is_whole)(struct span bytes);
} formats[] = {
	{ "\x89PNG\r\n", "image/png", is_whole_png },
	{ "\xff\xd8\xff", "image/jpeg", is_whole_jpeg },
	{ "GIF8", "image/gif", is_whole_gif },
	{ "RIFF", "image/webp", is_whole_webp },
};

static const struct format *format_of(struct span bytes)
{
	ARRAY_EACH(format, formats) {
		if (span_take_prefix(&bytes, format->start))
			return format;
	}
	return NULL;
}

bool image_may_begin(struct span bytes)
{
	return format_of(bytes) != NULL;
}

const char *image_type(struct span bytes)
{
	const struct format *format = format_of(bytes);

	return format && bytes.len <= IMAGE_MAX && format->is_whole(bytes) ? format->type : NULL;
}
